"""The accuracy rule: an op may be off from float64 by twice what its plain definition is."""

import torch

# Where the exact answer is zero or representable, the plain definition's error can be zero too.
FLOOR = 2 * torch.finfo(torch.float32).eps


def rms(tensor):
    return tensor.double().square().mean().sqrt().item() if tensor.numel() else 0.0


def assert_as_accurate(actual, plain, exact, scale=1.0, name="output"):
    assert (actual.shape, actual.dtype) == (plain.shape, plain.dtype), name
    error, plain_error = rms(actual.double() - exact), rms(plain.double() - exact)
    assert error <= 2 * plain_error + FLOOR * scale, f"{name}: {error:.3g} against plain's {plain_error:.3g}"

"""Gradients that wait for a second stream must be the ones that autograd finds."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import segfast_kernels as sk
from segfast_kernels import deferral


def parameters_on(device):
    torch.manual_seed(0)
    shapes = {"patches": (8, 4, 2, 2), "matrix": (8, 8), "pointwise": (8, 8, 1, 1), "taps": (8, 1, 3, 3)}
    shapes |= dict.fromkeys(["bias", "gain", "shift", "late"], (8,))
    found = {name: torch.randn(shape, device=device) / 3 for name, shape in shapes.items()}
    found["patches"] = found["patches"].contiguous(memory_format=torch.channels_last)
    return {name: value.requires_grad_() for name, value in found.items()}


def loss_of(ops, x, patches, matrix, pointwise, taps, bias, gain, shift, late):
    """Some parameters serve twice, one also reaches an op as a product, and one also bypasses the ops."""
    x = ops.layer_norm(ops.convolution(x, patches, bias, 2), gain, shift, input_bias=late)
    x = ops.depthwise_gelu(ops.linear(x, matrix), taps, bias, late)
    x = ops.linear(ops.linear(x, pointwise, shift), 2 * matrix, bias)
    return (x * gain).square().mean()


@pytest.mark.long
@settings(max_examples=4)
@given(queued_bytes=st.sampled_from([0, 2000, 2**25]), frozen=st.sets(st.sampled_from(["matrix", "bias", "gain"])))
def test_deferred_gradients_are_autograds(kernel_device, monkeypatch, queued_bytes, frozen):
    monkeypatch.setattr(deferral, "QUEUED_BYTES", queued_bytes)
    stream = torch.cuda.Stream() if kernel_device.type == "cuda" else None
    ours, plain, x = parameters_on(kernel_device), parameters_on(kernel_device), torch.randn(2, 6, 4, 4)
    for name in frozen:
        ours[name].requires_grad = plain[name].requires_grad = False
    for _ in range(2):
        with sk.deferred_gradients(stream):
            loss_of(sk, x.to(kernel_device), **ours).backward()
        loss_of(sk.reference, x.to(kernel_device), **plain).backward()
    for name, parameter in ours.items():
        torch.testing.assert_close(parameter.grad, plain[name].grad, atol=1e-5, rtol=1e-4)
        assert name in frozen or parameter.grad.stride() == parameter.stride()


def test_a_failed_pass_leaves_nothing_deferred(kernel_device):
    parameters, x = parameters_on(kernel_device), torch.randn(1, 2, 2, 4, device=kernel_device)
    with pytest.raises(ZeroDivisionError), sk.deferred_gradients(None):
        loss_of(sk, x, **parameters).backward(1 / 0)
    assert torch.autograd.grad(loss_of(sk, x, **parameters), parameters["taps"])[0].any()

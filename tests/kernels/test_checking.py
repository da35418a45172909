"""Kernels against their definitions at a caller's layouts: no false alarm, and every kind of fault is caught."""

import importlib

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch import nn

import segfast_kernels as sk
from segfast_kernels import backends, checking
from segfast_kernels.amplitude_swap import cuda, separable
from segfast_kernels.checking import Check
from segfast_kernels.dispatch import OPS


def calls(device, dtype=torch.bfloat16, side=9):
    """An op of each Triton kernel, with arguments whose values play no part in the check."""

    def zeros(*shape, dtype=dtype):
        return torch.zeros(shape, dtype=dtype, device=device)

    maps, vector, taps = zeros(2, side, side + 2, 16), zeros(16, dtype=torch.float32), zeros(16, 1, 3, 3).float()
    labels = torch.randint(16, (2, 2 * side, 2 * side), device=device)
    return {
        "attention": (zeros(2, side, 2, 32).transpose(1, 2), zeros(2, 2, side, 32), zeros(2, 2, side, 32)),
        "layer_norm": (maps, vector, vector),
        "depthwise_gelu": (maps, taps, vector),
        "depthwise_norm_relu": (maps, taps, 6, nn.BatchNorm2d(16).to(device)),
        "batch_norm_relu": (maps, nn.BatchNorm2d(16).to(device)),
        "upsampled_sum": ([maps, zeros(2, side, 4, 16)],),
        "upsampled_cross_entropy": (maps.permute(0, 3, 1, 2), labels),
        "upsampled_argmax": (maps.permute(0, 3, 1, 2), (20, 30)),
    }


def spoil(monkeypatch, launcher, harm):
    """After the launcher has run, `harm` gets its arguments."""
    family, name = launcher.split(".")
    module = importlib.import_module(f"segfast_kernels.{family}.kernel")
    launch = getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arguments: (launch(*arguments), harm(arguments)))


def test_every_op_has_a_table_that_ends_in_its_definition():
    assert set(OPS) == set(sk.__all__) - {"Style", "reference", "fallbacks", "split_heads", "deferred_gradients"}
    assert all(op.backends[-1].run is getattr(sk.reference, name) for name, op in OPS.items())
    assert {kernel for op in OPS.values() for each in op.backends for kernel in each.kernels} == set(backends.KERNELS)


@pytest.mark.long
@settings(max_examples=3)
@example(torch.float16, 1)
@given(st.sampled_from(list(checking.TOLERANCES)), st.integers(1, 14))
def test_sound_kernels_pass(kernel_device, dtype, side):
    with Check().watching() as check:
        for name, arguments in calls(kernel_device, dtype, side).items():
            getattr(sk, name)(*arguments)
    assert not check.failures and len(check.examples) == 8


def test_a_check_leaves_running_statistics_and_random_state_alone(kernel_device):
    arguments, seed = calls(kernel_device)["batch_norm_relu"], torch.get_rng_state()
    with Check().watching():
        sk.batch_norm_relu(*arguments)
    assert arguments[1].num_batches_tracked == 1 and arguments[1].weight.grad is None
    assert torch.get_rng_state().equal(seed)


def test_the_amplitude_swap_is_tried_with_its_own_style(kernel_device, monkeypatch):
    images = torch.rand(2, 3, 40, 50, device=kernel_device)
    style = sk.amplitude_style(255 * images, 0.1)
    monkeypatch.setattr(backends, "library_obstacle", lambda device: None)
    with Check().watching() as check:
        monkeypatch.setattr(cuda, "swap_amplitude", separable.swap_amplitude)
        sk.amplitude_swap(images, style, 0.1)
        assert len(check.examples) == 1 and not check.failures
        monkeypatch.setattr(cuda, "swap_amplitude", lambda source, wanted: separable.swap_amplitude(source, wanted / 2))
        sk.amplitude_swap(images[:1], style, 0.1)
    assert list(check.failures) == ["amplitude swap"]


def refuse(arguments):
    raise RuntimeError("out of resource: shared memory\nRequired: 131072")


FAULTS = {
    "one wrong row": ("layer_norm", "layer_norm.layer_norm", lambda a: a[-1][-1, -1, -1].zero_(), "is off"),
    "one NaN": ("upsampled_sum", "resize.upsampled", lambda a: a[-1].view(-1)[7].fill_(torch.nan), "by nan"),
    "a weight's gradient": ("depthwise_gelu", "depthwise.depthwise_backward", lambda a: a[-1].mul_(0.9), "is off"),
    "a loss's gradient": ("upsampled_cross_entropy", "losses.upsampled_loss_backward", lambda a: a[-1].neg_(), "off"),
    "running statistics": ("batch_norm_relu", "batch_norm.batch_norm_relu", lambda a: a[6].zero_(), "is off"),
    "classes": ("upsampled_argmax", "losses.upsampled_best", lambda a: a[-2][:, -1].zero_(), "of its answers"),
    "no build": (
        "layer_norm",
        "layer_norm.layer_norm_backward",
        refuse,
        "RuntimeError: out of resource: shared memory",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_kernel_gives_way_to_pytorch(kernel_device, monkeypatch, fault):
    name, launcher, harm, reason = FAULTS[fault]
    spoil(monkeypatch, launcher, harm)
    (kernel,) = OPS[name].backends[0].kernels
    with Check().watching() as check:
        result = getattr(sk, name)(*calls(kernel_device)[name])
    assert list(check.failures) == [kernel] and reason in check.failures[kernel] and "\n" not in check.failures[kernel]
    assert sk.fallbacks(kernel_device)[kernel] == check.failures[kernel]
    assert result.isfinite().all()


def test_a_definition_that_outgrows_the_device_is_tried_again_on_the_host(kernel_device, monkeypatch):
    attempts, definition = [], sk.reference.layer_norm

    def too_large_at_first(*arguments):
        attempts.append(arguments[0].device.type)
        if len(attempts) == 1:
            raise torch.OutOfMemoryError
        return definition(*arguments)

    monkeypatch.setattr(OPS["layer_norm"], "definition", too_large_at_first)
    with Check().watching() as check:
        sk.layer_norm(*calls(kernel_device)["layer_norm"])
    assert not check.failures and attempts[1:] == ["cpu", "cpu"]

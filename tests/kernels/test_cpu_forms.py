"""The forms that a CPU takes at large sizes, here made to serve small ones, against the plain definitions."""

import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import segfast_kernels as sk
from segfast_kernels.attention import in_pytorch
from segfast_kernels.dispatch import OPS
from segfast_kernels.losses import banded
from segfast_kernels.products import matmul, winograd
from segfast_kernels.products.constants import Constants, derived
from segfast_kernels.separable import blocked
from tests.kernels.test_fused_layers import CALLS, Call, check, copied, leaf, outcome, separable_branches
from tests.support.numerics import rms

SHAPES = st.tuples(st.integers(1, 2), st.integers(4, 11), st.integers(4, 11))


@pytest.fixture(autouse=True)
def _at_any_size(monkeypatch):
    limits = {
        matmul: {"LEAST_WORK": 1, "_PREFERS_ONEDNN": matmul.HAS_ONEDNN},
        winograd: {"LEAST_CHANNELS": 1, "LEAST_PIXELS": 1, "BLOCK": 5},
        blocked: {"LEAST_PIXELS": 1, "BLOCK": 5},
        in_pytorch: {"BLOCK_SCORES": 7},
        banded: {"CPU_BAND": 300},
    }
    for module, values in limits.items():
        for name, value in values.items():
            monkeypatch.setattr(module, name, value)


def assert_near_float64(call, roundings):
    op = OPS[call.name]
    assert op.choose((*call.arguments, *call.options.values())).suits, "a general form was chosen"
    plain = getattr(sk.reference, call.name)
    for found, exact in zip(
        outcome(getattr(sk, call.name), call, "cpu"), outcome(plain, call, "cpu", True), strict=True
    ):
        assert found.shape == exact.shape
        assert rms(found - exact) <= roundings * torch.finfo(torch.float32).eps * max(rms(exact), 1e-3)


@given(SHAPES, st.integers(1, 12), st.integers(1, 12), st.booleans(), st.sampled_from([(), (1, 1)]))
def test_a_linear_layer_in_onednn(shape, inputs, outputs, has_bias, window):
    torch.manual_seed(inputs)
    weight, bias = leaf(outputs, inputs, *window), leaf(outputs) if has_bias else None
    assert_near_float64(Call("linear", (leaf(*shape, inputs), weight, bias)), roundings=32)


@given(SHAPES, st.integers(1, 12), st.integers(1, 12), st.booleans(), st.sampled_from(["linear", "linear_gelu"]))
def test_a_constant_weight_is_packed_and_still_follows_a_change(shape, inputs, outputs, has_bias, name):
    torch.manual_seed(inputs)
    x, weight, bias = torch.randn(*shape, inputs), torch.randn(outputs, inputs), torch.randn(outputs)
    arguments, constants = (x, weight, bias if has_bias else None), Constants([weight])
    with constants.assumed():
        assert OPS[name].choose(arguments).suits is matmul.suits_packing
        for _ in range(2):
            torch.testing.assert_close(getattr(sk, name)(*arguments), getattr(sk.reference, name)(*arguments))
            weight.mul_(-0.5)
        assert getattr(sk, name)(x.requires_grad_(), weight).requires_grad
    copy.deepcopy(constants)


def test_only_what_is_declared_constant_and_needs_no_gradient_is_worked_out_once():
    weight, other = leaf(3), leaf(3)
    with Constants([weight]).assumed():
        assert derived(torch.neg, weight).requires_grad
        with torch.no_grad():
            assert (first := derived(torch.roll, weight, shifts=1)) is derived(torch.roll, weight, shifts=1)
            assert derived(torch.neg, first) is derived(torch.neg, first)
            assert torch.equal(derived(torch.roll, weight, shifts=2), weight.roll(2))
            assert derived(torch.mul, weight, other) is not derived(torch.mul, weight, other)
    with torch.no_grad():
        assert derived(torch.neg, weight) is not derived(torch.neg, weight)


@given(SHAPES, st.integers(1, 3), st.integers(1, 9))
def test_attention_in_blocks(shape, heads, dim):
    torch.manual_seed(sum(shape))
    batch, queries, keys = shape
    q, k, v = (torch.randn(2 * batch, tokens, heads, dim).transpose(1, 2) for tokens in (queries, keys, keys))
    torch.testing.assert_close(in_pytorch._in_blocks(q, k, v, 7), sk.reference.attention(q, k, v))
    torch.testing.assert_close(sk.key_swap_attention(q, k, v), sk.reference.key_swap_attention(q, k, v))


@given(SHAPES, st.integers(1, 12), st.integers(1, 12))
def test_winograds_convolution(shape, inputs, outputs):
    torch.manual_seed(inputs)
    arguments = leaf(*shape, inputs), leaf(outputs, inputs, 3, 3), leaf(outputs), 1, 1
    assert_near_float64(Call("convolution", arguments), roundings=32)


@given(SHAPES, st.booleans())
def test_separable_branches_in_blocks(shape, training):
    torch.manual_seed(sum(shape))
    assert_near_float64(separable_branches(torch.float32, shape, training=training), roundings=32)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_they_and_the_banded_losses_are_as_accurate_as_plain(dtype):
    check(separable_branches(dtype, (2, 12, 13)), "cpu")
    for name in ("upsampled_cross_entropy", "upsampled_entropy"):
        check(CALLS[name](dtype), "cpu")
        check(CALLS[name](torch.float16, std=300), "cpu")


@given(SHAPES, st.integers(2, 9), st.tuples(st.integers(13, 30), st.integers(13, 30)))
def test_losses_in_bands(shape, classes, size):
    torch.manual_seed(classes)
    for name in ("upsampled_cross_entropy", "upsampled_entropy"):
        assert_near_float64(CALLS[name](torch.float32, shape, classes, size), roundings=32)


def test_a_second_derivative_is_right_or_refused():
    x, weight = leaf(2, 4, 4, 3), leaf(3, 3, 3, 3)

    def second_derivative(ops):
        (d_x,) = torch.autograd.grad(ops.linear(x, weight[..., 0, 0]).square().sum(), x, create_graph=True)
        return torch.autograd.grad(d_x.square().sum(), weight)

    torch.testing.assert_close(second_derivative(sk), second_derivative(sk.reference))
    for call in (Call("convolution", (x, weight, None, 1, 1)), CALLS["upsampled_entropy"](torch.float32)):
        arguments, _ = copied(call, "cpu")
        with pytest.raises(NotImplementedError, match="second derivative"):
            torch.autograd.grad(getattr(sk, call.name)(*arguments).sum(), arguments[0], create_graph=True)

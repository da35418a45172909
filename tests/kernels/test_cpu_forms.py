"""The forms that a CPU takes at large sizes, here made to serve small ones, against the plain definitions."""

import copy
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import segfast
import segfast_kernels as sk
from segfast_kernels import dispatch
from segfast_kernels.attention import in_pytorch
from segfast_kernels.depthwise import on_cpu
from segfast_kernels.dispatch import OPS
from segfast_kernels.losses import banded
from segfast_kernels.products import matmul, packed, winograd
from segfast_kernels.products.constants import Constants, derived
from segfast_kernels.resize import banded as banded_sum
from segfast_kernels.separable import blocked
from tests.support.numerics import rms
from tests.support.op_calls import CALLS, Call, check, copied, leaf, outcome, separable_branches

SHAPES = st.tuples(st.integers(1, 2), st.integers(4, 11), st.integers(4, 11))


@pytest.fixture(autouse=True)
def _at_any_size(monkeypatch):
    limits = {
        matmul: {"LEAST_WORK": 1, "_PREFERS_ONEDNN": matmul.HAS_ONEDNN},
        winograd: {"LEAST_CHANNELS": 1, "LEAST_PIXELS": 1, "LEAST_VALUES": 1, "BLOCK": 5, "BAND": 4},
        packed: {"LEAST_FILTERS": 1},
        banded_sum: {"BAND": 15},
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
        assert OPS[name].choose(arguments).suits is packed.suits_linear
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


@pytest.mark.parametrize(
    ("has_amx", "learns", "calls_sdpa"), [(True, True, False), (True, False, True), (False, False, False)]
)
def test_bf16_attention_leaves_sdpa_where_it_is_slow(monkeypatch, has_amx, learns, calls_sdpa):
    sdpa = mock.Mock(wraps=in_pytorch.scaled_dot_product_attention)
    operands = tuple(leaf(2, 2, tokens, 16, dtype=torch.bfloat16) for tokens in (48, 32, 32))
    monkeypatch.setattr(in_pytorch, "BLOCK_SCORES", 2**18)  # this CPU may have no bf16 for oneDNN
    with mock.patch.multiple(in_pytorch, _HAS_BF16=True, _HAS_AMX=has_amx, scaled_dot_product_attention=sdpa):
        with torch.set_grad_enabled(learns):
            sk.attention(*operands)
        assert sdpa.called == calls_sdpa
        check(Call("attention", operands), "cpu")


@given(SHAPES, st.integers(1, 12), st.integers(1, 12), st.integers(1, 4), st.booleans())
def test_windows_that_do_not_overlap_are_one_product(shape, inputs, outputs, window, has_bias):
    torch.manual_seed(inputs)
    x, weight = leaf(*shape, inputs, dtype=torch.bfloat16), leaf(outputs, inputs, window, window, dtype=torch.bfloat16)
    call = Call("convolution", (x, weight, leaf(outputs) if has_bias else None, window, 0))
    assert OPS["convolution"].choose(call.arguments).suits
    check(call, "cpu")


@given(SHAPES, st.integers(1, 12), st.integers(1, 12), st.booleans())
def test_winograds_convolution(shape, inputs, outputs, in_onednn):
    torch.manual_seed(inputs)
    arguments = leaf(*shape, inputs), leaf(outputs, inputs, 3, 3), leaf(outputs), 1, 1
    with mock.patch.object(matmul, "_PREFERS_ONEDNN", in_onednn and matmul.HAS_ONEDNN):
        assert_near_float64(Call("convolution", arguments), roundings=32)
    sk.convolution(*arguments[:2], None, 1, 1).relu_().sum().backward()  # autograd refuses this of a view


@given(SHAPES, st.integers(1, 12), st.integers(1, 12), st.integers(1, 4), st.integers(1, 2), st.integers(0, 1))
def test_constant_filters_are_prepared_once_and_still_follow_a_change(shape, inputs, outputs, window, stride, padding):
    torch.manual_seed(inputs)
    weight = torch.randn(outputs, inputs, window, window) / window / inputs**0.5
    arguments = torch.randn(*shape, inputs), weight, torch.randn(outputs), stride, padding
    with Constants([weight]).assumed():
        assert OPS["convolution"].choose(arguments).suits
        for _ in range(2):
            torch.testing.assert_close(sk.convolution(*arguments), sk.reference.convolution(*arguments))
            weight.mul_(-0.5)


@pytest.mark.skipif(not matmul.HAS_ONEDNN, reason="needs oneDNN")
def test_packed_filters_suit_each_size_of_map(capfd):
    """oneDNN would quietly convert another layout at every call, at fifty times the cost of the convolution."""
    weight = torch.randn(256, 256, 3, 3)
    with Constants([weight]).assumed():
        for size in ((12, 16), (4, 6), (2, 3), (6, 8)):
            arguments = torch.randn(1, *size, 256), weight, None, 1, 1
            packed.convolution(*arguments)
            capfd.readouterr()
            with torch.backends.mkldnn.verbose(torch.backends.mkldnn.VERBOSE_ON):
                packed.convolution(*arguments)
            log = capfd.readouterr().out
            assert "exec,cpu,convolution" in log and "256x256x3x3" not in log


@given(SHAPES, st.integers(1, 20), st.booleans())
def test_depthwise_and_gelu_in_one_call(shape, width, has_input_bias):
    torch.manual_seed(width)
    call = CALLS["depthwise_gelu"](torch.float32, shape, width)
    arguments = *call.arguments, call.options["input_bias"] if has_input_bias else None
    with torch.no_grad():
        torch.testing.assert_close(on_cpu.depthwise_gelu(*arguments), sk.reference.depthwise_gelu(*arguments))
        assert on_cpu.suits_gelu(*arguments)
    assert not on_cpu.suits_gelu(*arguments)


@given(SHAPES, st.lists(st.tuples(st.integers(1, 13), st.integers(1, 13)), min_size=1, max_size=3), st.integers(1, 9))
@torch.no_grad()
def test_a_function_of_an_upsampled_sum_in_bands(shape, sizes, channels):
    torch.manual_seed(channels)
    maps, mixer = [torch.randn(shape[0], *size, channels) for size in (shape[1:], *sizes)], torch.randn(channels, 3)
    heights = []

    def function(total):
        heights.append(total.shape[1])
        return total.relu() @ mixer / channels

    found = sk.of_upsampled_sum(maps, function)
    assert sum(heights) == shape[1] > max(heights)
    torch.testing.assert_close(found, sk.reference.of_upsampled_sum(maps, function))


@pytest.mark.parametrize(("encoder", "head"), [("timm/resnet10t", "segformer"), ("mit_tiny", "mmseg")])
def test_a_whole_model_on_these_forms_is_the_plain_one(encoder, head):
    torch.manual_seed(0)
    fused = segfast.create(encoder, 3, init="random", head=head, head_width=8)
    plain, images = copy.deepcopy(fused), torch.randn(2, 3, 32, 64)
    plain.fused = plain.head.fold = False
    with mock.patch.multiple(winograd, BLOCK=256, LEAST_PIXELS=128), mock.patch.object(dispatch, "watcher") as seen:
        with torch.no_grad(), Constants(fused.parameters()).assumed():
            found = fused.eval()(images)
        assert {"convolution", "of_upsampled_sum"} <= {call.args[0].name for call in seen.call_args_list}
        expected = plain.eval()(images)
        gradients = [torch.autograd.grad(x(images).sum(), next(x.parameters()))[0] for x in (fused, plain)]
    assert rms(found - expected) <= 1e-5 * rms(expected)
    assert rms(gradients[0] - gradients[1]) <= 1e-4 * rms(gradients[1])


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

"""The layer and loss ops against their plain definitions: values, gradients and state. `device` has a GPU's tiles."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

import segfast_kernels as sk
from segfast_kernels import backends
from segfast_kernels.tile_table import TILES
from tests.support.devices import needs_kernel, needs_memory
from tests.support.marks import long_for
from tests.support.op_calls import (
    CALLS,
    Call,
    add_layer_norm,
    batch_norm,
    batch_norm_relu,
    check,
    copied,
    depthwise_gelu,
    depthwise_norm_relu,
    layer_norm,
    leaf,
    logits_of,
    outcome,
    separable_branches,
    upsampled_cross_entropy,
    upsampled_entropy,
)

DTYPES = [torch.float32, torch.bfloat16, torch.float16]


@pytest.fixture
def device(kernel_device, monkeypatch):
    monkeypatch.delitem(TILES, "interpreter")
    return kernel_device


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.namespaces = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.namespaces.add(operator.namespace)
        return operator(*args, **kwargs or {})


@pytest.mark.parametrize("dtype", long_for(DTYPES, torch.float16), ids=str)
@pytest.mark.parametrize("name", CALLS)
def test_kernels_are_as_accurate_as_plain(device, name, dtype):
    with Operators() as seen:
        check(CALLS[name](dtype), device)
    assert "segfast" in seen.namespaces


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", CALLS)
def test_without_kernels_the_ops_are_as_accurate_as_plain(name, dtype):
    with Operators() as seen:
        check(CALLS[name](dtype), "cpu")
    assert "segfast" not in seen.namespaces


@pytest.mark.long
@pytest.mark.parametrize("name", CALLS)
@settings(max_examples=6)
@given(batch=st.integers(2, 3), height=st.integers(1, 6), columns=st.integers(2, 11), width=st.integers(3, 20))
def test_any_shape(kernel_device, name, batch, height, columns, width):
    torch.manual_seed(width)
    call = CALLS[name](torch.float32, (batch, height, columns), width)
    found, exact = (
        outcome(getattr(ops, name), call, kernel_device, exact) for ops, exact in ((sk, False), (sk.reference, True))
    )
    torch.testing.assert_close(found, exact, check_dtype=False, atol=2e-4, rtol=1e-4)


EDGES = {
    "more rows than programs": lambda: add_layer_norm(torch.float32, (2, 400), 1025),
    "a row of 320": lambda: add_layer_norm(torch.bfloat16, (3, 7), 320),
    "no drop-path, no bias": lambda: add_layer_norm(torch.float32, scale=None, update_bias=None),
    "a norm into fp32": lambda: Call("layer_norm", layer_norm(torch.bfloat16).arguments, {"dtype": torch.float32}),
    "several strips and tiles": lambda: depthwise_gelu(torch.float32, (1, 18, 9), 70),
    "one pixel": lambda: depthwise_gelu(torch.float32, (1, 1, 1), 64, input_bias=None),
    "several bands of strips": lambda: depthwise_norm_relu(torch.float32, (1, 35, 3), dilation=2),
    "a dilation wider than the map": lambda: depthwise_norm_relu(torch.float32, (2, 4, 9), dilation=18),
    "branches that share an input": lambda: separable_branches(torch.float32),
    "the same in several strips": lambda: separable_branches(torch.float32, (1, 19, 9)),
    "a branch in eval": lambda: depthwise_norm_relu(torch.float32, training=False),
    "a norm in eval": lambda: batch_norm_relu(torch.float32, training=False, scale=None),
    "several chunks": lambda: batch_norm_relu(torch.float32, (2, 17, 17), 70),
    "wide maps, eight times apart": lambda: Call("upsampled_sum", ([leaf(1, 9, 16, 130), leaf(1, 2, 2, 130)],)),
    "unequal widths, one larger": lambda: Call("upsampled_cat", ([leaf(1, 4, 4, 3), leaf(1, 9, 7, 5)],)),
    "150 classes": lambda: upsampled_cross_entropy(torch.float32, (1, 2, 2), 150, (8, 8), weight=None),
    "labels at the logits' size": lambda: upsampled_cross_entropy(torch.float32, size=(3, 5)),
    "labels smaller than the logits": lambda: upsampled_cross_entropy(torch.float32, (1, 9, 8), size=(4, 3)),
    "a mask for a weight": lambda: upsampled_cross_entropy(torch.float32, weight=torch.rand(2, 12, 19) < 0.5),
    "logits past exp's range": lambda: upsampled_cross_entropy(torch.float16, std=300),
    "entropy of the very sure": lambda: upsampled_entropy(torch.float16, std=300),
}


@pytest.mark.parametrize(
    "edge", long_for(EDGES, "more rows than programs", "the same in several strips", "150 classes")
)
def test_edges(device, edge):
    check(EDGES[edge](), device)


def test_a_mean_far_from_zero_costs_the_variance_nothing(device):
    x, norm = 3000 + torch.randn(2, 9, 9, 8, device=device), nn.BatchNorm2d(8, momentum=1.0).to(device)
    identity = torch.zeros(8, 1, 3, 3, device=device)
    identity[..., 1, 1] = 1
    for op in (lambda: sk.batch_norm_relu(x, norm), lambda: sk.depthwise_norm_relu(x, identity, 2, norm)):
        op()
        torch.testing.assert_close(norm.running_var.double(), x.double().var((0, 1, 2)), atol=0, rtol=1e-5)


@pytest.mark.parametrize("name", CALLS)
def test_any_strides_and_a_sum_twice(kernel_device, name):
    def spread(value):
        is_maps = isinstance(value, torch.Tensor) and value.ndim > 2
        return torch.stack([value.mT, value.mT], -1)[..., 0].mT if is_maps else value

    def gradients(ops):
        inputs = copied(CALLS[name](torch.float32) if torch.manual_seed(0) else None, kernel_device)
        arguments, options = tree_map(spread, inputs)
        tensors = [each for each in tree_leaves((arguments, options)) if isinstance(each, torch.Tensor)]
        before = [each.clone() for each in tensors]
        total = sum(out.sum() for out in tree_leaves(getattr(ops, name)(*arguments, **options)))
        total.backward(retain_graph=True)
        total.backward()
        assert all(map(torch.equal, tensors, before))
        return total, [each.grad for each in tree_leaves(inputs) if isinstance(each, torch.Tensor)]

    torch.testing.assert_close(gradients(sk), gradients(sk.reference), atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("name", CALLS)
def test_an_empty_batch_is_plain(kernel_device, name):
    def outputs(ops):
        arguments, options = copied(CALLS[name](torch.float32, (0, 3, 5)), kernel_device)
        return getattr(ops, name)(*arguments, **options)

    torch.testing.assert_close(outputs(sk), outputs(sk.reference), equal_nan=True)


@pytest.mark.parametrize("name", CALLS)
def test_nan_is_never_hidden(kernel_device, name):
    arguments, options = copied(CALLS[name](torch.float32), kernel_device)
    tree_leaves(arguments)[0].data[0, 0, 0, 0] = torch.nan
    assert tree_leaves(getattr(sk, name)(*arguments, **options))[-1].isnan().any()


@pytest.mark.long
@pytest.mark.parametrize("name", CALLS)
def test_compiles_whole(kernel_device, name):
    torch.compiler.reset()
    check(
        CALLS[name](torch.float32), kernel_device, torch.compile(getattr(sk, name), fullgraph=True, backend="aot_eager")
    )


@pytest.mark.parametrize("name", CALLS)
def test_follows_autocast_as_plain_does(kernel_device, name):
    def dtypes(ops):
        arguments, options = copied(CALLS[name](torch.float32), kernel_device)
        with torch.autocast(kernel_device.type, torch.bfloat16):
            return [out.dtype for out in tree_leaves(getattr(ops, name)(*arguments, **options))]

    assert dtypes(sk) == dtypes(sk.reference)


@pytest.mark.parametrize("name", CALLS)
def test_a_second_derivative_is_refused_rather_than_wrong(kernel_device, name):
    arguments, options = copied(CALLS[name](torch.float32), kernel_device)
    x, out = tree_leaves(arguments[0])[-1], getattr(sk, name)(*arguments, **options)
    (d_x,) = torch.autograd.grad(tree_leaves(out)[-1].square().sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="second derivative"):
        d_x.sum().backward()


@pytest.mark.parametrize("name", CALLS)
def test_a_withheld_op_runs_in_pytorch(kernel_device, monkeypatch, name):
    monkeypatch.setattr(backends, "withheld", dict.fromkeys(backends.TRITON_OPS, "a test says so"))
    with Operators() as seen:
        check(CALLS[name](torch.float32), kernel_device)
    assert "segfast" not in seen.namespaces
    assert sk.fallbacks(kernel_device)["losses"] == "a test says so"


@pytest.mark.parametrize("kernels", [True, False])
@given(
    shape=st.tuples(st.integers(1, 2), st.integers(1, 6), st.integers(1, 6)),
    classes=st.sampled_from([1, 2, 19]),
    size=st.tuples(st.integers(1, 30), st.integers(1, 30)),
    dtype=st.sampled_from(DTYPES),
)
def test_the_best_class_and_its_confidence(request, monkeypatch, kernels, shape, classes, size, dtype):
    monkeypatch.setattr("segfast_kernels.losses.banded.CPU_BAND", 500)
    torch.manual_seed(sum(size))
    logits = logits_of(dtype, shape, classes).to(request.getfixturevalue("kernel_device") if kernels else "cpu")
    labels, confidence = sk.upsampled_confidence(logits, size)
    assert torch.equal(labels, sk.upsampled_argmax(logits, size))
    assert (labels.dtype, confidence.dtype, confidence.requires_grad) == (torch.uint8, torch.float32, False)
    exact = nn.functional.interpolate(logits.double(), size, mode="bilinear").softmax(1)
    for probability in (exact.amax(1), exact.gather(1, labels[:, None].long())[:, 0]):
        torch.testing.assert_close(confidence.double(), probability, atol=1e-5, rtol=0)


@pytest.mark.parametrize("kernels", [True, False])
def test_a_tie_goes_to_the_first_class_and_many_classes_do_not_wrap(request, kernels):
    logits = torch.zeros(1, 300, 1, 1, device=request.getfixturevalue("kernel_device") if kernels else "cpu")
    logits[:, [270, 290]] = 1
    assert sk.upsampled_argmax(logits, (2, 2)).unique().tolist() == [270]


@pytest.mark.parametrize(("ignored_rows", "expected"), [(4, 1.4722), (8, 0)])
@pytest.mark.parametrize("ops", [sk, sk.reference])
def test_cross_entropy_divides_by_all_pixels(device, ops, ignored_rows, expected):
    logits = torch.zeros(1, 19, 2, 2, requires_grad=True, device=device)
    labels = torch.zeros(1, 8, 8, dtype=torch.uint8, device=device)
    labels[:, :ignored_rows] = 255
    loss = ops.upsampled_cross_entropy(logits, labels)
    loss.backward()
    assert loss.item() == pytest.approx(expected, abs=1e-4)
    assert logits.grad.any() == bool(expected)


@pytest.mark.parametrize("label", [-1, 3, 2**32])
def test_a_label_outside_the_classes_is_nan_and_never_read(device, label):
    logits, labels = torch.zeros(1, 3, 2, 2, device=device), torch.full((1, 4, 4), label, device=device)
    assert sk.upsampled_cross_entropy(logits, labels).isnan()
    assert sk.upsampled_cross_entropy(logits, labels, ignore_index=label) == 0


@pytest.mark.parametrize("ops", [sk, sk.reference])
def test_entropy_worked_example(device, ops):
    logits = torch.tensor([[0.0, 0], [0, math.log(3)], [0, 200], [0, 0]], device=device).T.reshape(1, 2, 1, 4)
    quarters = -(0.25 * math.log(0.25) + 0.75 * math.log(0.75))
    entropy = ops.upsampled_entropy(logits, torch.tensor([[[1, 0.5, 1, 0]]], device=device))
    assert entropy.item() == pytest.approx((math.log(2) + quarters / 2) / 4)


X, VECTOR, WEIGHT = torch.ones(2, 3, 3, 4), torch.ones(4), torch.ones(4, 1, 3, 3)
MISTAKES = {
    "weight must be": lambda: sk.layer_norm(X, torch.ones(5), VECTOR),
    "bias is on meta": lambda: sk.layer_norm(X, VECTOR, VECTOR.to("meta")),
    "update must be": lambda: sk.add_layer_norm(X, X[:1], VECTOR, VECTOR),
    "scale must be": lambda: sk.add_layer_norm(X, X, VECTOR, VECTOR, scale=VECTOR),
    "x must be floating": lambda: sk.depthwise_gelu(X.long(), WEIGHT, VECTOR),
    r"weight must be \(4, 1, 3, 3\)": lambda: sk.depthwise_gelu(X, WEIGHT[..., :2], VECTOR),
    "dilation must be": lambda: sk.depthwise_norm_relu(X, WEIGHT, 0, batch_norm(4)),
    "norm must be": lambda: sk.batch_norm_relu(X, batch_norm(3)),
    r"maps\[1\] must be": lambda: sk.upsampled_sum([X, X[..., :2]]),
    r"maps\[1\] is torch.float16": lambda: sk.upsampled_cat([X, X.half()]),
    "labels must be integers": lambda: sk.upsampled_cross_entropy(X, X[:, 0]),
    r"labels must be \(2": lambda: sk.upsampled_cross_entropy(X, X[:1, 0].long()),
    "logits must be": lambda: sk.upsampled_argmax(X[0], (4, 4)),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_names_its_argument(message):
    with pytest.raises((ValueError, TypeError), match=message):
        MISTAKES[message]()


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", CALLS)
def test_full_size_is_accurate_and_repeats_to_the_bit(kernel_device, name, dtype):
    is_loss = "entropy" in name
    call = CALLS[name](dtype, (2, 128, 128), 19 if is_loss else 320, **{"size": (512, 512)} if is_loss else {})
    check(call, kernel_device)
    first = outcome(getattr(sk, name), call, kernel_device)
    for _ in range(5):
        assert all(map(torch.equal, first, outcome(getattr(sk, name), call, kernel_device)))


@pytest.mark.gpu
def test_the_last_item_of_a_tensor_past_2_to_the_31():
    needs_kernel("layer norm")
    needs_memory(30)
    x = torch.randn(130, 128, 128, 1024, device="cuda", dtype=torch.bfloat16)
    vector, weight, norm = torch.randn(1024).cuda(), torch.randn(1024, 1, 3, 3).cuda(), batch_norm(1024, False).cuda()
    for op in (
        lambda x: sk.layer_norm(x, vector, vector),
        lambda x: sk.depthwise_gelu(x, weight, vector),
        lambda x: sk.depthwise_norm_relu(x, weight, 6, norm),
        lambda x: sk.upsampled_sum([x, x[:, ::2, ::2]]),
        lambda x: sk.upsampled_argmax(x.permute(0, 3, 1, 2), (128, 128)),
    ):
        with torch.no_grad():
            assert torch.equal(op(x)[-1:], op(x[-1:]))

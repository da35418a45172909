from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

import segfast_kernels as sk
from segfast_kernels import backends
from tests.support.devices import needs_kernel, needs_memory
from tests.support.marks import long_for
from tests.support.numerics import assert_as_accurate, rms

DTYPES = [torch.float32, torch.float16, torch.bfloat16]
# name -> (op, branches in the batch, keyword arguments)
VARIANTS = {
    "plain": ("attention", 1, {}),
    "key_swap": ("key_swap_attention", 2, {}),
    "key_and_value_swap": ("key_swap_attention", 2, {"swap_values": True}),
    "self_cross": ("self_cross_attention", 1, {}),
    "cross_domain": ("cross_domain_attention", 3, {}),
}
every_variant = pytest.mark.parametrize("variant", VARIANTS)


def op_of(variant, module=sk):
    name, _, options = VARIANTS[variant]
    return partial(getattr(module, name), **options)


def inputs_of(variant, device, dtype=torch.float32, batch=1, heads=2, queries=70, keys=20, dim=32):
    lengths = [queries, keys, keys] + ([keys + 3, keys + 3, queries] if variant == "self_cross" else [])
    items = batch * VARIANTS[variant][1]
    return [torch.randn(items, length, heads, dim).to(device, dtype).transpose(1, 2) for length in lengths]


def output_and_gradients(op, inputs, d_out):
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    out = op(*leaves)
    gradients = torch.autograd.grad(out, leaves, d_out.to(out.dtype), allow_unused=True)
    assert all(gradient is None for gradient in gradients[3:]), "the cross term is a constant"
    return out.detach(), *gradients[:3]


def assert_matches_reference(variant, inputs, d_out=None):
    d_out = torch.randn_like(inputs[0]) if d_out is None else d_out
    plain = op_of(variant, sk.reference)
    results = zip(
        ("output", "dq", "dk", "dv"),
        output_and_gradients(op_of(variant), inputs, d_out),
        output_and_gradients(plain, inputs, d_out),
        output_and_gradients(plain, [tensor.double() for tensor in inputs], d_out),
        strict=True,
    )
    # With one key the exact dq and dk are zero: a difference of two sums, added up over the queries.
    scale = inputs[0].shape[2] ** 0.5 if inputs[1].shape[2] == 1 else 1.0
    for name, *values in results:
        assert_as_accurate(*values, scale=scale, name=name)


class RecordOperators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if not func.is_view:
            self.calls.append((func, args))
        return func(*args, **(kwargs or {}))


def test_the_definitions_are_the_papers_formulas():
    q, k, v = inputs_of("cross_domain", "cpu", torch.float64)
    sdpa = torch.nn.functional.scaled_dot_product_attention
    torch.testing.assert_close(sk.reference.attention(q, k, v), sdpa(q, k, v))
    rgb, depth = sk.reference.key_swap_attention(q[:2], k[:2], v[:2])
    torch.testing.assert_close((rgb, depth), (sdpa(q[0], k[1], v[0]), sdpa(q[1], k[0], v[1])))
    rgb, _ = sk.reference.key_swap_attention(q[:2], k[:2], v[:2], swap_values=True)
    torch.testing.assert_close(rgb, sdpa(q[0], k[1], v[1]))
    mixed = (sdpa(q[2], k[2], v[2]) + sdpa(q[1], k[0], v[0])) / 2
    torch.testing.assert_close(sk.reference.cross_domain_attention(q, k, v), torch.stack([*sdpa(q, k, v)[:2], mixed]))


@every_variant
@pytest.mark.parametrize("dtype", long_for(DTYPES, torch.float16))
@pytest.mark.parametrize(("dim", "keys"), [(32, 70), (64, 128)])
def test_kernels_match_the_definition(kernel_device, variant, dtype, dim, keys):
    assert_matches_reference(variant, inputs_of(variant, kernel_device, dtype, keys=keys, dim=dim))


@every_variant
@pytest.mark.parametrize("dtype", [*DTYPES, torch.float64])
def test_pytorch_form_matches_the_definition(variant, dtype):
    assert_matches_reference(variant, inputs_of(variant, "cpu", dtype, batch=2))


@pytest.mark.long
@given(
    variant=st.sampled_from(list(VARIANTS)),
    dtype=st.sampled_from(DTYPES),
    batch=st.integers(1, 2),
    heads=st.integers(1, 3),
    queries=st.integers(8, 70),
    keys=st.integers(8, 70),
    dim=st.integers(4, 140),
)
def test_any_size(kernel_device, variant, dtype, **sizes):
    torch.manual_seed(0)
    assert_matches_reference(variant, inputs_of(variant, kernel_device, dtype, **sizes))


@every_variant
@pytest.mark.parametrize(
    "sizes",
    [{"keys": 1}, {"queries": 1}, {"keys": 257}, {"batch": 0}, {"queries": 0}, {"dim": 1}, {"queries": 600}],
    ids=str,
)
def test_edge_sizes(kernel_device, variant, sizes):
    assert_matches_reference(variant, inputs_of(variant, kernel_device, torch.float16, heads=1, **sizes))


@every_variant
@pytest.mark.parametrize(
    "relayout",
    [
        lambda x: x.mT.contiguous().mT,
        lambda x: x.repeat_interleave(2, -1).repeat_interleave(3, -2)[..., 1::3, 1::2],
        lambda x: x[:1, :1].expand_as(x),
    ],
    ids=["transposed", "sliced", "expanded"],
)
def test_any_strides(kernel_device, variant, relayout):
    inputs = [relayout(tensor) for tensor in inputs_of(variant, kernel_device, queries=30)]
    d_out_of_a_sum = torch.ones((), device=kernel_device).expand_as(inputs[0])
    assert_matches_reference(variant, inputs, d_out_of_a_sum)


@every_variant
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("sharpness", "bias"), [(1, 3), (10, 0)])
def test_sharp_attention_and_keys_and_values_that_share_a_bias(kernel_device, variant, dtype, sharpness, bias):
    q, k, v, *cross = inputs_of(variant, kernel_device, dtype, heads=1, queries=64, keys=128)
    assert_matches_reference(variant, [q * sharpness, k + bias, v + bias, *cross])


@every_variant
def test_scores_past_the_range_of_fp16(kernel_device, variant):
    inputs = inputs_of(variant, kernel_device, torch.float16)
    inputs[0], inputs[1] = inputs[0] * 300, inputs[1] * 300
    assert (inputs[0].float() @ inputs[1].float().mT).max() > 65504 * 32**0.5
    results = output_and_gradients(op_of(variant), inputs, torch.randn_like(inputs[0]))
    assert all(result.isfinite().all() for result in results)
    plain = op_of(variant, sk.reference)
    assert_as_accurate(results[0], plain(*inputs), plain(*(tensor.double() for tensor in inputs)))


@every_variant
def test_backward_twice_repeats_its_bits_and_leaves_the_inputs(kernel_device, variant):
    inputs = [x.requires_grad_() for x in inputs_of(variant, kernel_device, torch.bfloat16, queries=300, heads=1)]
    before = [tensor.clone() for tensor in inputs]
    loss = op_of(variant)(*inputs).square().sum()
    first, second = (torch.autograd.grad(loss, inputs[:3], retain_graph=True) for _ in range(2))
    torch.testing.assert_close([*first, *inputs], [*second, *before], rtol=0, atol=0)


@every_variant
def test_one_operator_each_way_and_no_copies(kernel_device, variant):
    inputs = inputs_of(variant, kernel_device)
    d_out = torch.randn_like(inputs[0])
    with RecordOperators() as recorder:
        output_and_gradients(op_of(variant), inputs, d_out)
    assert [func.name() for func, _ in recorder.calls] == ["segfast::attention", "segfast::attention_backward"]


@every_variant
def test_opcheck(kernel_device, variant):
    inputs = inputs_of(variant, kernel_device, queries=9, keys=5, heads=1)
    with RecordOperators() as recorder:
        output_and_gradients(op_of(variant), inputs, d_out=inputs[0])
    assert len(recorder.calls) == 2
    for operator, arguments in recorder.calls:
        constants = tuple(x.detach() if torch.is_tensor(x) else x for x in arguments)
        assert set(torch.library.opcheck(operator, constants).values()) == {"SUCCESS"}


@pytest.mark.long
@every_variant
@pytest.mark.parametrize("kernels", [True, False])
def test_compiles_to_one_graph(monkeypatch, variant, kernels):
    monkeypatch.setattr(backends, "_INTERPRETED", kernels and not torch.cuda.is_available())
    device = "cuda" if kernels and torch.cuda.is_available() else "cpu"
    torch.compiler.reset()
    compiled = torch.compile(op_of(variant), fullgraph=True, backend="inductor" if kernels else "aot_eager")
    for queries in (9, 12):  # the second size makes the shapes symbolic
        inputs = inputs_of(variant, device, queries=queries, keys=5)
        d_out = torch.randn_like(inputs[0])
        torch.testing.assert_close(
            output_and_gradients(compiled, inputs, d_out), output_and_gradients(op_of(variant), inputs, d_out)
        )


@every_variant
@pytest.mark.parametrize("module", [sk, sk.reference])
def test_follows_autocast(kernel_device, variant, module):
    inputs = inputs_of(variant, kernel_device, queries=9)
    expected = op_of(variant, module)(*(tensor.bfloat16() for tensor in inputs))
    with torch.autocast(kernel_device.type, torch.bfloat16):
        actual = op_of(variant, module)(inputs[0].bfloat16(), *inputs[1:])
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@every_variant
def test_reads_nothing_on_the_host(variant):
    inputs = inputs_of(variant, "meta")
    results = output_and_gradients(op_of(variant), inputs, inputs[0])
    assert [result.shape for result in results[1:]] == [tensor.shape for tensor in inputs[:3]]


def test_a_second_derivative_is_refused_rather_than_wrong(kernel_device):
    q, k, v = (tensor.requires_grad_() for tensor in inputs_of("plain", kernel_device, queries=9))
    (d_q,) = torch.autograd.grad(sk.attention(q, k, v).sum(), q, create_graph=True)
    with pytest.raises(NotImplementedError, match="second derivative"):
        d_q.sum().backward()


@pytest.mark.parametrize("module", [sk, sk.reference])
@pytest.mark.parametrize("position", range(1, 6))
@pytest.mark.parametrize(
    "spoil",
    [lambda x: x[0], lambda x: x[:, :1], lambda x: x[..., :8], lambda x: x.half(), lambda x: x.to("meta"), str],
    ids=["rank", "heads", "dim", "dtype", "device", "type"],
)
def test_errors_name_the_argument(module, position, spoil):
    inputs = inputs_of("self_cross", "cpu")
    inputs[position] = spoil(inputs[position])
    name = ("q", "k", "v", "k_source", "v_source", "q_cross")[position]
    with pytest.raises((TypeError, ValueError), match=f"^{name} "):
        module.self_cross_attention(*inputs)


@pytest.mark.parametrize(("variant", "batch"), [("key_swap", 3), ("cross_domain", 4)])
def test_a_batch_that_does_not_split_is_refused(variant, batch):
    with pytest.raises(ValueError, match=r"^q must stack"):
        op_of(variant)(*inputs_of("plain", "cpu", batch=batch))


@pytest.mark.gpu
@every_variant
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("batch", "heads", "queries", "keys"),
    [(2, 1, 16384, 256), (2, 5, 1024, 256), (2, 8, 256, 256), (1, 1, 70000, 2048), (9000, 8, 8, 8)],
)
def test_full_sizes(kernel_device, variant, dtype, batch, heads, queries, keys):
    needs_memory(32 if queries > 2**16 else 4)
    assert_matches_reference(variant, inputs_of(variant, kernel_device, dtype, batch, heads, queries, keys, dim=64))


@pytest.mark.gpu
def test_tensors_past_two_to_the_31_elements():
    needs_kernel("attention")
    needs_memory(24)
    q, k, v = (torch.randn(2049, 1, n, 64, device="cuda", dtype=torch.bfloat16) for n in (16384, 64, 64))
    together = output_and_gradients(sk.attention, (q, k, v), q)
    alone = output_and_gradients(sk.attention, (q[-1:], k[-1:], v[-1:]), q[-1:])
    for whole, last in zip(together, alone, strict=True):
        assert rms(whole[-1:] - last) <= torch.finfo(torch.bfloat16).eps * rms(last)


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_tensors_on_a_device_that_is_not_current(kernel_device):
    assert_matches_reference("cross_domain", inputs_of("cross_domain", "cuda:1"))

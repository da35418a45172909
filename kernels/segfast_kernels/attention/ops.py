"""The attention ops. Tensors are (batch, heads, tokens, dim) with any strides, as in SDPA."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from .. import backends
from . import reference, registration  # noqa: F401  (the second defines torch.ops.segfast.attention)
from .arguments import cross_operands, operands

MAX_HEAD_BYTES = 256  # wider tiles outgrow the registers, and the shared memory of consumer cards
STORED_SCORES = 2**12, 2**26  # fewer do not repay the extra calls, and more take too much memory

_CPU = torch.cpu.get_capabilities()
_CPU_PREFERS_PRODUCTS = bool(_CPU.get("avx512_bf16") and not _CPU.get("amx_bf16"))


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """softmax(q·kᵀ / √dim)·v."""
    return _attend(*operands(q, k, v))


def key_swap_attention(q: Tensor, k: Tensor, v: Tensor, swap_values: bool = False) -> Tensor:
    """The batch is [rgb; depth]. Each half attends with the other's keys, and if asked its values."""
    q, k, v = operands(q, k, v, branches=2)
    half = q.shape[0] // 2
    return _attend(q, k, v, key_shift=half, value_shift=half if swap_values else 0)


def self_cross_attention(
    q: Tensor, k: Tensor, v: Tensor, k_source: Tensor, v_source: Tensor, q_cross: Tensor
) -> Tensor:
    """(attention(q, k, v) + attention(q_cross, k_source, v_source).detach()) / 2."""
    q, k, v = operands(q, k, v)
    k_source, v_source, q_cross = cross_operands(q, k_source, v_source, q_cross)
    return _attend(q, k, v, cross=(q_cross.detach(), k_source.detach(), v_source.detach()))


def cross_domain_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """The batch is [S; T; TS]. Each attends to itself, and TS averages in attention(q_T, k_S, v_S)."""
    q, k, v = operands(q, k, v, branches=3)
    third = q.shape[0] // 3
    return _attend(q, k, v, cross=(q.detach()[third : 2 * third], k.detach()[:third], v.detach()[:third]))


def split_heads(kv: Tensor, heads: int) -> tuple[Tensor, Tensor]:
    """One linear layer's (batch, tokens, 2 · heads · dim) as k and v.

    The kernels write both gradients into one buffer of that layout, which goes back to the layer without a copy.
    """
    if kv.requires_grad and backends.runs_triton("attention", kv) and not torch.compiler.is_compiling():
        return _SplitHeads.apply(kv, heads)
    return reference.split_heads(kv, heads)


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cross: tuple[Tensor, Tensor, Tensor] | None = None,
    key_shift: int = 0,
    value_shift: int = 0,
) -> Tensor:
    """Item i reads keys at i + key_shift and values at i + value_shift. `cross` joins the last items."""
    if _runs_kernel(q):
        return torch.ops.segfast.attention(q, k, v, *(cross or (None, None, None)), key_shift, value_shift)[0]
    out = _in_pytorch(q, k.roll(-key_shift, 0) if key_shift else k, v.roll(-value_shift, 0) if value_shift else v)
    if cross is None:
        return out
    cross_term = _in_pytorch(*cross)
    if cross_term.shape[0] == out.shape[0]:
        return out.lerp(cross_term, 0.5)
    # Joined token-major, as SDPA returns it, so that merging the heads stays a view.
    alone, crossed = out.transpose(1, 2).tensor_split([out.shape[0] - cross_term.shape[0]])
    return torch.cat([alone, crossed.lerp(cross_term.transpose(1, 2), 0.5)]).transpose(1, 2)


def _in_pytorch(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Without AMX, SDPA computes bf16 no faster than fp32, and two matrix products take under half its time."""
    score_count = q.shape[0] * q.shape[1] * q.shape[2] * k.shape[2]
    suits_products = q.is_cpu and q.dtype == torch.bfloat16 and _CPU_PREFERS_PRODUCTS
    if suits_products and STORED_SCORES[0] <= score_count <= STORED_SCORES[1]:
        return (q @ (k * q.shape[-1] ** -0.5).mT).softmax(-1) @ v
    return scaled_dot_product_attention(q, k, v)


def _runs_kernel(q: Tensor) -> bool:
    return backends.runs_triton("attention", q) and q.shape[-1] * q.element_size() <= MAX_HEAD_BYTES


class _SplitHeads(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kv: Tensor, heads: int) -> tuple[Tensor, Tensor]:
        return reference.split_heads(kv, heads)

    @staticmethod
    def backward(ctx: Any, d_k: Tensor, d_v: Tensor) -> tuple[Tensor, None]:
        d_k, d_v, whole = d_k.transpose(1, 2), d_v.transpose(1, 2), d_k._base
        if whole is None or d_v._base is not whole or not _interleaved(whole, d_k, d_v):
            whole = torch.stack([d_k, d_v], 2)
        return whole.flatten(2), None


def _interleaved(whole: Tensor, *parts: Tensor) -> bool:
    def layouts(views: tuple[Tensor, ...]) -> list[object]:
        return [(view.shape, view.stride(), view.storage_offset()) for view in views]

    return whole.ndim == 5 and layouts(whole.unbind(2)) == layouts(parts)

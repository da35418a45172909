"""The attention ops. Tensors are (batch, heads, tokens, dim) with any strides, as in SDPA."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .. import operators
from ..dispatch import Backend, Op
from . import in_pytorch, reference
from .arguments import cross_operands, operands

MAX_HEAD_BYTES = 256  # wider tiles outgrow the registers, and the shared memory of consumer cards

Cross = tuple[Tensor, Tensor, Tensor]  # the cross term's q, k and v


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """softmax(q·kᵀ / √dim)·v."""
    return _attention(*operands(q, k, v))


def key_swap_attention(q: Tensor, k: Tensor, v: Tensor, swap_values: bool = False) -> Tensor:
    """The batch is [rgb; depth]. Each half attends with the other's keys, and if asked its values."""
    return _key_swap_attention(*operands(q, k, v, branches=2), swap_values)


def self_cross_attention(
    q: Tensor, k: Tensor, v: Tensor, k_source: Tensor, v_source: Tensor, q_cross: Tensor
) -> Tensor:
    """(attention(q, k, v) + attention(q_cross, k_source, v_source).detach()) / 2."""
    q, k, v = operands(q, k, v)
    return _self_cross_attention(q, k, v, *cross_operands(q, k_source, v_source, q_cross))


def cross_domain_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """The batch is [S; T; TS]. Each attends to itself, and TS averages in attention(q_T, k_S, v_S)."""
    return _cross_domain_attention(*operands(q, k, v, branches=3))


def split_heads(kv: Tensor, heads: int) -> tuple[Tensor, Tensor]:
    """One linear layer's (batch, tokens, 2 · heads · dim) as k and v.

    The kernels write both gradients into one buffer of that layout, which goes back to the layer without a copy.
    """
    if kv.requires_grad and not torch.compiler.is_compiling():
        return _SplitHeads.apply(kv, heads)
    return reference.split_heads(kv, heads)


# Each variant is a routing of one `attend(q, k, v, cross, key_shift, value_shift)`. Item i reads keys at
# i + key_shift and values at i + value_shift, and `cross` joins the last items.


def _own(attend: Callable[..., Tensor], q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return attend(q, k, v, None, 0, 0)


def _key_swap(attend: Callable[..., Tensor], q: Tensor, k: Tensor, v: Tensor, swap_values: bool) -> Tensor:
    half = q.shape[0] // 2
    return attend(q, k, v, None, half, half if swap_values else 0)


def _self_cross(
    attend: Callable[..., Tensor], q: Tensor, k: Tensor, v: Tensor, k_source: Tensor, v_source: Tensor, q_cross: Tensor
) -> Tensor:
    return attend(q, k, v, (q_cross.detach(), k_source.detach(), v_source.detach()), 0, 0)


def _cross_domain(attend: Callable[..., Tensor], q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    third = q.shape[0] // 3
    return attend(q, k, v, (q.detach()[third : 2 * third], k.detach()[:third], v.detach()[:third]), 0, 0)


def _fits(q: Tensor, *_: object) -> bool:
    return q.shape[-1] * q.element_size() <= MAX_HEAD_BYTES


def _in_triton(q: Tensor, k: Tensor, v: Tensor, cross: Cross | None, key_shift: int, value_shift: int) -> Tensor:
    return operators.apply(_Attention, q, k, v, *(cross or (None, None, None)), key_shift, value_shift)


def _table(definition: Callable[..., Tensor], route: Callable[..., Tensor]) -> Op[Tensor]:
    in_triton = Backend(partial(route, _in_triton), ("attention",), _fits)
    return Op(definition, in_triton, Backend(partial(route, in_pytorch.attend)))


_attention = _table(reference.attention, _own)
_key_swap_attention = _table(reference.key_swap_attention, _key_swap)
_self_cross_attention = _table(reference.self_cross_attention, _self_cross)
_cross_domain_attention = _table(reference.cross_domain_attention, _cross_domain)


def _token_major_like(q: Tensor, batch: int) -> Tensor:
    """Heads side by side within a token, which is what the linear layers around attention use."""
    _, heads, tokens, dim = q.shape
    return q.new_empty_strided((batch, heads, tokens, dim), (tokens * heads * dim, dim, heads * dim, 1))


def _new_outputs(q: Tensor, k: Tensor, v: Tensor, q_cross: Tensor | None, *rest: Any) -> tuple[Tensor, Tensor, Tensor]:
    batch, heads, queries, _ = q.shape
    self_term = _token_major_like(q, 0 if q_cross is None else q_cross.shape[0])
    return _token_major_like(q, batch), self_term, q.new_empty(batch, heads, queries, dtype=torch.float32)


def _new_gradients(q: Tensor, k: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    batch, heads, keys, dim = k.shape
    return _token_major_like(q, batch), k.new_empty(batch, keys, 2, heads, dim)


_forward = operators.define(
    "attention(Tensor q, Tensor k, Tensor v, Tensor? q_cross, Tensor? k_source, Tensor? v_source, SymInt key_shift,"
    " SymInt value_shift) -> (Tensor out, Tensor self_term, Tensor log_sum_exp)",
    _new_outputs,
    __package__,
)
_backward = operators.define(
    "attention_backward(Tensor q, Tensor k, Tensor v, Tensor out, Tensor self_term, Tensor log_sum_exp, Tensor d_out,"
    " SymInt key_shift, SymInt value_shift) -> (Tensor d_q, Tensor d_kv)",
    _new_gradients,
    __package__,
)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        q_cross: Tensor | None,
        k_source: Tensor | None,
        v_source: Tensor | None,
        key_shift: int,
        value_shift: int,
    ) -> Tensor:
        outputs = _forward(q, k, v, q_cross, k_source, v_source, key_shift, value_shift)
        ctx.save_for_backward(q, k, v, *outputs)
        ctx.shifts = key_shift, value_shift
        return outputs[0]

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        d_q, d_kv = _backward(*ctx.saved_tensors, d_out, *ctx.shifts)
        return d_q, *d_kv.permute(2, 0, 3, 1, 4).unbind(), None, None, None, None, None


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

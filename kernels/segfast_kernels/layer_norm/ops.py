"""LayerNorm over the last dimension. The result has `dtype`: by default x's, or the caller's autocast's.

A bias that the layer before would add can be left to these ops, whose backward pass sums its gradient for free.
"""

from typing import Any

import torch
from torch import Tensor

from .. import autocast, operators
from ..arguments import check_beside
from ..deferral import gradients_of
from ..dispatch import Backend, Op
from ..operators import dense
from . import reference
from .tiling import tiling

MAX_WIDTH = 2048  # a row stays in registers


def layer_norm(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    eps: float = 1e-5,
    input_bias: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """LayerNorm(x + input_bias)."""
    check_beside(x, x.shape[-1:], weight=weight, bias=bias, input_bias=input_bias)
    return _layer_norm(x, weight, bias, eps, input_bias, dtype or autocast.operand_dtype(x))


def add_layer_norm(
    x: Tensor,
    update: Tensor,
    weight: Tensor,
    bias: Tensor,
    eps: float = 1e-5,
    update_bias: Tensor | None = None,
    scale: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor]:
    """x + scale · (update + update_bias) in x's dtype, and its LayerNorm.

    `scale` is drop-path's factor for each item of the batch, and gets no gradient.
    """
    check_beside(x, x.shape[-1:], weight=weight, bias=bias, update_bias=update_bias)
    check_beside(x, x.shape, update=update)
    check_beside(x, x.shape[:1], scale=scale)
    return _add_layer_norm(x, update, weight, bias, eps, update_bias, scale, dtype or autocast.operand_dtype(x))


def _fits(x: Tensor, *_: object) -> bool:
    return x.ndim > 1 and x.shape[-1] <= MAX_WIDTH


def _alone(
    x: Tensor, weight: Tensor, bias: Tensor, eps: float, input_bias: Tensor | None, dtype: torch.dtype
) -> Tensor:
    return _after_update(x, None, weight, bias, eps, input_bias, None, dtype)[1]


def _after_update(*arguments: Any) -> tuple[Tensor, Tensor]:
    return operators.apply(_LayerNorm, *arguments)


_layer_norm = Op(reference.layer_norm, Backend(_alone, ("layer norm",), _fits))
_add_layer_norm = Op(reference.add_layer_norm, Backend(_after_update, ("layer norm",), _fits))


def _new_outputs(x: Tensor, update: Tensor | None, *rest: Any) -> tuple[Tensor, Tensor]:
    return x.new_empty(0) if update is None else torch.empty_like(x), torch.empty_like(x, dtype=rest[-1])


def _new_gradients(x: Tensor, *rest: Any) -> tuple[Tensor, Tensor, Tensor]:
    update_dtype = rest[-1]
    d_update = x.new_empty(x.shape if update_dtype else 0, dtype=update_dtype)
    programs, _ = tiling("layer_norm_backward", x)
    return torch.empty_like(x), d_update, x.new_empty(programs, 3, x.shape[-1], dtype=torch.float32)


_forward = operators.define(
    "layer_norm(Tensor x, Tensor? update, Tensor? added_bias, Tensor? scale, Tensor weight, Tensor bias, float eps,"
    " ScalarType dtype) -> (Tensor total, Tensor out)",
    _new_outputs,
    __package__,
)
_backward = operators.define(
    "layer_norm_backward(Tensor x, Tensor? input_bias, Tensor? scale, Tensor weight, Tensor? d_total, Tensor d_out,"
    " float eps, ScalarType? update_dtype) -> (Tensor d_x, Tensor d_update, Tensor partials)",
    _new_gradients,
    __package__,
)


class _LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        update: Tensor | None,
        weight: Tensor,
        bias: Tensor,
        eps: float,
        added_bias: Tensor | None,
        scale: Tensor | None,
        dtype: torch.dtype,
    ) -> tuple[Tensor, Tensor]:
        ctx.parameters = weight, bias, added_bias
        x, added_bias, weight = x.contiguous(), dense(added_bias), weight.contiguous()
        total, out = _forward(x, dense(update), added_bias, scale, weight, bias.contiguous(), eps, dtype)
        ctx.save_for_backward(*((x, added_bias) if update is None else (total, None)), scale, weight)
        ctx.eps, ctx.update_dtype = eps, None if update is None else update.dtype
        ctx.set_materialize_grads(False)
        return total, out

    @staticmethod
    def backward(ctx: Any, d_total: Tensor | None, d_out: Tensor | None) -> tuple[Tensor | None, ...]:
        x, *saved = ctx.saved_tensors
        d_total = dense(d_total) if ctx.update_dtype else None
        d_out = torch.zeros_like(x) if d_out is None else d_out.contiguous()
        d_x, d_update, partials = _backward(x, *saved, d_total, d_out, ctx.eps, ctx.update_dtype)
        d_weight, d_bias, d_added = gradients_of(ctx.parameters, lambda: partials.sum(0).unbind(), partials)
        return operators.wanted(ctx, d_x, d_update, d_weight, d_bias, None, d_added, None, None)

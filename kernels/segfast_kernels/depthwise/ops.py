"""Depthwise 3×3 convolutions that keep a map's size.

Maps are (batch, height, width, channels). Weights are (channels, 1, 3, 3), in any precision.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from .. import autocast, backends, operators
from ..arguments import check_beside, check_maps
from ..batch_norm import ops as batch_norm
from ..operators import dense
from . import on_cpu, reference


def depthwise_gelu(x: Tensor, weight: Tensor, bias: Tensor, input_bias: Tensor | None = None) -> Tensor:
    """gelu(conv(x + input_bias) + bias): the middle of a Mix-FFN."""
    x = _operand(x, weight)
    check_beside(x, x.shape[-1:], bias=bias, input_bias=input_bias)
    if not backends.runs_triton("depthwise", x):
        return reference.depthwise_gelu(x, weight, bias, input_bias)
    return _Depthwise.apply(x, input_bias, weight, bias, 1, False)[0]


def depthwise_norm_relu(x: Tensor, weight: Tensor, dilation: int, norm: nn.BatchNorm2d) -> Tensor:
    """relu(norm(conv(x))): a dilated branch of the DAFormer head. `norm` behaves as in `batch_norm_relu`."""
    x = _operand(x, weight)
    check_beside(x, x.shape[-1:], norm=norm.weight)
    if dilation < 1:
        raise ValueError(f"dilation must be 1 or more, but is {dilation}")
    if backends.runs_triton("depthwise", x) and batch_norm.runs_kernel(x, norm):
        convolved, moments = _Depthwise.apply(x, None, weight, None, dilation, norm.training)
        return batch_norm.normalised(convolved, moments if norm.training else None, norm)
    spans_the_window = min(x.shape[1:3]) > dilation and len(x) > 0
    if x.is_cpu and spans_the_window and batch_norm.is_usual(norm):
        return on_cpu.depthwise_norm_relu(x, weight, dilation, norm)
    return batch_norm.batch_norm_relu(reference.dilated(x, weight, dilation), norm)


def _operand(x: Tensor, weight: Tensor) -> Tensor:
    check_maps("x", x)
    check_beside(x, (x.shape[-1], 1, 3, 3), weight=weight)
    return x.to(autocast.operand_dtype(x))


_forward = operators.define(
    "depthwise(Tensor x, Tensor? input_bias, Tensor weight, Tensor? bias, int dilation, bool measure)"
    " -> (Tensor out, Tensor moments)",
    lambda x, *_: (x.new_empty(x.shape), batch_norm.new_moments(x)),
    __package__,
)
_backward = operators.define(
    "depthwise_backward(Tensor x, Tensor? input_bias, Tensor weight, Tensor? bias, Tensor d_out, int dilation)"
    " -> (Tensor d_x, Tensor d_parameters)",
    lambda x, *_: (x.new_empty(x.shape), x.new_empty(11 * x.shape[-1], dtype=torch.float32)),
    __package__,
)


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        input_bias: Tensor | None,
        weight: Tensor,
        bias: Tensor | None,
        dilation: int,
        measure: bool,
    ) -> tuple[Tensor, Tensor]:
        operands = [dense(tensor) for tensor in (x, input_bias, weight, bias)]
        out, moments = _forward(*operands, dilation, measure)
        ctx.save_for_backward(*operands)
        ctx.dilation = dilation
        ctx.mark_non_differentiable(moments)
        ctx.set_materialize_grads(False)
        return out, moments

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor | None, _: object) -> tuple[Tensor | None, ...]:
        if d_out is None:
            return (None,) * 6
        d_x, d_parameters = _backward(*ctx.saved_tensors, d_out.contiguous(), ctx.dilation)
        channels = d_x.shape[-1]
        d_weight, d_bias, d_input_bias = d_parameters.split([9 * channels, channels, channels])
        return operators.wanted(ctx, d_x, d_input_bias, d_weight.view(channels, 1, 3, 3), d_bias, None, None)

"""Depthwise 3×3 convolutions that keep a map's size.

Maps are (batch, height, width, channels). Weights are (channels, 1, 3, 3), in any precision.
"""

from typing import Any

import torch
from torch import Tensor, nn

from .. import autocast, operators
from ..arguments import check_beside, check_maps
from ..batch_norm import ops as batch_norm
from ..deferral import gradients_of
from ..dispatch import Backend, Op
from ..operators import dense
from . import on_cpu, reference
from .tiling import tiling

MAX_ITEM = 2**30  # elements: the kernels index within an item in 32 bits


def depthwise_gelu(x: Tensor, weight: Tensor, bias: Tensor, input_bias: Tensor | None = None) -> Tensor:
    """gelu(conv(x + input_bias) + bias): the middle of a Mix-FFN."""
    x = _operand(x)
    check_beside(x, (x.shape[-1], 1, 3, 3), weight=weight)
    check_beside(x, x.shape[-1:], bias=bias, input_bias=input_bias)
    return _depthwise_gelu(x, weight, bias, input_bias)


def depthwise_norm_relu(x: Tensor, weight: Tensor, dilation: int, norm: nn.BatchNorm2d) -> Tensor:
    """relu(norm(conv(x))): a dilated branch of the DAFormer head. `norm` behaves as in `batch_norm_relu`."""
    x = _operand(x)
    check_branch(x, x.shape[-1], weight, dilation, norm)
    return _depthwise_norm_relu(x, weight, dilation, norm)


def check_branch(x: Tensor, channels: int, weight: Tensor, dilation: int, norm: nn.BatchNorm2d) -> None:
    check_beside(x, (channels, 1, 3, 3), weight=weight)
    check_beside(x, (channels,), norm=norm.weight)
    if dilation < 1:
        raise ValueError(f"dilation must be 1 or more, but is {dilation}")


def _operand(x: Tensor) -> Tensor:
    check_maps("x", x)
    return x if (dtype := autocast.operand_dtype(x)) == x.dtype else x.to(dtype)


def _fits(x: Tensor, *_: object) -> bool:
    return x.numel() <= MAX_ITEM * x.shape[0]


def _gelu_in_triton(x: Tensor, weight: Tensor, bias: Tensor, input_bias: Tensor | None) -> Tensor:
    return operators.apply(_Depthwise, x, weight, bias, input_bias, 1, False)[0]


def _norm_suits_triton(x: Tensor, weight: Tensor, dilation: int, norm: nn.BatchNorm2d) -> bool:
    return _fits(x) and batch_norm.suits_kernel(x, norm)


def norm_in_triton(x: Tensor, weight: Tensor, dilation: int, norm: nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    """The op's result, and `x` for its next reader, whose gradient the kernel then adds to its own."""
    reach = min(dilation, max(x.shape[1], x.shape[2]))  # from there on, every outer tap is padding
    convolved, moments, x = operators.apply(_Depthwise, x, weight, None, None, reach, norm.training)
    return batch_norm.normalised(convolved, moments.sum(0) if norm.training else None, norm), x


def _norm_suits_cpu(x: Tensor, weight: Tensor, dilation: int, norm: nn.BatchNorm2d) -> bool:
    return x.is_cpu and min(x.shape[1:3]) > dilation and len(x) > 0 and batch_norm.is_usual(norm)


def _convolve_then_norm(x: Tensor, weight: Tensor, dilation: int, norm: nn.BatchNorm2d) -> Tensor:
    return batch_norm.batch_norm_relu(reference.dilated(x, weight, dilation), norm)


_depthwise_gelu = Op(
    reference.depthwise_gelu,
    Backend(_gelu_in_triton, ("depthwise",), _fits),
    Backend(on_cpu.depthwise_gelu, suits=on_cpu.suits_gelu),
)
_depthwise_norm_relu = Op(
    reference.depthwise_norm_relu,
    Backend(lambda *arguments: norm_in_triton(*arguments)[0], ("depthwise", "batch norm"), _norm_suits_triton),
    Backend(on_cpu.depthwise_norm_relu, suits=_norm_suits_cpu),
    Backend(_convolve_then_norm),
)


def _new_outputs(x: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    parts = tiling("depthwise_forward", x)[1] if rest[-1] else 0
    return torch.empty_like(x), x.new_empty(parts, 2, x.shape[-1], dtype=torch.float64)


def _new_gradients(x: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    parts = tiling("depthwise_backward", x)[1]
    return torch.empty_like(x), x.new_empty(parts, 11 * x.shape[-1], dtype=torch.float32)


_forward = operators.define(
    "depthwise(Tensor x, Tensor? input_bias, Tensor weight, Tensor? bias, SymInt dilation, bool measure)"
    " -> (Tensor out, Tensor partial_moments)",
    _new_outputs,
    __package__,
)
_backward = operators.define(
    "depthwise_backward(Tensor x, Tensor? input_bias, Tensor weight, Tensor? bias, Tensor d_out,"
    " Tensor? d_elsewhere, SymInt dilation) -> (Tensor d_x, Tensor partials)",
    _new_gradients,
    __package__,
)


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        input_bias: Tensor | None,
        dilation: int,
        measure: bool,
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        operands = x.contiguous(), dense(input_bias), weight.contiguous(), dense(bias)
        out, moments = _forward(*operands, dilation, measure)
        ctx.save_for_backward(*operands)
        ctx.parameters, ctx.dilation = (weight, bias, input_bias), dilation
        ctx.mark_non_differentiable(moments)
        ctx.set_materialize_grads(False)
        return out, moments, x.view_as(x) if bias is None else None

    @staticmethod
    def backward(ctx: Any, d_out: Tensor | None, _: object, d_elsewhere: Tensor | None) -> tuple[Tensor | None, ...]:
        if d_out is None:
            return d_elsewhere, None, None, None, None, None
        d_x, partials = _backward(*ctx.saved_tensors, d_out.contiguous(), dense(d_elsewhere), ctx.dilation)
        channels = d_x.shape[-1]

        def summed() -> tuple[Tensor, ...]:
            d_weight, d_bias, d_input_bias = partials.sum(0).split([9 * channels, channels, channels])
            return d_weight.view(channels, 1, 3, 3), d_bias, d_input_bias

        return operators.wanted(ctx, d_x, *gradients_of(ctx.parameters, summed, partials), None, None)

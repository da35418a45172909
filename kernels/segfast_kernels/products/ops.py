"""Linear layers and dense convolutions, whose weights' gradients can be deferred.

Maps are (batch, height, width, channels).
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from .. import backends, deferral, operators
from ..dispatch import Backend, Op
from . import packed, reference, winograd
from .matmul import prefers_onednn, summed_over_rows, times_transposed


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x·weightᵀ + bias. `weight` is (outputs, inputs), or a 1×1 convolution's."""
    return _linear(x, weight, bias)


def linear_gelu(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """GELU(x·weightᵀ + bias)."""
    return _linear_gelu(x, weight, bias)


def convolution(x: Tensor, weight: Tensor, bias: Tensor | None = None, stride: int = 1, padding: int = 0) -> Tensor:
    """`weight` is (outputs, inputs, rows, columns)."""
    return _convolution(x, weight, bias, stride, padding)


def split_bias(x: Tensor, bias: Tensor) -> tuple[Tensor | None, Tensor | None]:
    """The bias for a product with `x`, and the bias for the norm or depthwise op after it. One of them is None.

    A kernel sums the bias's gradient along the way. Without one, the product adds the bias more cheaply.
    """
    return _split_bias(x, bias)


def _defers(x: Tensor, weight: Tensor, *_: object) -> bool:
    learns = torch.is_grad_enabled() and weight.requires_grad and x.dtype == weight.dtype
    return learns and operators.is_eager() and backends.triton_obstacle(x.device) is None


def _suits_onednn(x: Tensor, weight: Tensor, _: object) -> bool:
    return operators.is_eager() and prefers_onednn(x, weight)


def _suits_winograd(*arguments: Any) -> bool:
    return operators.is_eager() and winograd.suits(*arguments)


def _suits_patches(x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, padding: int) -> bool:
    """In bf16, oneDNN's strided convolution takes over twice a product's time, most of it on the way back."""
    is_tiled = (*weight.shape[2:], padding) == (stride, stride, 0) and min(x.shape[1:3]) >= stride
    return x.is_cpu and x.dtype == weight.dtype == torch.bfloat16 and is_tiled and operators.is_eager()


def _as_patches(x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, _: int) -> Tensor:
    """Windows that do not overlap are the rows of one matrix."""
    rows, columns = (side // stride for side in x.shape[1:3])
    patches = x[:, : rows * stride, : columns * stride].unflatten(2, (columns, stride)).unflatten(1, (rows, stride))
    return _linear(patches.transpose(2, 3).flatten(3), weight.movedim(1, -1).flatten(1), bias)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.parameters = weight, bias
        return times_transposed(x, weight.flatten(1), None if bias is None else bias.to(weight.dtype))

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        wants_x, wants_weight, has_bias = ctx.needs_input_grad

        def compute() -> deferral.Gradients:
            d_weight = summed_over_rows(d_out, x).view(weight.shape) if wants_weight else None
            return d_weight, d_out.reshape(-1, len(weight)).sum(0) if has_bias else None

        d_x = times_transposed(d_out, weight.flatten(1).T) if wants_x else None
        return d_x, *deferral.gradients_of(ctx.parameters, compute, x, d_out)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, padding: int) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.parameters, ctx.geometry = (weight, bias), ([stride] * 2, [padding] * 2, [1, 1], False, [0, 0], 1)
        return reference.convolution(x, weight, bias, stride, padding)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        planes = d_out.permute(0, 3, 1, 2), x.permute(0, 3, 1, 2)
        gradients = partial(torch.ops.aten.convolution_backward, *planes, weight, weight.shape[:1], *ctx.geometry)
        wants_x, _, has_bias = ctx.needs_input_grad[:3]
        d_x = gradients([True, False, False])[0].permute(0, 2, 3, 1) if wants_x else None
        d_parameters = deferral.gradients_of(ctx.parameters, lambda: gradients([False, True, has_bias])[1:], x, d_out)
        return operators.wanted(ctx, d_x, *d_parameters, None, None)


_linear = Op(
    reference.linear,
    Backend(_Linear.apply, suits=_defers),
    Backend(packed.linear, suits=packed.suits_linear),
    Backend(partial(operators.apply, _Linear), suits=_suits_onednn),
)
_linear_gelu = Op(
    reference.linear_gelu,
    Backend(partial(packed.linear, gelu=True), suits=packed.suits_linear),
    Backend(lambda *arguments: torch.nn.functional.gelu(_linear(*arguments))),
)
_convolution = Op(
    reference.convolution,
    Backend(_Convolution.apply, suits=_defers),
    Backend(winograd.convolution, suits=_suits_winograd),
    Backend(_as_patches, suits=_suits_patches),
    Backend(packed.convolution, suits=packed.suits_convolution),
)
_split_bias = Op(
    reference.split_bias, Backend(lambda x, bias: (None, bias), suits=lambda x, _: backends.runs("layer norm", x))
)

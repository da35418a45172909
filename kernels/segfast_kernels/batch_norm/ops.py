"""BatchNorm, ReLU and channel dropout. Maps are (batch, height, width, channels)."""

from typing import Any

import torch
from torch import Tensor, nn

from .. import operators
from ..arguments import check_beside, check_maps
from ..dispatch import Backend, Op
from . import reference


def batch_norm_relu(x: Tensor, norm: nn.BatchNorm2d, scale: Tensor | None = None) -> Tensor:
    """relu(norm(x)) · scale. In training, `norm`'s running statistics move as they would if it were called.

    `scale` is dropout's factor, (batch, channels), and gets no gradient.
    """
    check_maps("x", x)
    check_beside(x, x.shape[-1:], norm=norm.weight)
    check_beside(x, (x.shape[0], x.shape[-1]), scale=scale)
    return _batch_norm_relu(x, norm, scale)


def suits_kernel(x: Tensor, norm: nn.BatchNorm2d, *_: object) -> bool:
    return is_usual(norm) and x.numel() > x.shape[-1]  # a variance needs two


def _in_triton(x: Tensor, norm: nn.BatchNorm2d, scale: Tensor | None) -> Tensor:
    x = x.contiguous()
    return normalised(x, _moments(x.detach()) if norm.training else None, norm, scale)


_batch_norm_relu = Op(reference.batch_norm_relu, Backend(_in_triton, ("batch norm",), suits_kernel))


def is_usual(norm: nn.BatchNorm2d) -> bool:
    return type(norm) is nn.BatchNorm2d and norm.affine and norm.track_running_stats and norm.momentum is not None


def normalised(x: Tensor, moments: Tensor | None, norm: nn.BatchNorm2d, scale: Tensor | None = None) -> Tensor:
    """The op, for a dense `x` whose moments are known: Σx and Σx² of each channel in training, and else None."""
    return operators.apply(_BatchNormRelu, x, moments, norm.weight, norm.bias, operators.dense(scale), norm)


def _new_moments(x: Tensor) -> Tensor:
    return x.new_empty(2, x.shape[-1], dtype=torch.float64)


def _new_maps_and_vectors(x: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), x.new_empty(2, x.shape[-1], dtype=torch.float32)


_moments = operators.define("moments(Tensor x) -> Tensor", _new_moments, __package__)
_forward = operators.define(
    "batch_norm_relu(Tensor x, Tensor? moments, Tensor weight, Tensor bias, Tensor? scale, Tensor(a!) running_mean,"
    " Tensor(b!) running_variance, Tensor(c!) batches_tracked, float momentum, float eps)"
    " -> (Tensor out, Tensor statistics)",
    _new_maps_and_vectors,
    __package__,
)
_backward = operators.define(
    "batch_norm_relu_backward(Tensor x, Tensor statistics, Tensor weight, Tensor bias, Tensor? scale, Tensor d_out,"
    " bool from_batch) -> (Tensor d_x, Tensor d_vectors)",
    _new_maps_and_vectors,
    __package__,
)


class _BatchNormRelu(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        moments: Tensor | None,
        weight: Tensor,
        bias: Tensor,
        scale: Tensor | None,
        norm: nn.BatchNorm2d,
    ) -> Tensor:
        running = norm.running_mean, norm.running_var, norm.num_batches_tracked
        out, statistics = _forward(x, moments, weight, bias, scale, *running, norm.momentum, norm.eps)
        ctx.save_for_backward(x, statistics, weight, bias, scale)
        ctx.from_batch = moments is not None
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        d_x, (d_weight, d_bias) = _backward(*ctx.saved_tensors, d_out, ctx.from_batch)
        return d_x, None, d_weight, d_bias, None, None

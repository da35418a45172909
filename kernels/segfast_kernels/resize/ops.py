"""Several maps, each resized to the first one's size, as one. Maps are (batch, height, width, channels).

Resizing is bilinear, with corners not aligned, and keeps the dtype.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import operators
from ..arguments import check_beside, check_maps
from ..dispatch import Backend, Op
from . import banded, reference


def upsampled_sum(maps: Sequence[Tensor]) -> Tensor:
    """Their sum, in one pass."""
    check_stages(maps, concatenate=False)
    return _upsampled_sum(maps)


def of_upsampled_sum(maps: Sequence[Tensor], function: Callable[[Tensor], Tensor]) -> Tensor:
    """`function` of their sum. It must treat each pixel on its own, since it may be given a few rows at a time."""
    check_stages(maps, concatenate=False)
    return _of_upsampled_sum(maps, function)


def upsampled_cat(maps: Sequence[Tensor]) -> Tensor:
    """Their channels side by side, each written straight into its place."""
    check_stages(maps, concatenate=True)
    return _upsampled_cat(maps)


def check_stages(maps: Sequence[Tensor], concatenate: bool) -> None:
    for index, each in enumerate(maps):
        name = f"maps[{index}]"
        check_maps(name, each)
        channels = (each if concatenate else maps[0]).shape[-1]
        check_beside(maps[0], (maps[0].shape[0], *each.shape[1:3], channels), **{name: each})
        if each.dtype != maps[0].dtype:
            raise TypeError(f"{name} is {each.dtype}, but maps[0] is {maps[0].dtype}")


def _in_triton(concatenate: bool) -> Backend:
    return Backend(
        lambda maps: operators.apply(_Upsampled, concatenate, *maps),
        ("resize",),
        lambda maps: all(each.numel() > 0 for each in maps),
    )


_upsampled_sum = Op(reference.upsampled_sum, _in_triton(concatenate=False))
_of_upsampled_sum = Op(
    reference.of_upsampled_sum,
    Backend(banded.of_upsampled_sum, suits=banded.suits),
    Backend(lambda maps, function: function(_upsampled_sum(maps))),
)
_upsampled_cat = Op(reference.upsampled_cat, _in_triton(concatenate=True))


def _new_output(maps: Sequence[Tensor], concatenate: bool) -> Tensor:
    return maps[0].new_empty(*maps[0].shape[:3], sum(each.shape[-1] for each in (maps if concatenate else maps[:1])))


_forward = operators.define("upsampled(Tensor[] maps, bool concatenate) -> Tensor", _new_output, __package__)
_backward = operators.define(
    "upsampled_backward(Tensor d_out, SymInt height, SymInt width) -> Tensor",
    lambda d_out, height, width: d_out.new_empty(d_out.shape[0], height, width, d_out.shape[-1]),
    __package__,
)


class _Upsampled(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, concatenate: bool, *maps: Tensor) -> Tensor:
        ctx.concatenate, ctx.shapes = concatenate, [each.shape for each in maps]
        return _forward([each.contiguous() for each in maps], concatenate)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        parts = d_out.split([shape[-1] for shape in ctx.shapes], -1) if ctx.concatenate else [d_out] * len(ctx.shapes)
        pairs = zip(parts, ctx.shapes, strict=True)
        return None, *(part if part.shape == shape else _backward(part, *shape[1:3]) for part, shape in pairs)

"""A wide 3×3 convolution on a CPU as Winograd's F(4×4, 3×3), with a quarter of the multiplications.

A 6×6 patch and a filter are each taken to 36 points. There the convolution is 36 matrix products over the channels,
and their results are taken back to 4×4 outputs. The transforms amplify rounding, so this is for fp32 only.
Maps are (batch, height, width, channels).
"""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..operators import refuse_second_derivative
from .matmul import times_transposed

POINTS = (0, 0.6875, -0.6875, 1.5, -1.5)  # and infinity. The textbook's 0, ±1 and ±2 give twice the error
LEAST_CHANNELS, LEAST_PIXELS = 128, 2048  # below these, the transforms cost what the products save
BLOCK = 256  # channels at a time, so that the transformed maps stay in cache and in pages already mapped


def suits(x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, padding: int) -> bool:
    is_wide = min(weight.shape[:2]) >= LEAST_CHANNELS and x.shape[:3].numel() >= LEAST_PIXELS
    is_fp32 = x.dtype == weight.dtype == torch.float32
    return x.is_cpu and is_fp32 and is_wide and (*weight.shape[2:], stride, padding) == (3, 3, 1, 1)


def convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *_: object) -> Tensor:
    out = _Convolution.apply(x, weight)
    return out if bias is None else out + bias


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _convolve(x, weight)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, Tensor | None]:
        refuse_second_derivative()
        (x, weight), (wants_x, wants_weight) = ctx.saved_tensors, ctx.needs_input_grad
        d_x = _convolve(d_out, weight.flip(2, 3).transpose(0, 1)) if wants_x else None
        return d_x, _weight_gradient(x, d_out) if wants_weight else None


def _convolve(x: Tensor, weight: Tensor) -> Tensor:
    of_patches, of_filters, to_outputs = _transforms()
    batch, height, width, _ = x.shape
    out = x.new_zeros(batch, -(-height // 4), 4, -(-width // 4), 4, len(weight))
    for maps, weights in zip(x.split(BLOCK, 3), weight.split(BLOCK, 1), strict=True):
        patches = _transformed(of_patches, _patches(maps, halo=1)).unbind(1)
        for part, filters in zip(out.transpose(2, 3).split(BLOCK, 5), weights.split(BLOCK), strict=True):
            at_points = (of_filters @ filters.permute(2, 3, 0, 1).reshape(9, -1)).view(36, *filters.shape[:2])
            products = torch.stack(list(map(times_transposed, patches, at_points)), 1)
            part += _transformed(to_outputs, products).view(part.shape)
    return out.flatten(3, 4).flatten(1, 2)[:, :height, :width].contiguous()


def _weight_gradient(x: Tensor, d_out: Tensor) -> Tensor:
    of_patches, of_filters, to_outputs = _transforms()
    d_products, parts = _transformed(to_outputs.T, _patches(d_out, halo=0)).permute(1, 2, 0).contiguous(), []
    for maps in x.split(BLOCK, 3):
        patches = _transformed(of_patches, _patches(maps, halo=1)).unbind(1)
        d_filters = [times_transposed(d, each.contiguous().T) for d, each in zip(d_products, patches, strict=True)]
        parts.append(_transformed(of_filters.T, torch.stack(d_filters, 1)))
    return torch.cat(parts, 2).unflatten(1, (3, 3)).permute(0, 3, 1, 2)


def _patches(maps: Tensor, halo: int) -> Tensor:
    """(tiles, pixels, channels): the 4×4 tiles, with `halo` pixels around each."""
    _, height, width, channels = maps.shape
    padded, side = pad(maps, (0, 0, halo, halo + -width % 4, halo, halo + -height % 4)), 4 + 2 * halo
    return padded.unfold(1, side, 4).unfold(2, side, 4).permute(0, 1, 2, 4, 5, 3).reshape(-1, side * side, channels)


def _transformed(transform: Tensor, tiles: Tensor) -> Tensor:
    return torch.bmm(transform.expand(len(tiles), -1, -1), tiles)


@functools.cache
def _transforms() -> list[Tensor]:
    """Of patches, of filters and to outputs, along both axes at once. They are Toom-Cook's product, transposed."""

    def evaluation(terms: int) -> Tensor:
        rows = [[point**power for power in range(terms)] for point in POINTS]
        return torch.tensor([*rows, [0] * (terms - 1) + [1]], dtype=torch.float64, device="cpu")

    return [
        torch.kron(*[each.contiguous()] * 2).float()
        for each in (evaluation(6).inverse().T, evaluation(3), evaluation(4).T)
    ]

"""A 3×3 convolution on a CPU as Winograd's F(4×4, 3×3), with a quarter of the multiplications.

A 6×6 patch and a filter are each taken to 36 points. There the convolution is 36 matrix products over the channels,
and their results are taken back to a 4×4 tile. The transforms amplify rounding, so this is for fp32 only.
Maps are (batch, height, width, channels).
"""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from .. import operators
from ..sparse import Stencil
from .constants import are_constant, derived
from .matmul import batched

POINTS = (0, 0.6875, -0.6875, 1.5, -1.5)  # and infinity. The textbook's 0, ±1 and ±2 give twice the error
# Below these, the transforms cost what the products save. Wider vectors speed the products up more than the transforms.
LEAST_CHANNELS, LEAST_VALUES = (64, 2**16 + 1) if torch.backends.cpu.get_cpu_capability() == "AVX2" else (128, 2**18)
LEAST_PIXELS = 256
# Channels and tiles at a time, so that the transformed maps stay in cache and in pages already mapped.
BLOCK, BAND = 256, 256


def suits(x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, padding: int) -> bool:
    is_fp32 = x.dtype == weight.dtype == torch.float32
    if not (x.is_cpu and is_fp32 and (*weight.shape[2:], stride, padding) == (3, 3, 1, 1)):
        return False
    channels, pixels = min(weight.shape[:2]), x.shape[:3].numel()
    is_large = channels >= LEAST_CHANNELS and pixels >= LEAST_PIXELS and channels * pixels >= LEAST_VALUES
    return is_large and min(x.shape[1:3]) >= 4


def convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *_: object) -> Tensor:
    out = operators.apply(_Convolution, x, weight)
    return out if bias is None else out + bias


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _convolve(x, weight)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, Tensor | None]:
        operators.refuse_second_derivative()
        (x, weight), (wants_x, wants_weight) = ctx.saved_tensors, ctx.needs_input_grad
        d_x = _convolve(d_out, weight.flip(2, 3).transpose(0, 1)) if wants_x else None
        return d_x, _weight_gradient(x, d_out) if wants_weight else None


def _convolve(x: Tensor, weight: Tensor) -> Tensor:
    transforms, (batch, height, width, channels) = _transforms(), x.shape
    out = x.new_empty(batch, height + -height % 4, width + -width % 4, len(weight))
    tiles = out.view(-1, 4, out.shape[2] // 4, 4, len(weight)).transpose(1, 2)  # (rows of tiles, columns, 4, 4, ·)
    kept = derived(_at_points, weight) if are_constant(weight) else None
    for inputs in _blocks(channels):
        padded = _padded(x[..., inputs], halo=1)
        for outputs in _blocks(len(weight)):
            filters = _at_points(weight[outputs, inputs]) if kept is None else kept[:, outputs, inputs]
            for rows, patches in _bands(transforms.of_patches, padded, halo=1):
                products = batched(patches, filters.mT)  # (36, tiles, outputs)
                part = tiles[rows, ..., outputs]
                (part.add_ if inputs.start else part.copy_)(transforms.to_tiles.along(products, 0).view(part.shape))
    # Never a view, which autograd would not let a ReLU change in place.
    return out if out.shape[1:3] == (height, width) else out[:, :height, :width].clone()


def _weight_gradient(x: Tensor, d_out: Tensor) -> Tensor:
    transforms = _transforms()
    d_weight = x.new_empty(d_out.shape[3], 9, x.shape[3])
    for outputs in _blocks(d_out.shape[3]):
        d_products = [band for _, band in _bands(transforms.of_tiles, _padded(d_out[..., outputs], halo=0), halo=0)]
        for inputs in _blocks(x.shape[3]):
            bands = zip(d_products, _bands(transforms.of_patches, _padded(x[..., inputs], halo=1), halo=1), strict=True)
            d_filters = functools.reduce(Tensor.add_, (batched(d.mT, patches) for d, (_, patches) in bands))
            d_weight[outputs, :, inputs] = transforms.to_filters.along(d_filters, 0)
    return d_weight.unflatten(1, (3, 3)).permute(0, 3, 1, 2)


def _blocks(channels: int) -> list[slice]:
    return [slice(first, first + BLOCK) for first in range(0, channels, BLOCK)]


def _padded(maps: Tensor, halo: int) -> Tensor:
    """To whole tiles, with `halo` pixels around them."""
    return pad(maps, (0, 0, halo, halo + -maps.shape[2] % 4, halo, halo + -maps.shape[1] % 4)).contiguous()


def _bands(transform: Stencil, padded: Tensor, halo: int) -> Iterator[tuple[slice, Tensor]]:
    """Some rows of tiles, counted through the batch, and their transform: (36, tiles, channels)."""
    pixels = torch.arange(padded.shape[:3].numel(), device=padded.device).view(padded.shape[:3])
    patches = pixels.unfold(1, 4 + 2 * halo, 4).unfold(2, 4 + 2 * halo, 4)
    corners, places = patches[..., 0, 0].flatten(0, 1), patches[0, 0, 0].flatten()
    step = max(1, BAND // corners.shape[1])
    for rows in (slice(first, first + step) for first in range(0, len(corners), step)):
        yield rows, transform(padded.flatten(0, 2), corners[rows].flatten(), places).transpose(0, 1)


def _at_points(weight: Tensor) -> Tensor:
    """(36, outputs, inputs)."""
    return _transforms().of_filters.along(weight.permute(0, 2, 3, 1).flatten(1, 2), 1).transpose(0, 1)


class _Transforms(NamedTuple):
    of_patches: Stencil
    of_filters: Stencil
    to_tiles: Stencil
    to_filters: Stencil  # the last two are transposes, for the weight's gradient
    of_tiles: Stencil


@functools.cache
def _transforms() -> _Transforms:
    """Along both axes at once. They are Toom-Cook's product, transposed."""

    def evaluation(terms: int) -> Tensor:
        rows = [[point**power for power in range(terms)] for point in POINTS]
        return torch.tensor([*rows, [0] * (terms - 1) + [1]], dtype=torch.float64, device="cpu")

    interpolation = evaluation(6).inverse().T.round(decimals=12)  # so that its zeros are exact
    matrices = interpolation, evaluation(3), evaluation(4).T, evaluation(3).T, evaluation(4)
    return _Transforms(*(Stencil(torch.kron(*[each.contiguous()] * 2).float()) for each in matrices))

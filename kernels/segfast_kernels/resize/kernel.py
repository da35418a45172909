"""Bilinear upsampling of channels-last maps.

The backward pass is a gather: each coarse pixel adds up the fine ones that read it. Unlike PyTorch's scatter,
that needs no atomics and no zeroed buffer, and it gives the same bits on every run.
"""

from collections.abc import Sequence

import triton
import triton.language as tl
from torch import Tensor

from ..launching import cdiv, launch, tiles
from .geometry import between, bilinear, item_and_tile, locate, readers, share_of


@triton.jit
def _place(
    height: tl.tensor,
    width: tl.tensor,
    CHANNELS: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> tl.tuple:
    channel_tiles: tl.constexpr = (CHANNELS + BLOCK_CHANNELS - 1) // BLOCK_CHANNELS
    pixel_count = tl.cast(height, tl.int32) * tl.cast(width, tl.int32)
    item, pixels = item_and_tile(tl.program_id(0) // channel_tiles, pixel_count, BLOCK_PIXELS)
    rows, columns, inside = locate(pixels[:, None], height, width)
    channels = tl.program_id(0) % channel_tiles * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)[None, :]
    return item, rows, columns, channels, inside & (channels < CHANNELS)


@triton.jit
def _pixel(item: tl.tensor, rows: tl.tensor, columns: tl.tensor, height: tl.tensor, width: tl.tensor) -> tl.tensor:
    return (item * tl.cast(height, tl.int32) + rows) * tl.cast(width, tl.int32) + columns


@triton.jit
def upsample(
    Maps: tl.tuple,
    heights: tl.tuple,
    widths: tl.tuple,
    Out: tl.tensor,  # the sum of the upsampled maps
    out_stride: tl.int32,  # from pixel to pixel: Out may be a slice of a concatenation
    height: tl.float32,
    width: tl.float32,
    CHANNELS: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> None:
    item, rows, columns, channels, inside = _place(height, width, CHANNELS, BLOCK_PIXELS, BLOCK_CHANNELS)
    total = tl.zeros([BLOCK_PIXELS, BLOCK_CHANNELS], tl.float32)
    for index in tl.static_range(len(Maps)):
        Map = Maps[index] + channels
        if heights[index] == height and widths[index] == width:
            total += tl.load(Map + _pixel(item, rows, columns, height, width) * CHANNELS, inside, other=0.0)
        else:
            top, bottom, down = between(rows, heights[index], height)
            left, right, across = between(columns, widths[index], width)
            cells = (top, left), (bottom, left), (top, right), (bottom, right)
            pixels = [_pixel(item, cell[0], cell[1], heights[index], widths[index]) for cell in cells]
            total += bilinear([tl.load(Map + pixel * CHANNELS, inside, other=0.0) for pixel in pixels], down, across)
    offsets = _pixel(item, rows, columns, height, width) * out_stride + channels
    tl.store(Out + offsets, total.to(Out.dtype.element_ty), inside)


@triton.jit
def gather(
    DOut: tl.tensor,
    DMap: tl.tensor,
    d_out_stride: tl.int32,
    fine_height: tl.float32,
    fine_width: tl.float32,
    height: tl.float32,
    width: tl.float32,
    CHANNELS: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> None:
    item, rows, columns, channels, inside = _place(height, width, CHANNELS, BLOCK_PIXELS, BLOCK_CHANNELS)
    first_row, row_count = readers(rows, height, fine_height)
    first_column, column_count = readers(columns, width, fine_width)
    total = tl.zeros([BLOCK_PIXELS, BLOCK_CHANNELS], tl.float32)
    for down in range(row_count):
        row_share = share_of(rows, first_row + down, height, fine_height)
        line = tl.zeros_like(total)
        for across in tl.range(column_count, loop_unroll_factor=4):
            share = share_of(columns, first_column + across, width, fine_width)
            pixel = _pixel(item, first_row + down, first_column + across, fine_height, fine_width)
            reads = inside & (row_share > 0) & (share > 0)
            line += share * tl.load(DOut + pixel * d_out_stride + channels, reads, other=0.0)
        total += row_share * line
    offsets = _pixel(item, rows, columns, height, width) * CHANNELS + channels
    tl.store(DMap + offsets, total.to(DMap.dtype.element_ty), inside)


def upsampled(maps: Sequence[Tensor], concatenate: bool, out: Tensor) -> None:
    if not concatenate:
        _upsample(maps, out)
        return
    for each, part in zip(maps, out.split([each.shape[-1] for each in maps], -1), strict=True):
        _upsample([each], part)


def upsampled_backward(d_out: Tensor, height: int, width: int, d_map: Tensor) -> None:
    by_pixel = d_out.reshape(-1, d_out.shape[-1])
    by_pixel = by_pixel if by_pixel.stride(1) == 1 else by_pixel.contiguous()
    programs, shape = _shape("resize_backward", d_map)
    launch(gather, programs, by_pixel, d_map, by_pixel.stride(0), *map(float, d_out.shape[1:3]), **shape)


def _upsample(maps: Sequence[Tensor], out: Tensor) -> None:
    heights, widths = (tuple(float(each.shape[axis]) for each in maps) for axis in (1, 2))
    programs, shape = _shape("resize_forward", out)
    launch(upsample, programs, tuple(maps), heights, widths, out, out.stride(2), **shape)


def _shape(kernel: str, written: Tensor) -> tuple[int, dict[str, float]]:
    batch, height, width, channels = written.shape
    tile = tiles(kernel, written.device)
    programs = batch * cdiv(height * width, tile["BLOCK_PIXELS"]) * cdiv(channels, tile["BLOCK_CHANNELS"])
    return programs, {"height": float(height), "width": float(width), "CHANNELS": channels, **tile}

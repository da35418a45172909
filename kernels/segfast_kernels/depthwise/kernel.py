"""Depthwise 3×3 convolutions, at any dilation, on channels-last maps.

A program owns a tile of columns and channels, and walks down a strip of rows that lie `dilation` apart. The 3×3
window slides in registers, so an output costs three loads and not nine, and the next row is already on its way
while this one is computed. The backward kernel walks the same way over the gradient.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..batch_norm.kernel import store_moments
from ..launching import on_device_of, tiles

COUNTS = ("height", "width", "dilation", "strips")
SQRT_HALF = tl.constexpr(0.7071067811865476)
NORMAL_PEAK = tl.constexpr(0.3989422804014327)  # 1 / √(2π)


@triton.jit
def _place(
    height: tl.tensor,
    width: tl.tensor,
    dilation: tl.tensor,
    strips: tl.tensor,
    CHANNELS: tl.constexpr,
    STRIP: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> tl.tuple:
    """This program's index among those with its channels, its item's offset, its rows, columns and channels."""
    channel_tiles: tl.constexpr = (CHANNELS + BLOCK_CHANNELS - 1) // BLOCK_CHANNELS
    column_tiles = tl.cdiv(width, BLOCK_COLUMNS)
    part = tl.program_id(0) // channel_tiles
    item, strip = part // column_tiles // strips, part // column_tiles % strips
    top = strip // dilation * (STRIP * dilation) + strip % dilation
    columns = part % column_tiles * BLOCK_COLUMNS + tl.arange(0, BLOCK_COLUMNS)[:, None]
    channels = tl.program_id(0) % channel_tiles * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)[None, :]
    bottom = tl.minimum(height, top + STRIP * dilation)
    return part, item.to(tl.int64) * height * width * CHANNELS, top, bottom, columns, channels


@triton.jit
def _address(row: tl.tensor, shift: tl.tensor, tile: tl.tuple, CHANNELS: tl.constexpr) -> tl.tuple:
    """Offsets within an item of the tile's part of `row`, moved `shift` columns, and which of them exist."""
    columns, channels, row_limit, width = tile
    inside = (row >= 0) & (row < row_limit) & (columns + shift >= 0) & (columns + shift < width) & (channels < CHANNELS)
    return (tl.cast(row, tl.int64) * width + shift) * CHANNELS + (columns * CHANNELS + channels), inside


@triton.jit
def _load(
    Map: tl.tensor, row: tl.tensor, shift: tl.tensor, bias: tl.tensor, tile: tl.tuple, CHANNELS: tl.constexpr
) -> tl.tensor:
    offsets, inside = _address(row, shift, tile, CHANNELS)
    values = tl.load(Map + offsets, inside, other=0.0).to(tl.float32)
    if bias is not None:
        values = tl.where(inside, values + bias, 0.0)  # the padding has no bias
    return values


@triton.jit
def _taps(
    Map: tl.tensor, row: tl.tensor, dilation: tl.tensor, bias: tl.tensor, tile: tl.tuple, CHANNELS: tl.constexpr
) -> tl.tuple:
    """One row of the window: left, centre and right."""
    return (
        _load(Map, row, -dilation, bias, tile, CHANNELS),
        _load(Map, row, 0, bias, tile, CHANNELS),
        _load(Map, row, dilation, bias, tile, CHANNELS),
    )


@triton.jit
def _weights(Weight: tl.tensor, channels: tl.tensor, CHANNELS: tl.constexpr) -> tl.tuple:
    Weight += channels * 9
    return [tl.load(Weight + tap, channels < CHANNELS, other=0.0).to(tl.float32) for tap in (0, 1, 2, 3, 4, 5, 6, 7, 8)]


@triton.jit(do_not_specialize=COUNTS)
def convolve(
    X: tl.tensor,
    InputBias: tl.tensor,
    Weight: tl.tensor,
    Bias: tl.tensor,  # with a bias comes GELU,
    DOut: tl.tensor,  # and with this too, the gradient at GELU's input is written in place of its output
    Out: tl.tensor,
    Moments: tl.tensor,  # partial sums of Out and of its square, for a BatchNorm
    height: tl.int32,
    width: tl.int32,
    dilation: tl.int32,
    strips: tl.int32,
    CHANNELS: tl.constexpr,
    STRIP: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> None:
    part, item, top, bottom, columns, channels = _place(
        height, width, dilation, strips, CHANNELS, STRIP, BLOCK_COLUMNS, BLOCK_CHANNELS
    )
    tile = columns, channels, tl.minimum(height, bottom + dilation), width
    weights = _weights(Weight, channels, CHANNELS)
    input_bias, bias = None, 0.0
    if InputBias is not None:
        input_bias = tl.load(InputBias + channels, channels < CHANNELS, other=0.0).to(tl.float32)
    if Bias is not None:
        bias = tl.load(Bias + channels, channels < CHANNELS, other=0.0).to(tl.float32)

    X += item
    above = _taps(X, top - dilation, dilation, input_bias, tile, CHANNELS)
    middle = _taps(X, top, dilation, input_bias, tile, CHANNELS)
    below = _taps(X, top + dilation, dilation, input_bias, tile, CHANNELS)
    pivot, first, second = tl.zeros_like(above[0]), tl.zeros_like(above[0]), tl.zeros_like(above[0])
    for row in range(top, bottom, dilation):
        offsets, inside = _address(row, 0, tile, CHANNELS)
        ahead = _taps(X, row + 2 * dilation, dilation, input_bias, tile, CHANNELS)
        window = above + middle + below
        out = window[0] * weights[0] + bias
        for tap in tl.static_range(1, 9):
            out += window[tap] * weights[tap]
        if Bias is not None:
            gate = 0.5 + 0.5 * tl.erf(out * SQRT_HALF)
            if DOut is None:
                out *= gate
            else:
                slope = gate + out * NORMAL_PEAK * tl.exp(-0.5 * out * out)
                out = slope * tl.load(DOut + item + offsets, inside, other=0.0).to(tl.float32)
        rounded = out.to(Out.dtype.element_ty)
        tl.store(Out + item + offsets, rounded, inside)
        if Moments is not None:
            value = tl.where(inside, rounded.to(tl.float32), 0.0)
            pivot = tl.where(row == top, value, pivot)
            first += value - pivot
            second += (value - pivot) * (value - pivot)
        above, middle, below = middle, below, ahead

    if Moments is not None:
        store_moments(Moments, part, channels, tl.cdiv(bottom - top, dilation), pivot, first, second, CHANNELS)


@triton.jit(do_not_specialize=COUNTS)
def convolve_backward(
    X: tl.tensor,
    InputBias: tl.tensor,
    Weight: tl.tensor,
    DConvolved: tl.tensor,
    DX: tl.tensor,
    Partials: tl.tensor,  # (parts, 11 · CHANNELS): toward the weight's, the bias's and the input bias's gradients
    height: tl.int32,
    width: tl.int32,
    dilation: tl.int32,
    strips: tl.int32,
    CHANNELS: tl.constexpr,
    STRIP: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> None:
    part, item, top, bottom, columns, channels = _place(
        height, width, dilation, strips, CHANNELS, STRIP, BLOCK_COLUMNS, BLOCK_CHANNELS
    )
    tile = columns, channels, tl.minimum(height, bottom + dilation), width
    weights = _weights(Weight, channels, CHANNELS)
    input_bias = None
    if InputBias is not None:
        input_bias = tl.load(InputBias + channels, channels < CHANNELS, other=0.0).to(tl.float32)

    DConvolved += item
    above = _taps(DConvolved, top - dilation, dilation, None, tile, CHANNELS)
    middle = _taps(DConvolved, top, dilation, None, tile, CHANNELS)
    below = _taps(DConvolved, top + dilation, dilation, None, tile, CHANNELS)
    zeros = tl.zeros_like(above[0])
    d_weights, d_bias, d_input_bias = [zeros for _ in weights], zeros, zeros
    for row in range(top, bottom, dilation):
        offsets, inside = _address(row, 0, tile, CHANNELS)
        x = _load(X + item, row, 0, input_bias, tile, CHANNELS)
        ahead = _taps(DConvolved, row + 2 * dilation, dilation, None, tile, CHANNELS)
        window = above + middle + below
        # A pixel reached the output at one side of the window through the weight at the opposite side.
        d_x = zeros
        for tap in tl.static_range(9):
            d_x += window[8 - tap] * weights[tap]
        tl.store(DX + item + offsets, d_x.to(DX.dtype.element_ty), inside)
        d_weights = [d_weights[tap] + window[8 - tap] * x for tap in (0, 1, 2, 3, 4, 5, 6, 7, 8)]
        d_bias += middle[1]
        d_input_bias += tl.where(inside, d_x, 0.0)
        above, middle, below = middle, below, ahead

    Partials += part.to(tl.int64) * 11 * CHANNELS
    for tap in tl.static_range(9):
        tl.store(Partials + channels * 9 + tap, tl.sum(d_weights[tap], 0, keep_dims=True), channels < CHANNELS)
    tl.store(Partials + 9 * CHANNELS + channels, tl.sum(d_bias, 0, keep_dims=True), channels < CHANNELS)
    tl.store(Partials + 10 * CHANNELS + channels, tl.sum(d_input_bias, 0, keep_dims=True), channels < CHANNELS)


def depthwise(
    x: Tensor,
    input_bias: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    dilation: int,
    measure: bool,
    out: Tensor,
    moments: Tensor,
) -> None:
    parts, grid, shape = _shape("depthwise_forward", x, dilation)
    partials = moments.new_empty(parts, *moments.shape) if measure else None
    with on_device_of(x):
        convolve[grid](x, input_bias, weight, bias, None, out, partials, **shape)
    if partials is not None:
        torch.sum(partials, 0, out=moments)


def depthwise_backward(
    x: Tensor,
    input_bias: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    d_out: Tensor,
    dilation: int,
    d_x: Tensor,
    d_parameters: Tensor,
) -> None:
    with on_device_of(x):
        d_convolved = d_out
        if bias is not None:  # GELU's input is computed again, which spares a map of memory in every block
            _, grid, shape = _shape("depthwise_forward", x, dilation)
            d_convolved = x.new_empty(x.shape)
            convolve[grid](x, input_bias, weight, bias, d_out, d_convolved, None, **shape)
        parts, grid, shape = _shape("depthwise_backward", x, dilation)
        partials = d_parameters.new_empty(parts, len(d_parameters))
        convolve_backward[grid](x, input_bias, weight, d_convolved, d_x, partials, **shape)
    torch.sum(partials, 0, out=d_parameters)


def _shape(kernel: str, x: Tensor, dilation: int) -> tuple[int, tuple[int], dict[str, int]]:
    """The number of programs to a tile of channels, the grid, and the kernels' arguments that describe them."""
    batch, height, width, channels = x.shape
    tile = tiles(kernel, x.device)
    bands, rest = divmod(height, tile["STRIP"] * dilation)  # a band of rows holds `dilation` interleaved strips
    strips = bands * dilation + min(rest, dilation)
    parts = batch * strips * triton.cdiv(width, tile["BLOCK_COLUMNS"])
    grid = (parts * triton.cdiv(channels, tile["BLOCK_CHANNELS"]),)
    return (
        parts,
        grid,
        {"height": height, "width": width, "dilation": dilation, "strips": strips, "CHANNELS": channels} | tile,
    )

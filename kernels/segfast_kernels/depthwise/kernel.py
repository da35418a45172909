"""Depthwise 3×3 convolutions, at any dilation, on channels-last maps.

A program owns a tile of columns and channels, and walks down the rows. Each row that it reads adds to the three outputs
that it touches, so an output costs three loads and not nine. Those loads start AHEAD rows before they are needed.

The walk takes steps of `dilation` around a ring: the map's rows, and then at least `dilation` rows of padding. The
ring's length shares no factor with the step, so one walk visits every row, each between its own two neighbours.
"""

import math

import triton
import triton.language as tl
from torch import Tensor

from ..batch_norm.kernel import store_moments
from ..launching import cdiv, launch
from .gelu import gelu, gelu_slope
from .tiling import tiling

COUNTS = ("height", "width", "dilation", "ring", "strips", "strip_length")


@triton.jit
def _place(
    height: tl.tensor,
    width: tl.tensor,
    ring: tl.tensor,
    strips: tl.tensor,
    strip_length: tl.tensor,
    CHANNELS: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> tl.tuple:
    """This program's index among those with its channels, its item's offset, its steps, columns and channels."""
    channel_tiles: tl.constexpr = (CHANNELS + BLOCK_CHANNELS - 1) // BLOCK_CHANNELS
    column_tiles = tl.cdiv(width, BLOCK_COLUMNS)
    part = tl.program_id(0) // channel_tiles
    item, first = part // column_tiles // strips, part // column_tiles % strips * strip_length
    steps = tl.minimum(strip_length, ring - 1 - first)  # the walk's last row is always padding
    columns = part % column_tiles * BLOCK_COLUMNS + tl.arange(0, BLOCK_COLUMNS)[:, None]
    channels = tl.program_id(0) % channel_tiles * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)[None, :]
    return part, item.to(tl.int64) * height * width * CHANNELS, first, steps, columns, channels


@triton.jit
def _next(row: tl.tensor, dilation: tl.tensor, ring: tl.tensor) -> tl.tensor:
    return tl.where(row + dilation < ring, row + dilation, row + dilation - ring)


@triton.jit
def _sides(
    columns: tl.tensor, channels: tl.tensor, width: tl.tensor, dilation: tl.tensor, CHANNELS: tl.constexpr
) -> tl.tuple:
    """Where a tile's left, centre and right taps exist."""
    inside = (columns < width) & (channels < CHANNELS)
    return inside & (columns >= dilation), inside, inside & (columns + dilation < width)


@triton.jit
def _taps(Row: tl.tensor, exists: tl.tensor, sides: tl.tuple, reach: tl.tensor, padding: tl.tensor) -> tl.tuple:
    return [tl.load(Row + (side - 1) * reach, sides[side] & exists, other=padding) for side in (0, 1, 2)]


@triton.jit
def _vector(Vector: tl.tensor, channels: tl.tensor, CHANNELS: tl.constexpr, STRIDE: tl.constexpr = 1) -> tl.tensor:
    vector = tl.zeros(channels.shape, tl.float32)
    if Vector is not None:
        vector = tl.load(Vector + channels * STRIDE, channels < CHANNELS, other=0.0).to(tl.float32)
    return vector


@triton.jit
def _advance(queue: tl.tuple, last: tl.tuple) -> tl.tuple:
    return queue[1:] + (last,)  # noqa: RUF005  (Triton 3.6 cannot unpack)


@triton.jit
def _slide(due: tl.tensor, coming: tl.tensor, fresh: tl.tensor, taps: tl.tuple, weights: tl.tuple) -> tl.tuple:
    """Add a row to the outputs above it, at it and below it. The first is then complete."""
    for side in tl.static_range(3):
        tap = taps[side].to(tl.float32)
        due += tap * weights[6 + side]
        coming += tap * weights[3 + side]
        fresh += tap * weights[side]
    return due, coming, fresh


@triton.jit
def _central_output(
    X: tl.tensor,
    channels_exist: tl.tensor,
    weights: tl.tuple,
    height: tl.tensor,
    width: tl.tensor,
    dilation: tl.tensor,
    CHANNELS: tl.constexpr,
) -> tl.tensor:
    out = tl.zeros_like(weights[0])
    for tap in tl.static_range(9):
        row, column = height // 2 + dilation * (tap // 3 - 1), width // 2 + dilation * (tap % 3 - 1)
        exists = channels_exist & ((row >= 0) & (row < height) & (column >= 0) & (column < width))
        out += weights[tap] * tl.load(X + (row * width + column) * CHANNELS, exists, other=0.0).to(tl.float32)
    return out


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
    ring: tl.int32,
    strips: tl.int32,
    strip_length: tl.int32,
    CHANNELS: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
    AHEAD: tl.constexpr,
) -> None:
    part, item, first, steps, columns, channels = _place(
        height, width, ring, strips, strip_length, CHANNELS, BLOCK_COLUMNS, BLOCK_CHANNELS
    )
    sides, reach = _sides(columns, channels, width, dilation, CHANNELS), dilation * CHANNELS
    tile, pitch = item + (columns * CHANNELS + channels), width * CHANNELS
    weights = [_vector(Weight + tap, channels, CHANNELS, 9) for tap in (0, 1, 2, 3, 4, 5, 6, 7, 8)]
    gain = weights[0]
    for tap in tl.static_range(1, 9):
        gain += weights[tap]
    # The input's bias passes through the weights once, and padding is read as minus that bias.
    input_bias = _vector(InputBias, channels, CHANNELS).to(X.dtype.element_ty).to(tl.float32)
    bias, padding = _vector(Bias, channels, CHANNELS) + gain * input_bias, (-input_bias).to(X.dtype.element_ty)

    row = first * dilation % ring
    read_row = (row + ring - dilation) % ring
    loaded: tl.tuple = ()
    d_loaded: tl.tuple = ()
    for _ in tl.static_range(2 + AHEAD):
        loaded += (_taps(X + tile + read_row * pitch, read_row < height, sides, reach, padding),)
        read_row = _next(read_row, dilation, ring)
    d_row = row
    if DOut is not None:
        for _ in tl.static_range(AHEAD):
            d_loaded += (tl.load(DOut + tile + d_row * pitch, sides[1] & (d_row < height), other=0.0),)
            d_row = _next(d_row, dilation, ring)
    _, due, coming = _slide(bias, bias, bias, loaded[0], weights)
    _, due, coming = _slide(due, coming, bias, loaded[1], weights)
    loaded = loaded[2:]
    if Moments is not None:
        pivot = _central_output(X + item + channels, channels < CHANNELS, weights, height, width, dilation, CHANNELS)
    rows, first_moment, second_moment = 0, tl.zeros_like(due), tl.zeros_like(due)

    for start in range(0, steps, AHEAD):
        for turn in tl.static_range(AHEAD):
            step = start + turn
            out, due, coming = _slide(due, coming, bias, loaded[0], weights)
            needed = (read_row < height) & (step + AHEAD < steps)
            loaded = _advance(loaded, _taps(X + tile + read_row * pitch, needed, sides, reach, padding))
            if DOut is not None:
                out = gelu_slope(out, X.dtype.element_ty) * d_loaded[0].to(tl.float32)
                needed = (d_row < height) & (step + AHEAD < steps)
                d_loaded = _advance(d_loaded, tl.load(DOut + tile + d_row * pitch, sides[1] & needed, other=0.0))
            elif Bias is not None:
                out = gelu(out, X.dtype.element_ty)
            exists, rounded = (row < height) & (step < steps), out.to(Out.dtype.element_ty)
            tl.store(Out + tile + row * pitch, rounded, sides[1] & exists)
            if Moments is not None:
                centred = tl.where(sides[1] & exists, rounded.to(tl.float32) - pivot, 0.0)
                rows += exists.to(tl.int32)
                first_moment += centred
                second_moment += centred * centred
            row, read_row, d_row = (
                _next(row, dilation, ring),
                _next(read_row, dilation, ring),
                _next(d_row, dilation, ring),
            )

    if Moments is not None:
        count = rows * tl.sum((columns < width).to(tl.int32))
        store_moments(Moments, part, channels, count, pivot, first_moment, second_moment, CHANNELS)


@triton.jit
def _centres(X: tl.tensor, DElsewhere: tl.tensor, offsets: tl.tensor, exist: tl.tensor, padding: tl.tensor) -> tl.tuple:
    x = tl.load(X + offsets, exist, other=padding)
    return x, x if DElsewhere is None else tl.load(DElsewhere + offsets, exist, other=0.0)


@triton.jit(do_not_specialize=COUNTS)
def convolve_backward(
    X: tl.tensor,
    InputBias: tl.tensor,
    Weight: tl.tensor,
    Bias: tl.tensor,  # never read: without one, its gradient is not summed
    DConvolved: tl.tensor,
    DElsewhere: tl.tensor,  # X's gradient from its other readers, which DX includes
    DX: tl.tensor,
    Partials: tl.tensor,  # (parts, 11 · CHANNELS): toward the weight's, the bias's and the input bias's gradients
    height: tl.int32,
    width: tl.int32,
    dilation: tl.int32,
    ring: tl.int32,
    strips: tl.int32,
    strip_length: tl.int32,
    CHANNELS: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
    AHEAD: tl.constexpr,
) -> None:
    """The walk reads the gradient, from the row before the strip to the row after it, and X one row further on."""
    part, item, first, steps, columns, channels = _place(
        height, width, ring, strips, strip_length, CHANNELS, BLOCK_COLUMNS, BLOCK_CHANNELS
    )
    sides, reach = _sides(columns, channels, width, dilation, CHANNELS), dilation * CHANNELS
    tile, pitch = item + (columns * CHANNELS + channels), width * CHANNELS
    # A pixel reached the output at one side of the window through the weight at the opposite side.
    weights = [_vector(Weight + tap, channels, CHANNELS, 9) for tap in (8, 7, 6, 5, 4, 3, 2, 1, 0)]
    input_bias = _vector(InputBias, channels, CHANNELS).to(X.dtype.element_ty).to(tl.float32)
    padding = (-input_bias).to(X.dtype.element_ty)

    read_row = (first + ring - 1) * dilation % ring
    loaded: tl.tuple = ()
    row = (read_row + ring - dilation) % ring
    for early in tl.static_range(AHEAD):
        later = _taps(DConvolved + tile + read_row * pitch, read_row < height, sides, reach, 0.0)
        read_row = _next(read_row, dilation, ring)
        needed = (read_row < height) & (steps > early)
        loaded += ((later, _centres(X, DElsewhere, tile + read_row * pitch, sides[1] & needed, padding)),)
    zeros = tl.zeros([BLOCK_COLUMNS, BLOCK_CHANNELS], tl.float32)
    due, coming, x_above, x_level, d_bias, d_input_bias = zeros, zeros, zeros, zeros, zeros, zeros
    d_weights = [zeros for _ in weights]

    for start in range(0, steps + 2, AHEAD):
        for turn in tl.static_range(AHEAD):
            step = start + turn
            taps = [tap.to(tl.float32) for tap in loaded[0][0]]
            x_below, fresh = [centre.to(tl.float32) for centre in loaded[0][1]]
            if InputBias is not None:
                x_below += input_bias
            needed = (read_row < height) & (step + AHEAD < steps + 2)
            later = _taps(DConvolved + tile + read_row * pitch, needed, sides, reach, 0.0)
            read_row = _next(read_row, dilation, ring)
            needed = (read_row < height) & (step + AHEAD < steps)
            centres = _centres(X, DElsewhere, tile + read_row * pitch, sides[1] & needed, padding)
            loaded = _advance(loaded, (later, centres))

            d_x, due, coming = _slide(due, coming, zeros if DElsewhere is None else fresh, taps, weights)
            exists = sides[1] & ((row < height) & (step >= 2) & (step < steps + 2))
            tl.store(DX + tile + row * pitch, d_x.to(DX.dtype.element_ty), exists)
            window = x_above, x_level, x_below
            d_weights = [d_weights[tap] + window[tap // 3] * taps[2 - tap % 3] for tap in (0, 1, 2, 3, 4, 5, 6, 7, 8)]
            if Bias is not None:
                d_bias += taps[1] * ((step >= 1) & (step <= steps)).to(tl.float32)
            if InputBias is not None:
                d_input_bias += d_x * exists.to(tl.float32)
            x_above, x_level, row = x_level, x_below, _next(row, dilation, ring)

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
    _launch(
        convolve, "depthwise_forward", dilation, x, input_bias, weight, bias, None, out, moments if measure else None
    )


def depthwise_backward(
    x: Tensor,
    input_bias: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    d_out: Tensor,
    d_elsewhere: Tensor | None,
    dilation: int,
    d_x: Tensor,
    partials: Tensor,
) -> None:
    d_convolved = d_out
    if bias is not None:  # GELU's input is computed again, which spares a map of memory in every block
        d_convolved = x.new_empty(x.shape)
        _launch(convolve, "depthwise_slope", dilation, x, input_bias, weight, bias, d_out, d_convolved, None)
    tensors = input_bias, weight, bias, d_convolved, d_elsewhere, d_x, partials
    _launch(convolve_backward, "depthwise_backward", dilation, x, *tensors)


def _launch(kernel: triton.JITFunction, tile: str, dilation: int, x: Tensor, *tensors: Tensor | None) -> None:
    _, height, width, channels = x.shape
    strips, parts, constants = tiling(tile, x)
    ring = height + dilation
    while math.gcd(ring, dilation) > 1:
        ring += 1
    counts = height, width, dilation, ring, strips, cdiv(ring - 1, strips)
    programs = parts * cdiv(channels, constants["BLOCK_CHANNELS"])
    launch(kernel, programs, x, *tensors, *counts, CHANNELS=channels, **constants)

"""BatchNorm, ReLU and channel dropout on channels-last maps.

A program owns some channels of a chunk of one item's pixels. Sums over the batch go through one partial sum a
program, added in a fixed order, so every run gives the same bits.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..launching import cdiv, launch, tiles

COUNTS = ("pixel_count", "batch")


@triton.jit
def store_moments(
    Partials: tl.tensor,
    part: tl.tensor,
    channels: tl.tensor,
    count: tl.tensor,
    pivot: tl.tensor,
    first: tl.tensor,
    second: tl.tensor,
    CHANNELS: tl.constexpr,
) -> None:
    """Write Σx and Σx² in float64. The rows of `first` and `second` sum `count` of x − pivot and of its square.

    The pivot is a typical value, so a mean far larger than the deviation costs the variance no digits.
    """
    first, second = [tl.sum(each.to(tl.float64), 0, keep_dims=True) for each in (first, second)]
    pivot = pivot.to(tl.float64)
    sums = Partials + part.to(tl.int64) * 2 * CHANNELS + channels
    tl.store(sums, first + count * pivot, channels < CHANNELS)
    tl.store(sums + CHANNELS, second + pivot * (2 * first + count * pivot), channels < CHANNELS)


@triton.jit
def _place(
    pixel_count: tl.tensor, CHANNELS: tl.constexpr, CHUNK: tl.constexpr, BLOCK_CHANNELS: tl.constexpr
) -> tl.tuple:
    """This program's chunk, the item that it is of, its first pixel in the batch, its length, and its channels."""
    channel_tiles: tl.constexpr = (CHANNELS + BLOCK_CHANNELS - 1) // BLOCK_CHANNELS
    part, chunks = tl.program_id(0) // channel_tiles, tl.cdiv(pixel_count, CHUNK)
    item, start = part // chunks, part % chunks * CHUNK
    channels = tl.program_id(0) % channel_tiles * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)[None, :]
    return part, item, item.to(tl.int64) * pixel_count + start, tl.minimum(CHUNK, pixel_count - start), channels


@triton.jit
def _vector(Vector: tl.tensor, channels: tl.tensor, CHANNELS: tl.constexpr) -> tl.tensor:
    return tl.load(Vector + channels, channels < CHANNELS, other=0.0).to(tl.float32)


@triton.jit
def _item_scale(Scale: tl.tensor, item: tl.tensor, channels: tl.tensor, CHANNELS: tl.constexpr) -> tl.tensor:
    scale = 1.0
    if Scale is not None:
        scale = _vector(Scale + item.to(tl.int64) * CHANNELS, channels, CHANNELS)
    return scale


@triton.jit(do_not_specialize=["pixel_count"])
def partial_moments(
    X: tl.tensor,
    Partials: tl.tensor,
    pixel_count: tl.int32,
    CHANNELS: tl.constexpr,
    CHUNK: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> None:
    part, _, start, length, channels = _place(pixel_count, CHANNELS, CHUNK, BLOCK_CHANNELS)
    X += start * CHANNELS
    pivot = _vector(X, channels, CHANNELS)
    first = tl.zeros([BLOCK_PIXELS, BLOCK_CHANNELS], tl.float32)
    second = tl.zeros_like(first)
    for offset in range(0, length, BLOCK_PIXELS):
        pixels = offset + tl.arange(0, BLOCK_PIXELS)[:, None]
        inside = (pixels < length) & (channels < CHANNELS)
        x = tl.where(inside, tl.load(X + pixels * CHANNELS + channels, inside, other=0.0).to(tl.float32) - pivot, 0.0)
        first += x
        second += x * x
    store_moments(Partials, part, channels, length, pivot, first, second, CHANNELS)


@triton.jit(do_not_specialize=COUNTS)
def normalise(
    X: tl.tensor,
    Moments: tl.tensor,  # (2, CHANNELS): the batch's Σx and Σx². Without them, the running statistics serve
    Weight: tl.tensor,
    Bias: tl.tensor,
    Scale: tl.tensor,
    RunningMean: tl.tensor,
    RunningVariance: tl.tensor,
    BatchesTracked: tl.tensor,
    Out: tl.tensor,
    Statistics: tl.tensor,  # (2, CHANNELS): the mean, and one over the deviation
    momentum: tl.float32,
    eps: tl.float32,
    batch: tl.int32,
    pixel_count: tl.int32,
    CHANNELS: tl.constexpr,
    CHUNK: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> None:
    part, item, start, length, channels = _place(pixel_count, CHANNELS, CHUNK, BLOCK_CHANNELS)
    records = (part == 0) & (channels < CHANNELS)
    if Moments is None:
        mean, variance = _vector(RunningMean, channels, CHANNELS), _vector(RunningVariance, channels, CHANNELS)
    else:
        count = batch.to(tl.float64) * pixel_count
        share = 1 / count
        exact_mean = tl.load(Moments + channels, channels < CHANNELS, other=0.0) * share
        square = tl.load(Moments + CHANNELS + channels, channels < CHANNELS, other=0.0) * share
        mean, variance = exact_mean.to(tl.float32), tl.abs(square - exact_mean * exact_mean).to(tl.float32)
        if part == 0:
            _move_toward(RunningMean + channels, mean, momentum, records)
            _move_toward(RunningVariance + channels, variance * (count / (count - 1)).to(tl.float32), momentum, records)
        if tl.program_id(0) == 0:
            tl.atomic_add(BatchesTracked, 1, sem="relaxed")
    factor = tl.rsqrt(variance + eps)
    tl.store(Statistics + channels, mean, records)
    tl.store(Statistics + CHANNELS + channels, factor, records)

    gain, bias = factor * _vector(Weight, channels, CHANNELS), _vector(Bias, channels, CHANNELS)
    scale = _item_scale(Scale, item, channels, CHANNELS)
    for offset in range(0, length, BLOCK_PIXELS):
        pixels = offset + tl.arange(0, BLOCK_PIXELS)[:, None]
        offsets, inside = (start + pixels) * CHANNELS + channels, (pixels < length) & (channels < CHANNELS)
        out = (tl.load(X + offsets, inside, other=0.0).to(tl.float32) - mean) * gain + bias
        tl.store(Out + offsets, (tl.where(out < 0, 0.0, out) * scale).to(Out.dtype.element_ty), inside)  # NaN stays


@triton.jit
def _move_toward(average: tl.tensor, value: tl.tensor, momentum: tl.tensor, inside: tl.tensor) -> None:
    old = tl.load(average, inside, other=0.0).to(tl.float32)
    tl.store(average, (old + momentum * (value - old)).to(average.dtype.element_ty), inside)


@triton.jit(do_not_specialize=COUNTS)
def normalise_backward(
    X: tl.tensor,
    Statistics: tl.tensor,
    Weight: tl.tensor,
    Bias: tl.tensor,
    Scale: tl.tensor,
    DOut: tl.tensor,
    DVectors: tl.tensor,  # (2, CHANNELS): the weight's and bias's gradients, if the statistics were the batch's
    Partials: tl.tensor,  # the first pass writes partial sums toward those,
    DX: tl.tensor,  # and the second pass writes this
    d_out_stride: tl.int32,  # from pixel to pixel: a concatenation's gradient is a slice
    batch: tl.int32,
    pixel_count: tl.int32,
    CHANNELS: tl.constexpr,
    CHUNK: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> None:
    part, item, start, length, channels = _place(pixel_count, CHANNELS, CHUNK, BLOCK_CHANNELS)
    mean, factor = _vector(Statistics, channels, CHANNELS), _vector(Statistics + CHANNELS, channels, CHANNELS)
    gain, bias = factor * _vector(Weight, channels, CHANNELS), _vector(Bias, channels, CHANNELS)
    scale = _item_scale(Scale, item, channels, CHANNELS)
    slope, level = 0.0, 0.0  # the part of the gradient that the batch's own statistics take back
    if DVectors is not None:
        count = batch.to(tl.float32) * pixel_count
        slope = _vector(DVectors, channels, CHANNELS) * factor / count
        level = _vector(DVectors + CHANNELS, channels, CHANNELS) / count

    d_weight = tl.zeros([BLOCK_PIXELS, BLOCK_CHANNELS], tl.float32)
    d_bias = tl.zeros_like(d_weight)
    for offset in range(0, length, BLOCK_PIXELS):
        pixels = offset + tl.arange(0, BLOCK_PIXELS)[:, None]
        offsets, inside = (start + pixels) * CHANNELS + channels, (pixels < length) & (channels < CHANNELS)
        centred = tl.load(X + offsets, inside, other=0.0).to(tl.float32) - mean
        d_out = tl.load(DOut + (start + pixels) * d_out_stride + channels, inside, other=0.0).to(tl.float32)
        d_normed = tl.where(centred * gain + bias > 0, d_out * scale, 0.0)
        if DX is None:
            d_weight += d_normed * centred
            d_bias += d_normed
        else:
            tl.store(DX + offsets, ((d_normed - level - centred * slope) * gain).to(DX.dtype.element_ty), inside)
    if DX is None:
        sums = Partials + part.to(tl.int64) * 2 * CHANNELS + channels
        tl.store(sums, tl.sum(d_weight, 0, keep_dims=True) * factor, channels < CHANNELS)
        tl.store(sums + CHANNELS, tl.sum(d_bias, 0, keep_dims=True), channels < CHANNELS)


def moments(x: Tensor, sums: Tensor) -> None:
    parts, programs, shape = _shape(x)
    partials = sums.new_empty(parts, *sums.shape)
    launch(partial_moments, programs, x, partials, **shape)
    torch.sum(partials, 0, out=sums)


def batch_norm_relu(
    x: Tensor,
    sums: Tensor | None,
    weight: Tensor,
    bias: Tensor,
    scale: Tensor | None,
    running_mean: Tensor,
    running_variance: Tensor,
    batches_tracked: Tensor,
    momentum: float,
    eps: float,
    out: Tensor,
    statistics: Tensor,
) -> None:
    _, programs, shape = _shape(x)
    running = running_mean, running_variance, batches_tracked
    launch(normalise, programs, x, sums, weight, bias, scale, *running, out, statistics, momentum, eps, len(x), **shape)


def batch_norm_relu_backward(
    x: Tensor,
    statistics: Tensor,
    weight: Tensor,
    bias: Tensor,
    scale: Tensor | None,
    d_out: Tensor,
    from_batch: bool,
    d_x: Tensor,
    d_vectors: Tensor,
) -> None:
    parts, programs, shape = _shape(x)
    d_out = d_out.reshape(-1, x.shape[-1])
    d_out = d_out if d_out.stride(1) == 1 else d_out.contiguous()
    partials, given = d_vectors.new_empty(parts, *d_vectors.shape), (x, statistics, weight, bias, scale, d_out)
    counts = d_out.stride(0), len(x)
    launch(normalise_backward, programs, *given, None, partials, None, *counts, **shape)
    torch.sum(partials, 0, out=d_vectors)
    launch(normalise_backward, programs, *given, d_vectors if from_batch else None, None, d_x, *counts, **shape)


def _shape(x: Tensor) -> tuple[int, int, dict[str, int]]:
    """The number of chunks and of programs, and the kernels' arguments that describe them."""
    batch, height, width, channels = x.shape
    tile = tiles("batch_norm", x.device)
    parts = batch * cdiv(height * width, tile["CHUNK"])
    return (
        parts,
        parts * cdiv(channels, tile["BLOCK_CHANNELS"]),
        {"pixel_count": height * width, "CHANNELS": channels, **tile},
    )

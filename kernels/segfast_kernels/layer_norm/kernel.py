"""LayerNorm, with the residual update before it.

Rows are narrow (32 to 512 channels), so a program takes many. The backward pass finds each row's mean and
deviation again from the row, which it has to read anyway, and so the forward pass stores neither.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..launching import on_device_of, tiles

COUNTS = ("row_count", "rows_per_item", "scale_stride")


@triton.jit
def _vector(Vector: tl.tensor, WIDTH: tl.constexpr, BLOCK_WIDTH: tl.constexpr) -> tl.tensor:
    columns = tl.arange(0, BLOCK_WIDTH)[None, :]
    return tl.load(Vector + columns, columns < WIDTH, other=0.0).to(tl.float32)


@triton.jit
def _tile(
    tile: tl.tensor, row_count: tl.tensor, WIDTH: tl.constexpr, BLOCK_ROWS: tl.constexpr, BLOCK_WIDTH: tl.constexpr
) -> tl.tuple:
    rows = tile.to(tl.int64) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
    columns = tl.arange(0, BLOCK_WIDTH)[None, :]
    return rows, rows * WIDTH + columns, (rows < row_count) & (columns < WIDTH)


@triton.jit
def _standardise(x: tl.tensor, inside: tl.tensor, eps: tl.tensor, WIDTH: tl.constexpr) -> tl.tuple:
    """Rows of zero mean and unit deviation, and the factor that scaled each."""
    centred = tl.where(inside, x - tl.sum(x, 1, keep_dims=True) / WIDTH, 0.0)
    factor = tl.rsqrt(tl.sum(centred * centred, 1, keep_dims=True) / WIDTH + eps)
    return centred * factor, factor


@triton.jit(do_not_specialize=COUNTS)
def norm_forward(
    X: tl.tensor,
    Update: tl.tensor,
    AddedBias: tl.tensor,  # of Update, or without one, of X
    Scale: tl.tensor,
    Weight: tl.tensor,
    Bias: tl.tensor,
    Total: tl.tensor,
    Out: tl.tensor,
    row_count: tl.int32,
    rows_per_item: tl.int32,
    scale_stride: tl.int32,
    eps: tl.float32,
    WIDTH: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr,
) -> None:
    rows, offsets, inside = _tile(tl.program_id(0), row_count, WIDTH, BLOCK_ROWS, BLOCK_WIDTH)
    x = tl.load(X + offsets, inside, other=0.0).to(tl.float32)
    added = 0.0
    if AddedBias is not None:
        added = _vector(AddedBias, WIDTH, BLOCK_WIDTH)
    if Update is not None:
        added += tl.load(Update + offsets, inside, other=0.0).to(tl.float32)
        if Scale is not None:
            added *= tl.load(Scale + rows // rows_per_item * scale_stride, rows < row_count, other=0.0)
        total = (x + added).to(Total.dtype.element_ty)
        tl.store(Total + offsets, total, inside)
        x = total.to(tl.float32)
    else:
        x += added
    standard, _ = _standardise(x, inside, eps, WIDTH)
    out = standard * _vector(Weight, WIDTH, BLOCK_WIDTH) + _vector(Bias, WIDTH, BLOCK_WIDTH)
    tl.store(Out + offsets, out.to(Out.dtype.element_ty), inside)


@triton.jit(do_not_specialize=COUNTS)
def norm_backward(
    X: tl.tensor,  # what was normalised, but for InputBias
    InputBias: tl.tensor,
    Scale: tl.tensor,
    Weight: tl.tensor,
    DTotal: tl.tensor,
    DOut: tl.tensor,
    DX: tl.tensor,
    DUpdate: tl.tensor,
    Partials: tl.tensor,  # (programs, 3, WIDTH): toward the weight's, the bias's and the added bias's gradients
    row_count: tl.int32,
    rows_per_item: tl.int32,
    scale_stride: tl.int32,
    eps: tl.float32,
    WIDTH: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr,
) -> None:
    weight = _vector(Weight, WIDTH, BLOCK_WIDTH)
    d_weight = tl.zeros([BLOCK_ROWS, BLOCK_WIDTH], tl.float32)
    d_bias, d_added_bias = tl.zeros_like(d_weight), tl.zeros_like(d_weight)
    for tile in range(tl.program_id(0), tl.cdiv(row_count, BLOCK_ROWS), tl.num_programs(0)):
        rows, offsets, inside = _tile(tl.cast(tile, tl.int64), row_count, WIDTH, BLOCK_ROWS, BLOCK_WIDTH)
        x = tl.load(X + offsets, inside, other=0.0).to(tl.float32)
        d_out = tl.load(DOut + offsets, inside, other=0.0).to(tl.float32)
        d_x = tl.zeros_like(x)
        if DTotal is not None:
            d_x = tl.load(DTotal + offsets, inside, other=0.0).to(tl.float32)
        if InputBias is not None:
            x += _vector(InputBias, WIDTH, BLOCK_WIDTH)

        standard, factor = _standardise(x, inside, eps, WIDTH)
        d_standard = d_out * weight
        along = standard * tl.sum(d_standard * standard, 1, keep_dims=True) + tl.sum(d_standard, 1, keep_dims=True)
        d_x += tl.where(inside, (d_standard - along / WIDTH) * factor, 0.0)
        tl.store(DX + offsets, d_x.to(DX.dtype.element_ty), inside)

        d_added = d_x
        if Scale is not None:
            d_added *= tl.load(Scale + rows // rows_per_item * scale_stride, rows < row_count, other=0.0)
        if DUpdate is not None:
            tl.store(DUpdate + offsets, d_added.to(DUpdate.dtype.element_ty), inside)
        d_weight += d_out * standard
        d_bias += d_out
        d_added_bias += d_added

    columns = tl.arange(0, BLOCK_WIDTH)
    sums = d_weight, d_bias, d_added_bias
    for index in tl.static_range(3):
        tl.store(Partials + (tl.program_id(0) * 3 + index) * WIDTH + columns, tl.sum(sums[index], 0), columns < WIDTH)


def layer_norm(
    x: Tensor,
    update: Tensor | None,
    added_bias: Tensor | None,
    scale: Tensor | None,
    weight: Tensor,
    bias: Tensor,
    eps: float,
    dtype: torch.dtype,
    total: Tensor,
    out: Tensor,
) -> None:
    row_tiles, shape = _shape(x, scale, tiles("layer_norm_forward", x.device))
    with on_device_of(x):
        norm_forward[(row_tiles,)](
            x, update, added_bias, scale, weight, bias, None if update is None else total, out, eps=eps, **shape
        )


def layer_norm_backward(
    x: Tensor,
    input_bias: Tensor | None,
    scale: Tensor | None,
    weight: Tensor,
    d_total: Tensor | None,
    d_out: Tensor,
    eps: float,
    update_dtype: torch.dtype | None,
    d_x: Tensor,
    d_update: Tensor,
    d_vectors: Tensor,
) -> None:
    tile = tiles("layer_norm_backward", x.device)
    row_tiles, shape = _shape(x, scale, tile)
    partials = d_vectors.new_empty(min(row_tiles, tile["programs"]), *d_vectors.shape)
    gradients = d_total, d_out, d_x, d_update if update_dtype else None
    with on_device_of(x):
        norm_backward[(len(partials),)](x, input_bias, scale, weight, *gradients, partials, eps=eps, **shape)
    torch.sum(partials, 0, out=d_vectors)


def _shape(x: Tensor, scale: Tensor | None, tile: dict[str, int]) -> tuple[int, dict[str, int]]:
    """The number of tiles, and the kernels' arguments that describe them."""
    width = x.shape[-1]
    row_count, block_width = x.numel() // width, triton.next_power_of_2(width)
    block_rows = max(1, tile["elements"] // block_width)
    return triton.cdiv(row_count, block_rows), {
        "row_count": row_count,
        "rows_per_item": row_count // len(x),
        "scale_stride": 0 if scale is None else scale.stride(0),
        "WIDTH": width,
        "BLOCK_ROWS": block_rows,
        "BLOCK_WIDTH": block_width,
        "num_warps": tile["num_warps"],
    }

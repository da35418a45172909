"""LayerNorm, with the residual update before it.

Rows are narrow (32 to 1,024 channels), so a program takes many. Triton's tiles are powers of two and rows are not, so
a row is a tuple of pieces: 320 channels are five of 64, and no lane idles. The backward pass finds each row's mean and
deviation again from the row, which it has to read anyway, and so the forward pass stores neither.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..launching import launch
from .tiling import tiling

COUNTS = ("row_count", "rows_per_item", "scale_stride")


@triton.jit
def _piece(
    rows: tl.tensor, row_count: tl.tensor, index: tl.constexpr, WIDTH: tl.constexpr, PIECE: tl.constexpr
) -> tl.tuple:
    """Offsets of one piece of these rows, and which of them exist."""
    columns = index * PIECE + tl.arange(0, PIECE)[None, :]
    return rows * WIDTH + columns, (rows < row_count) & (columns < WIDTH)


@triton.jit
def _load(Map: tl.tensor, rows: tl.tensor, row_count: tl.tensor, WIDTH: tl.constexpr, PIECE: tl.constexpr) -> tl.tuple:
    pieces: tl.tuple = ()
    for index in tl.static_range((WIDTH + PIECE - 1) // PIECE):
        offsets, inside = _piece(rows, row_count, index, WIDTH, PIECE)
        pieces += (tl.load(Map + offsets, inside, other=0.0).to(tl.float32),)
    return pieces


@triton.jit
def _vector(Vector: tl.tensor, WIDTH: tl.constexpr, PIECE: tl.constexpr) -> tl.tuple:
    return _load(Vector, 0, 1, WIDTH, PIECE)


@triton.jit
def _store(Map: tl.tensor, rows: tl.tensor, row_count: tl.tensor, pieces: tl.tuple, WIDTH: tl.constexpr) -> None:
    for index in tl.static_range(len(pieces)):
        offsets, inside = _piece(rows, row_count, index, WIDTH, pieces[index].shape[1])
        tl.store(Map + offsets, pieces[index].to(Map.dtype.element_ty), inside)


@triton.jit
def _add(left: tl.tuple, right: tl.tuple) -> tl.tuple:
    pieces: tl.tuple = ()
    for index in tl.static_range(len(left)):
        pieces += (left[index] + right[index],)
    return pieces


@triton.jit
def _multiply(left: tl.tuple, right: tl.tuple) -> tl.tuple:
    pieces: tl.tuple = ()
    for index in tl.static_range(len(left)):
        pieces += (left[index] * right[index],)
    return pieces


@triton.jit
def _mean(pieces: tl.tuple, WIDTH: tl.constexpr) -> tl.tensor:
    total = pieces[0]
    for index in tl.static_range(1, len(pieces)):
        total += pieces[index]
    return tl.sum(total, 1, keep_dims=True) / WIDTH


@triton.jit
def _standardise(x: tl.tuple, eps: tl.tensor, WIDTH: tl.constexpr) -> tl.tuple:
    """Rows of zero mean and unit deviation, still 0 past their end, and the factor that scaled each."""
    mean = _mean(x, WIDTH)
    centred: tl.tuple = ()
    for index in tl.static_range(len(x)):
        centred += (tl.where(_piece(0, 1, index, WIDTH, x[0].shape[1])[1], x[index] - mean, 0.0),)
    factor = tl.rsqrt(_mean(_multiply(centred, centred), WIDTH) + eps)
    return [piece * factor for piece in centred], factor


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
    eps: tl.float32,
    row_count: tl.int64,
    rows_per_item: tl.int64,
    scale_stride: tl.int32,
    WIDTH: tl.constexpr,
    PIECE: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
) -> None:
    rows = tl.program_id(0).to(tl.int64) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
    x = _load(X, rows, row_count, WIDTH, PIECE)
    weight, bias = _vector(Weight, WIDTH, PIECE), _vector(Bias, WIDTH, PIECE)
    if Update is not None:
        update = _load(Update, rows, row_count, WIDTH, PIECE)
        if AddedBias is not None:
            update = _add(update, _vector(AddedBias, WIDTH, PIECE))
        if Scale is not None:
            scale = tl.load(Scale + rows // rows_per_item * scale_stride, rows < row_count, other=0.0)
            update = [piece * scale for piece in update]
        x = [piece.to(Total.dtype.element_ty).to(tl.float32) for piece in _add(x, update)]
        _store(Total, rows, row_count, x, WIDTH)
    elif AddedBias is not None:
        x = _add(x, _vector(AddedBias, WIDTH, PIECE))
    standard, _ = _standardise(x, eps, WIDTH)
    _store(Out, rows, row_count, _add(_multiply(standard, weight), bias), WIDTH)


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
    eps: tl.float32,
    row_count: tl.int64,
    rows_per_item: tl.int64,
    scale_stride: tl.int32,
    WIDTH: tl.constexpr,
    PIECE: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
) -> None:
    weight = _vector(Weight, WIDTH, PIECE)
    d_weight = [tl.zeros([BLOCK_ROWS, PIECE], tl.float32) for _ in weight]
    d_bias, d_added_bias = d_weight, d_weight
    for tile in range(tl.program_id(0), tl.cdiv(row_count, BLOCK_ROWS), tl.num_programs(0)):
        rows = tl.cast(tile, tl.int64) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
        x, d_out = _load(X, rows, row_count, WIDTH, PIECE), _load(DOut, rows, row_count, WIDTH, PIECE)
        if DTotal is not None:
            d_total = _load(DTotal, rows, row_count, WIDTH, PIECE)
        if Scale is not None:
            scale = tl.load(Scale + rows // rows_per_item * scale_stride, rows < row_count, other=0.0)
        if InputBias is not None:
            x = _add(x, _vector(InputBias, WIDTH, PIECE))

        standard, factor = _standardise(x, eps, WIDTH)
        d_standard = _multiply(d_out, weight)
        slope, level = _mean(_multiply(d_standard, standard), WIDTH), _mean(d_standard, WIDTH)
        factor = tl.where(rows < row_count, factor, 0.0)
        d_x = [piece * factor for piece in _add(d_standard, [-level - piece * slope for piece in standard])]
        if DTotal is not None:
            d_x = _add(d_x, d_total)
        _store(DX, rows, row_count, d_x, WIDTH)

        d_added = d_x
        if Scale is not None:
            d_added = [piece * scale for piece in d_x]
        if DUpdate is not None:
            _store(DUpdate, rows, row_count, d_added, WIDTH)
        d_weight = _add(d_weight, _multiply(d_out, standard))
        d_bias, d_added_bias = _add(d_bias, d_out), _add(d_added_bias, d_added)

    sums = d_weight, d_bias, d_added_bias
    for index in tl.static_range(3):
        row = tl.program_id(0) * 3 + index
        _store(Partials, row, row + 1, [tl.sum(piece, 0, keep_dims=True) for piece in sums[index]], WIDTH)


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
    programs, constants = tiling("layer_norm_forward", x)
    outputs = None if update is None else total, out
    launch(
        norm_forward,
        programs,
        x,
        update,
        added_bias,
        scale,
        weight,
        bias,
        *outputs,
        eps,
        *_counts(x, scale),
        **constants,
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
    partials: Tensor,
) -> None:
    programs, constants = tiling("layer_norm_backward", x)
    gradients = d_total, d_out, d_x, d_update if update_dtype else None, partials
    launch(norm_backward, programs, x, input_bias, scale, weight, *gradients, eps, *_counts(x, scale), **constants)


def _counts(x: Tensor, scale: Tensor | None) -> tuple[int, int, int]:
    row_count = x.numel() // x.shape[-1]
    return row_count, row_count // x.shape[0], 0 if scale is None else scale.stride(0)

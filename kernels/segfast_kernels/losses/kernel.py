"""Softmax over upsampled logits, which are computed where they are needed and never stored.

Forward, a lane is one full-size pixel and loops over the classes: the coarse logits are few enough to stay in
cache, and no class count needs its own build. Backward, a lane is one coarse logit and gathers from the pixels
that read it, recomputing their logit for its class from the 3×3 cells around it.
"""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..launching import cdiv, launch, tiles
from ..resize.geometry import between, bilinear, blend, item_and_tile, locate, readers, share_of

COUNTS = ("classes", "item_stride", "class_stride", "row_stride", "column_stride", "ignore_index")


@triton.jit
def _logit(corners: tl.tuple, offset: tl.tensor, down: tl.tensor, across: tl.tensor) -> tl.tensor:
    return bilinear([tl.load(corner + offset) for corner in corners], down, across)


@triton.jit(do_not_specialize=COUNTS)
def pixel_softmax(
    Logits: tl.tensor,
    Labels: tl.tensor,  # with labels the loss is cross-entropy, and without them entropy
    Weight: tl.tensor,
    Best: tl.tensor,
    Confidence: tl.tensor,
    LogSumExp: tl.tensor,
    Entropy: tl.tensor,
    Partials: tl.tensor,  # each program's part of the mean loss
    per_pixel: tl.float32,  # one over the batch's pixels
    ignore_index: tl.int64,
    item_stride: tl.int64,
    class_stride: tl.int64,
    row_stride: tl.int64,
    column_stride: tl.int64,
    classes: tl.int32,
    height: tl.float32,
    width: tl.float32,
    fine_height: tl.float32,
    fine_width: tl.float32,
    BLOCK: tl.constexpr,
) -> None:
    pixel_count = tl.cast(fine_height, tl.int32) * tl.cast(fine_width, tl.int32)
    item, pixels = item_and_tile(tl.program_id(0), pixel_count, BLOCK)
    rows, columns, inside = locate(pixels, fine_height, fine_width)
    pixels += item * pixel_count
    top, bottom, down = between(rows, height, fine_height)  # always cells that exist, so no load needs a mask
    left, right, across = between(columns, width, fine_width)
    cells = (top, left), (bottom, left), (top, right), (bottom, right)
    corners = [Logits + item * item_stride + cell[0] * row_stride + cell[1] * column_stride for cell in cells]

    peak, best = _logit(corners, 0, down, across), tl.zeros([BLOCK], tl.int32)
    for index in range(1, classes):
        logit = _logit(corners, index * class_stride, down, across)
        best, peak = tl.where(logit > peak, index, best), tl.maximum(logit, peak)
    if Best is not None:
        tl.store(Best + pixels, best.to(Best.dtype.element_ty), inside)

    if Confidence is not None or Partials is not None:
        mass, spread = tl.zeros_like(peak), tl.zeros_like(peak)
        for index in range(classes):
            below_peak = _logit(corners, index * class_stride, down, across) - peak
            mass += tl.exp(below_peak)
            spread -= tl.exp(below_peak) * below_peak
        if Confidence is not None:
            tl.store(Confidence + pixels, 1 / mass, inside)
        else:
            tl.store(LogSumExp + pixels, peak + tl.log(mass), inside)
            if Labels is None:
                loss = tl.log(mass) + spread / mass
                tl.store(Entropy + pixels, loss, inside)
            else:
                label = tl.load(Labels + pixels, inside, other=0).to(tl.int64)
                known = (label >= 0) & (label < classes)
                loss = tl.log(mass) + (peak - _logit(corners, tl.where(known, label, 0) * class_stride, down, across))
                loss = tl.where(label == ignore_index, 0.0, tl.where(known, loss, float("nan")))
            if Weight is not None:
                loss *= tl.load(Weight + pixels, inside, other=0).to(tl.float32)
            tl.store(Partials + tl.program_id(0), tl.sum(tl.where(inside, loss, 0.0)) * per_pixel)


@triton.jit
def _blend_around(values: tl.tuple, cell: tl.tensor, low: tl.tensor, share: tl.tensor) -> tl.tensor:
    """The forward kernel's blend, to the bit, for a pixel whose first cell is `low`: `cell` or the one before it."""
    before, own, after = values
    return blend(tl.where(low < cell, before, own), tl.where(low < cell, own, after), share)


@triton.jit(do_not_specialize=COUNTS)
def gather_gradient(
    Logits: tl.tensor,
    Labels: tl.tensor,
    Weight: tl.tensor,
    LogSumExp: tl.tensor,
    Entropy: tl.tensor,
    DLoss: tl.tensor,
    DLogits: tl.tensor,  # (batch, h, w, classes)
    per_pixel: tl.float32,
    ignore_index: tl.int64,
    item_stride: tl.int64,
    class_stride: tl.int64,
    row_stride: tl.int64,
    column_stride: tl.int64,
    classes: tl.int32,
    height: tl.float32,
    width: tl.float32,
    fine_height: tl.float32,
    fine_width: tl.float32,
    BLOCK: tl.constexpr,
) -> None:
    last_row, last_column = tl.cast(height, tl.int32) - 1, tl.cast(width, tl.int32) - 1
    logit_count = (last_row + 1) * (last_column + 1) * classes
    item, lanes = item_and_tile(tl.program_id(0), logit_count, BLOCK)
    rows, columns, inside = locate(lanes // classes, height, width)
    own_class = lanes % classes
    Logits += item * item_stride + own_class * class_stride
    near_rows = [tl.minimum(tl.maximum(rows + step, 0), last_row) * row_stride for step in (-1, 0, 1)]
    near_columns = [tl.minimum(tl.maximum(columns + step, 0), last_column) * column_stride for step in (-1, 0, 1)]
    around = [[tl.load(Logits + near_row + near).to(tl.float32) for near_row in near_rows] for near in near_columns]

    first_row, row_count = readers(rows, height, fine_height)
    first_column, column_count = readers(columns, width, fine_width)
    total = tl.zeros([BLOCK], tl.float32)
    for down in range(row_count):
        fine_row = first_row + down
        top, _bottom, share = between(fine_row, height, fine_height)
        line = [_blend_around(column, rows, top, share) for column in around]
        row_share = share_of(rows, fine_row, height, fine_height)
        row_start = (item * tl.cast(fine_height, tl.int32) + fine_row) * tl.cast(fine_width, tl.int32)
        line_total = tl.zeros_like(total)
        for across in range(column_count):
            fine_column = first_column + across
            left, _right, right_share = between(fine_column, width, fine_width)
            column_share = share_of(columns, fine_column, width, fine_width)
            pixels, reads = row_start + fine_column, inside & (row_share > 0) & (column_share > 0)
            logit = _blend_around(line, columns, left, right_share)
            log_probability = tl.where(reads, logit - tl.load(LogSumExp + pixels, reads, other=0.0), 0.0)
            if Labels is None:
                slope = -tl.exp(log_probability) * (log_probability + tl.load(Entropy + pixels, reads, other=0.0))
            else:
                label = tl.load(Labels + pixels, reads, other=0).to(tl.int64)
                slope = tl.where(label == ignore_index, 0.0, tl.exp(log_probability) - (label == own_class))
            if Weight is not None:
                slope *= tl.load(Weight + pixels, reads, other=0).to(tl.float32)
            line_total += column_share * slope
        total += row_share * line_total
    d_logit = total * (tl.load(DLoss) * per_pixel)
    tl.store(DLogits + item * logit_count + lanes, d_logit.to(DLogits.dtype.element_ty), inside)


def upsampled_best(
    logits: Tensor, size: Sequence[int], with_confidence: bool, best: Tensor, confidence: Tensor
) -> None:
    programs, shape = _shape(logits, size, 0, size[0] * size[1])
    outputs = best, confidence if with_confidence else None
    launch(pixel_softmax, programs, logits, None, None, *outputs, None, None, None, **shape)


def upsampled_loss(
    logits: Tensor,
    labels: Tensor | None,
    weight: Tensor | None,
    size: Sequence[int],
    ignore_index: int,
    loss: Tensor,
    per_pixel: Tensor,
) -> None:
    programs, shape = _shape(logits, size, ignore_index, size[0] * size[1])
    partials = loss.new_empty(programs)
    launch(pixel_softmax, programs, logits, labels, weight, None, None, *_saved(per_pixel), partials, **shape)
    torch.sum(partials, 0, out=loss)


def upsampled_loss_backward(
    logits: Tensor,
    labels: Tensor | None,
    weight: Tensor | None,
    per_pixel: Tensor,
    d_loss: Tensor,
    ignore_index: int,
    d_logits: Tensor,
) -> None:
    programs, shape = _shape(logits, per_pixel.shape[2:], ignore_index, logits.shape[1:].numel())
    launch(gather_gradient, programs, logits, labels, weight, *_saved(per_pixel), d_loss, d_logits, **shape)


def _saved(per_pixel: Tensor) -> tuple[Tensor, Tensor | None]:
    """The log-sum-exp, and the entropy if that is the loss."""
    return per_pixel[0], per_pixel[1] if len(per_pixel) > 1 else None


def _shape(logits: Tensor, size: Sequence[int], ignore_index: int, lanes: int) -> tuple[int, dict[str, float]]:
    """The number of programs for `lanes` an item, and the arguments that both kernels take."""
    batch, classes, height, width = logits.shape
    tile = tiles("losses", logits.device)
    return batch * cdiv(lanes, tile["BLOCK"]), {
        "per_pixel": 1 / (batch * size[0] * size[1]),
        "ignore_index": ignore_index,
        **dict(zip(("item_stride", "class_stride", "row_stride", "column_stride"), logits.stride(), strict=True)),
        "classes": classes,
        "height": float(height),
        "width": float(width),
        "fine_height": float(size[0]),
        "fine_width": float(size[1]),
        **tile,
    }

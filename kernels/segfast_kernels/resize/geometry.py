"""Bilinear resizing along one axis, for kernels: from `coarse` cells to `fine` ones, corners not aligned.

Lengths are floats, which Triton never compiles into a kernel, so that every size shares one build.
"""

import triton
import triton.language as tl


@triton.jit
def between(index: tl.tensor, coarse: tl.tensor, fine: tl.tensor) -> tl.tuple:
    """The two coarse cells that a fine one reads, and the share of the second."""
    last = tl.cast(coarse, tl.int32) - 1
    position = tl.maximum((tl.cast(index, tl.float32) + 0.5) * tl.div_rn(coarse, fine) - 0.5, 0.0)
    low = tl.minimum(position.to(tl.int32), last)
    return low, tl.minimum(low + 1, last), position - low


@triton.jit
def blend(low: tl.tensor, high: tl.tensor, share: tl.tensor) -> tl.tensor:
    return tl.fma(share, high - low, low)


@triton.jit
def bilinear(corners: tl.tuple, down: tl.tensor, across: tl.tensor) -> tl.tensor:
    """In fp32, from the top left, bottom left, top right and bottom right values."""
    wide = [corner.to(tl.float32) for corner in corners]
    return blend(blend(wide[0], wide[1], down), blend(wide[2], wide[3], down), across)


@triton.jit
def readers(cell: tl.tensor, coarse: tl.tensor, fine: tl.tensor) -> tl.tuple:
    """The first fine cell that reads a coarse one, and how many in a row may."""
    coarse, fine = tl.cast(coarse, tl.int64), tl.cast(fine, tl.int64)
    first = tl.maximum((2 * cell - 1) * fine + coarse, 0) // (2 * coarse)
    return first.to(tl.int32), tl.cdiv(2 * fine, coarse).to(tl.int32)


@triton.jit
def share_of(cell: tl.tensor, index: tl.tensor, coarse: tl.tensor, fine: tl.tensor) -> tl.tensor:
    """How much of a coarse cell is in a fine one. It is 0 past the edge."""
    low, high, share = between(index, coarse, fine)
    total = tl.where(low == cell, 1 - share, 0.0) + tl.where(high == cell, share, 0.0)
    return tl.where(index < fine, total, 0.0)


@triton.jit
def locate(pixels: tl.tensor, height: tl.tensor, width: tl.tensor) -> tl.tuple:
    """Rows and columns of an item's pixels, and which of them exist."""
    rows = pixels // tl.cast(width, tl.int32)
    return rows, pixels - rows * tl.cast(width, tl.int32), rows < height


@triton.jit
def item_and_tile(program: tl.tensor, count: tl.tensor, BLOCK: tl.constexpr) -> tl.tuple:
    """Programs go through each item's `count` elements in tiles. One grid axis, since the others stop at 65,535."""
    tiles = tl.cdiv(count, BLOCK)
    return (program // tiles).to(tl.int64), program % tiles * BLOCK + tl.arange(0, BLOCK)

"""What the forward and backward kernels share: tile shapes, and addressing of one head's rows."""

import triton
import triton.language as tl
from torch import Tensor

from ..launching import next_power_of_2, tiles

LOG2_E = tl.constexpr(1.4426950408889634)  # softmax runs in base 2, which is what the hardware has

# Arguments whose values Triton must not compile in, or every image size would build its own kernels.
COUNTS = ("batch", "heads", "query_count", "key_count", "key_shift", "value_shift", "first_crossed")


def constants(kernel: str, q: Tensor) -> dict[str, int]:
    """Tile shapes and launch options. They depend on no token count."""
    dim = q.shape[-1]
    shape = {"DIM": dim, "BLOCK_DIM": max(16, next_power_of_2(dim))}
    # 64 rows to a warpgroup is the smallest tile that gets Hopper's wgmma, and these problems need
    # every program they can get. Exact fp32 products run on the CUDA cores, out of registers.
    if q.element_size() == 2 and dim <= 64:
        return shape | tiles(kernel, q.device)
    block = 64 if q.element_size() == 2 else 32
    return shape | {"BLOCK_QUERIES": block, "BLOCK_KEYS": block, "num_warps": 4, "num_stages": 2}


@triton.jit
def head_of(base: tl.tensor, strides: tl.tuple, item: tl.tensor, head: tl.tensor) -> tl.tensor:
    return base + item.to(tl.int64) * strides[0] + head.to(tl.int64) * strides[1]


@triton.jit
def _tile(
    head: tl.tensor,
    strides: tl.tuple,
    rows: tl.tensor,
    row_count: tl.tensor,
    DIM: tl.constexpr,
    BLOCK_DIM: tl.constexpr,
) -> tl.tuple:
    dims = tl.arange(0, BLOCK_DIM)
    pointers = head + rows.to(tl.int64)[:, None] * strides[2] + dims.to(tl.int64)[None, :] * strides[3]
    return pointers, (rows < row_count)[:, None] & (dims < DIM)[None, :]


@triton.jit
def load_rows(
    head: tl.tensor,
    strides: tl.tuple,
    rows: tl.tensor,
    row_count: tl.tensor,
    DIM: tl.constexpr,
    BLOCK_DIM: tl.constexpr,
) -> tl.tensor:
    """(rows, BLOCK_DIM), zero past either edge."""
    pointers, inside = _tile(head, strides, rows, row_count, DIM, BLOCK_DIM)
    return tl.load(pointers, inside, other=0.0)


@triton.jit
def store_rows(
    head: tl.tensor, strides: tl.tuple, rows: tl.tensor, row_count: tl.tensor, tile: tl.tensor, DIM: tl.constexpr
) -> None:
    pointers, inside = _tile(head, strides, rows, row_count, DIM, tile.shape[1])
    tl.store(pointers, tile.to(head.dtype.element_ty), inside)


@triton.jit
def dot(a: tl.tensor, b: tl.tensor, total: tl.tensor = None) -> tl.tensor:
    """total + a @ b in fp32, with `a` rounded to b's dtype. Triton's default for fp32 would be TF32."""
    return tl.dot(a.to(b.dtype), b, total, input_precision="ieee")

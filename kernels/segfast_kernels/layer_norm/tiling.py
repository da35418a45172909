"""How the LayerNorm kernels divide a tensor. The operators need this for their shapes, without Triton."""

from torch import Tensor

from ..launching import cdiv, next_power_of_2, tiles

MOST_PIECES = 8
LINE = 64  # channels: a piece narrower than this reads less than a cache line of a half-precision row


def tiling(kernel: str, x: Tensor) -> tuple[int, dict[str, int]]:
    """The number of programs, and the kernel's constants."""
    width, tile = int(x.shape[-1]), tiles(kernel, x.device)
    piece = max(next_power_of_2(cdiv(width, MOST_PIECES)), min(LINE, width & -width))
    # Each thread holds `vector` channels of every piece, in as many rows as bring it to `elements`.
    threads, pieces = 32 * tile["num_warps"], cdiv(width, piece)
    per_thread = max(tile["vector"], next_power_of_2(tile["elements"] // pieces + 1) // 2)
    rows = max(1, threads * per_thread // piece)
    programs = cdiv(x.numel() // width, rows)
    if "programs" in tile:  # they loop over the tiles, and are few enough to be resident at once
        programs = min(programs, tile["programs"])
    return programs, {"WIDTH": width, "PIECE": piece, "BLOCK_ROWS": rows, "num_warps": tile["num_warps"]}

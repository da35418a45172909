"""How the depthwise kernels divide a map. The operators need this for their shapes, without Triton."""

from torch import Tensor

from ..launching import cdiv, tiles


def tiling(kernel: str, x: Tensor) -> tuple[int, int, dict[str, int]]:
    """The strips of a column, the programs that share a tile of channels, and the kernel's constants.

    A strip pays for two extra rows and for loading the weights, so strips are as long as still fills the GPU.
    """
    batch, height, width, channels = x.shape
    constants = tiles(kernel, x.device)
    columns = batch * cdiv(width, constants["BLOCK_COLUMNS"])
    wanted = constants.pop("programs") // (columns * cdiv(channels, constants["BLOCK_CHANNELS"]))
    strips = max(1, min(wanted, height // constants.pop("least_rows")))
    return strips, strips * columns, constants

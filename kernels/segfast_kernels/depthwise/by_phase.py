"""A dilated depthwise convolution for CPUs, where PyTorch's own is many times slower than an undilated one."""

from torch import Tensor
from torch.nn.functional import pad

from .reference import convolve


def convolve_by_phase(x: Tensor, weight: Tensor, dilation: int) -> Tensor:
    """An undilated convolution on each of the dilation² interleaved grids."""
    batch, height, width, channels = x.shape
    rows, columns = (height + dilation - 1) // dilation, (width + dilation - 1) // dilation
    extra_rows, extra_columns = rows * dilation - height, columns * dilation - width
    # Channels stay last in every copy, and so in every copy that autograd makes on the way back.
    padded = pad(x, (0, 0, 0, extra_columns, 0, extra_rows))
    grids = padded.reshape(batch, rows, dilation, columns, dilation, channels).permute(0, 2, 4, 1, 3, 5).flatten(0, 2)
    woven = convolve(grids, weight).unflatten(0, (batch, dilation, dilation)).permute(0, 3, 1, 4, 2, 5)
    return pad(woven.reshape(padded.shape), (0, 0, 0, -extra_columns, 0, -extra_rows))

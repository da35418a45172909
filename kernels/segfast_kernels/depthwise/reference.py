"""The depthwise ops in plain PyTorch. Maps are (batch, height, width, channels), and weights (channels, 1, 3, 3)."""

from torch import Tensor, nn
from torch.nn.functional import conv2d, gelu, pad

from .. import autocast
from ..batch_norm.reference import batch_norm_relu


def depthwise_gelu(x: Tensor, weight: Tensor, bias: Tensor, input_bias: Tensor | None = None) -> Tensor:
    x = x.to(autocast.operand_dtype(x))
    x = x if input_bias is None else x + input_bias.to(x.dtype)
    return gelu(convolve(x, weight, bias))


def depthwise_norm_relu(x: Tensor, weight: Tensor, dilation: int, norm: nn.BatchNorm2d) -> Tensor:
    return batch_norm_relu(dilated(x, weight, dilation), norm)


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None = None, dilation: int = 1) -> Tensor:
    planes, bias = x.permute(0, 3, 1, 2), None if bias is None else bias.to(x.dtype)
    return conv2d(planes, weight.to(x.dtype), bias, 1, dilation, dilation, weight.shape[0]).permute(0, 2, 3, 1)


def dilated(x: Tensor, weight: Tensor, dilation: int) -> Tensor:
    """A CPU is many times slower at this in channels-last, which no one would put up with in a baseline."""
    if not x.is_cpu:
        return convolve(x, weight, dilation=dilation)
    batch, height, width, channels = x.shape
    if min(height, width) <= 2 * dilation:
        channels_first = x.permute(0, 3, 1, 2).contiguous().permute(0, 2, 3, 1)
        return convolve(channels_first, weight, dilation=dilation).contiguous()
    # An undilated convolution on each of the dilation² interleaved grids.
    rows, columns = (height + dilation - 1) // dilation, (width + dilation - 1) // dilation
    extra_rows, extra_columns = rows * dilation - height, columns * dilation - width
    # Channels stay last in every copy, and so in every copy that autograd makes on the way back.
    padded = pad(x, (0, 0, 0, extra_columns, 0, extra_rows))
    grids = padded.reshape(batch, rows, dilation, columns, dilation, channels).permute(0, 2, 4, 1, 3, 5).flatten(0, 2)
    woven = convolve(grids, weight).unflatten(0, (batch, dilation, dilation)).permute(0, 3, 1, 4, 2, 5)
    return pad(woven.reshape(padded.shape), (0, 0, 0, -extra_columns, 0, -extra_rows))

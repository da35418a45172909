"""The depthwise ops in plain PyTorch. Maps are (batch, height, width, channels), and weights (channels, 1, 3, 3)."""

from torch import Tensor, nn
from torch.nn.functional import conv2d, gelu

from .. import autocast
from ..batch_norm.reference import batch_norm_relu


def depthwise_gelu(x: Tensor, weight: Tensor, bias: Tensor, input_bias: Tensor | None = None) -> Tensor:
    x = x.to(autocast.operand_dtype(x))
    x = x if input_bias is None else x + input_bias.to(x.dtype)
    return gelu(convolve(x, weight, bias))


def depthwise_norm_relu(x: Tensor, weight: Tensor, dilation: int, norm: nn.BatchNorm2d) -> Tensor:
    return batch_norm_relu(convolve(x, weight, dilation=dilation), norm)


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None = None, dilation: int = 1) -> Tensor:
    bias = None if bias is None else bias.to(x.dtype)
    return conv2d(x.permute(0, 3, 1, 2), weight.to(x.dtype), bias, 1, dilation, dilation, weight.shape[0]).permute(
        0, 2, 3, 1
    )

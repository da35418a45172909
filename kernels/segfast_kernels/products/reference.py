"""The products in plain PyTorch. Maps are (batch, height, width, channels)."""

from torch import Tensor, nn


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return nn.functional.linear(x, weight.flatten(1), None if bias is None else bias.to(weight.dtype))


def linear_gelu(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return nn.functional.gelu(linear(x, weight, bias))


def convolution(x: Tensor, weight: Tensor, bias: Tensor | None = None, stride: int = 1, padding: int = 0) -> Tensor:
    """Both permutes are views: to PyTorch, `x` is a channels-last tensor."""
    bias = None if bias is None else bias.to(weight.dtype)
    return nn.functional.conv2d(x.permute(0, 3, 1, 2), weight, bias, stride, padding).permute(0, 2, 3, 1)


def split_bias(x: Tensor, bias: Tensor) -> tuple[Tensor | None, Tensor | None]:
    return bias, None

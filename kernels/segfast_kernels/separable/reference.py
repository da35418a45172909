"""The dilated branches in plain PyTorch. Maps are (batch, height, width, channels)."""

from collections.abc import Sequence

from torch import Tensor, nn

from ..depthwise.reference import depthwise_norm_relu
from ..products.reference import linear
from ..resize.reference import upsampled_cat


def separable_branches(
    maps: Sequence[Tensor],
    weights: Sequence[Tensor],
    dilations: Sequence[int],
    norms: Sequence[nn.BatchNorm2d],
    mixers: Sequence[Tensor],
) -> list[Tensor]:
    x, branches = upsampled_cat(maps), zip(weights, dilations, norms, mixers, strict=True)
    return [linear(depthwise_norm_relu(x, weight, step, norm), mixer) for weight, step, norm, mixer in branches]

"""Several dilated branches on one upsampled input. Maps are (batch, height, width, channels)."""

from collections.abc import Sequence

from torch import Tensor

from .. import operators
from ..arguments import check_beside
from ..batch_norm.ops import is_usual
from ..depthwise import ops as depthwise
from ..dispatch import Backend, Op
from ..products.ops import linear
from ..resize.ops import check_stages, upsampled_cat
from . import blocked, reference
from .blocked import Norms


def separable_branches(
    maps: Sequence[Tensor], weights: Sequence[Tensor], dilations: Sequence[int], norms: Norms, mixers: Sequence[Tensor]
) -> list[Tensor]:
    """For each branch, linear(depthwise_norm_relu(upsampled_cat(maps), weight, dilation, norm), mixer)."""
    check_stages(maps, concatenate=True)
    channels = sum(each.shape[3] for each in maps)
    for weight, dilation, norm, mixer in zip(weights, dilations, norms, mixers, strict=True):
        depthwise.check_branch(maps[0], channels, weight, dilation, norm)
        check_beside(maps[0], (len(mixer), channels), mixer=mixer.flatten(1))
    return _separable_branches(maps, weights, dilations, norms, mixers)


def _suits_triton(
    maps: Sequence[Tensor], weights: Sequence[Tensor], dilations: object, norms: Norms, mixers: object
) -> bool:
    batch, height, width, _ = maps[0].shape
    fits = batch * height * width > 1 and height * width * len(weights[0]) <= depthwise.MAX_ITEM
    return fits and operators.is_eager() and all(map(is_usual, norms))


def _in_triton(
    maps: Sequence[Tensor], weights: Sequence[Tensor], dilations: Sequence[int], norms: Norms, mixers: Sequence[Tensor]
) -> list[Tensor]:
    """The input passes from branch to branch, so that no launch of its own adds their gradients."""
    x, outs = upsampled_cat(maps), []
    for weight, dilation, norm, mixer in zip(weights, dilations, norms, mixers, strict=True):
        activated, x = depthwise.norm_in_triton(x, weight, dilation, norm)
        outs.append(linear(activated, mixer))
    return outs


def _from_other_ops(
    maps: Sequence[Tensor], weights: Sequence[Tensor], dilations: Sequence[int], norms: Norms, mixers: Sequence[Tensor]
) -> list[Tensor]:
    x, branches = upsampled_cat(maps), zip(weights, dilations, norms, mixers, strict=True)
    return [linear(depthwise.depthwise_norm_relu(x, *branch[:3]), branch[3]) for branch in branches]


_separable_branches = Op(
    reference.separable_branches,
    Backend(_in_triton, ("depthwise", "batch norm"), _suits_triton),
    Backend(blocked.separable_branches, suits=blocked.suits),
    Backend(_from_other_ops),
)

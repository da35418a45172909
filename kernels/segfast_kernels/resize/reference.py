"""Bilinear resizing, corners not aligned, in plain PyTorch. Maps are (batch, height, width, channels)."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from .. import autocast


def upsampled_sum(maps: Sequence[Tensor]) -> Tensor:
    total, *others = (each.permute(0, 3, 1, 2) for each in maps)
    for each in others:
        total = resize(each, total.shape[2:]).add_(total)
    return total.permute(0, 2, 3, 1)


def of_upsampled_sum(maps: Sequence[Tensor], function: Callable[[Tensor], Tensor]) -> Tensor:
    return function(upsampled_sum(maps))


def upsampled_cat(maps: Sequence[Tensor]) -> Tensor:
    first = maps[0]
    others = [resize(each.permute(0, 3, 1, 2), first.shape[1:3]).permute(0, 2, 3, 1) for each in maps[1:]]
    # Going back through a flat view makes each slice of the gradient dense. Resizing it is otherwise many times slower.
    return torch.cat([first, *(each.flatten(1).view(each.shape) for each in others)], -1)


def resize(planes: Tensor, size: Sequence[int]) -> Tensor:
    """(batch, channels, h, w) -> (batch, channels, *size), in the same dtype."""
    with autocast.suspended(planes.device):
        return interpolate(planes, tuple(size), mode="bilinear", align_corners=False)

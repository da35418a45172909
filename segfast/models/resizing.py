"""Resizing inside the model, with corners not aligned."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from segfast_kernels import autocast


def resized(planes: Tensor, size: Sequence[int], mode: str = "bilinear") -> Tensor:
    """(batch, channels, h, w) -> (batch, channels, *size), in the same dtype.

    On a GPU, interpolate's backward pass adds in no fixed order, so a gradient goes through two matrix products.
    """
    if not torch.compiler.is_exporting() and planes.shape[2:] == tuple(size):  # an exported graph serves every size
        return planes
    with autocast.suspended(planes.device):
        if not (planes.requires_grad and torch.is_grad_enabled()):
            return interpolate(planes, tuple(size), mode=mode, align_corners=False)
        down, across = (_matrix(old, new, mode, planes) for old, new in zip(planes.shape[2:], size, strict=True))
        maps = planes.permute(0, 2, 3, 1)  # as they lie in memory
        rows = (down @ maps.flatten(2)).unflatten(2, maps.shape[2:])
        return (across @ rows).permute(0, 3, 1, 2)


def at_least(least: int, length: Any) -> Any:
    """An export's lengths are symbols, which `max` would pin. torch 2.11 cannot compile `sym_max` of plain numbers."""
    return torch.sym_max(least, length) if isinstance(length, torch.SymInt) else max(least, length)


def _matrix(old: int, new: int, mode: str, like: Tensor) -> Tensor:
    """(new, old): how much of each old cell is in each new one."""
    identity = torch.eye(old, dtype=torch.promote_types(like.dtype, torch.float32), device=like.device)
    return interpolate(identity[None, None], (new, old), mode=mode, align_corners=False)[0, 0].to(like.dtype)

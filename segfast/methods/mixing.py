"""Masks for mixing and hiding parts of an image: ClassMix's, and MIC's."""

import torch
from torch import Tensor
from torch.nn.functional import interpolate

CLASS_MIX_DRAWS = 256  # one for each value that a label can take


def class_mix_mask(labels: Tensor, draws: Tensor, share: float = 0.5) -> Tensor:
    """Where the source shows: the `share` of each image's classes, rounded up, that drew lowest."""
    ids = labels.flatten(1).long()
    present = torch.zeros_like(draws, dtype=torch.bool).scatter_(1, ids, True)
    ranks = torch.where(present, draws, 2).argsort(dim=1, stable=True).argsort(dim=1)
    chosen = ranks < (share - 1e-6) * present.sum(1, keepdim=True)  # 0.3 × 10 is a hair over 3
    return chosen.gather(1, ids).view_as(labels)


def mask_cells(crop: int, cell: int) -> int:
    """How many cells a side of MIC's grid has. Its draws are the square of that."""
    return max(1, round(crop / cell))


def visible_cells(draws: Tensor, crop: int, cell: int, ratio: float) -> Tensor:
    """(batch, 1, crop, crop): 0 in each cell that is masked, with probability `ratio`, and 1 elsewhere."""
    grid = (draws >= ratio).float().unflatten(1, (1, mask_cells(crop, cell), -1))
    return interpolate(grid, (crop, crop), mode="nearest")

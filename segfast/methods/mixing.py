"""ClassMix: paste half of a source image's classes onto a target image."""

import torch
from torch import Tensor

CLASS_MIX_DRAWS = 256  # one for each value that a label can take


def class_mix_mask(labels: Tensor, draws: Tensor) -> Tensor:
    """Where the source shows: the half of each image's classes, rounded up, that drew lowest."""
    ids = labels.flatten(1).long()
    present = torch.zeros_like(draws, dtype=torch.bool).scatter_(1, ids, True)
    ranks = torch.where(present, draws, 2).argsort(dim=1, stable=True).argsort(dim=1)
    chosen = 2 * ranks < present.sum(1, keepdim=True)
    return chosen.gather(1, ids).view_as(labels)

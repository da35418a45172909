"""The feature distance and the Dice loss. The losses on upsampled logits are ops of segfast_kernels."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

from ..classes import IGNORE


def dice(logits: Tensor, labels: Tensor) -> Tensor:
    """1 - the soft Dice overlap, as a mean over the classes that the batch shows. Each logit takes its nearest label.

    A small class counts as much as a large one here, as it does in mIoU.
    """
    labels = interpolate(labels[:, None].float(), logits.shape[2:], mode="nearest-exact")
    truth = labels == torch.arange(logits.shape[1], device=logits.device)[:, None, None]
    predicted = logits.softmax(1, torch.promote_types(logits.dtype, torch.float32)) * (labels != IGNORE)
    both, predicted, labelled = (each.sum((0, 2, 3)) for each in (predicted * truth, predicted, truth))
    is_shown = labelled > 0
    return ((1 - 2 * both / (predicted + labelled + 1)) * is_shown).sum() / is_shown.sum().clamp(min=1)


def feature_distance(features: Tensor, frozen: Tensor, labels: Tensor, things: Tensor, thing_share: float) -> Tensor:
    """The mean L2 distance over the cells that one thing class fills. Features are (batch, h, w, channels)."""
    counted = _cell_means((labels[:, None] == things[:, None, None]).float(), *features.shape[1:3]).amax(1)
    counted = counted >= thing_share
    distances = torch.linalg.vector_norm(
        features.to(torch.promote_types(features.dtype, torch.float32)) - frozen, dim=-1
    )
    return (distances * counted).sum() / counted.sum().clamp(min=1)


def _cell_means(planes: Tensor, rows: int, columns: int) -> Tensor:
    """(batch, n, H, W) -> (batch, n, rows, columns). The encoder's map covers the image exactly."""
    height, width = -(-planes.shape[2] // rows), -(-planes.shape[3] // columns)
    if planes.shape[2:] != (rows * height, columns * width):
        planes = interpolate(planes, (rows * height, columns * width), mode="nearest-exact")
    return avg_pool2d(planes, (height, width))

"""The feature distance. The losses on logits are ops of segfast_kernels."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate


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

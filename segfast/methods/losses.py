"""The feature distance. The losses on logits are ops of segfast_kernels."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

CELL = 32  # the last stage's stride
THING_SHARE = 0.75


def feature_distance(features: Tensor, frozen: Tensor, labels: Tensor, things: Tensor) -> Tensor:
    """The mean L2 distance over the cells that one thing class fills. Features are (batch, h, w, channels)."""
    shares = avg_pool2d((labels[:, None] == things[:, None, None]).float(), CELL, ceil_mode=True)
    counted = shares.amax(1) >= THING_SHARE
    distances = torch.linalg.vector_norm(
        features.to(torch.promote_types(features.dtype, torch.float32)) - frozen, dim=-1
    )
    return (distances * counted).sum() / counted.sum().clamp(min=1)

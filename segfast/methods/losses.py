"""Losses. Logits are (batch, classes, h, w); labels and weights are (batch, H, W)."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, nll_loss

from ..classes import IGNORE
from ..models.heads import resize

CELL = 32  # the last stage's stride
THING_SHARE = 0.75


def at_least_fp32(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))


def upsampled(logits: Tensor, size: tuple[int, ...]) -> Tensor:
    return resize(at_least_fp32(logits).contiguous(), size)


def log_probabilities(logits: Tensor, like: Tensor) -> Tensor:
    return upsampled(logits, like.shape[-2:]).log_softmax(1)


def cross_entropy(log_probabilities: Tensor, labels: Tensor, weight: Tensor | None = None) -> Tensor:
    """The mean over all pixels, ignored ones included."""
    per_pixel = nll_loss(log_probabilities, labels.long(), ignore_index=IGNORE, reduction="none")
    return (per_pixel if weight is None else per_pixel * weight).mean()


def entropy(log_probabilities: Tensor, weight: Tensor) -> Tensor:
    """The mean over all pixels of entropy, in nats, times weight."""
    return -((log_probabilities.exp() * log_probabilities).sum(1) * weight).mean()


def feature_distance(features: Tensor, frozen: Tensor, labels: Tensor, things: Tensor) -> Tensor:
    """The mean L2 distance over the cells that one thing class fills. Features are (batch, h, w, channels)."""
    shares = avg_pool2d((labels[:, None] == things[:, None, None]).float(), CELL, ceil_mode=True)
    counted = shares.amax(1) >= THING_SHARE
    distances = torch.linalg.vector_norm(at_least_fp32(features) - frozen, dim=-1)
    return (distances * counted).sum() / counted.sum().clamp(min=1)

"""The losses in plain PyTorch. Logits are (batch, classes, h, w); labels and weights are (batch, H, W)."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import nll_loss

from ..resize.reference import resize


def upsampled_cross_entropy(
    logits: Tensor, labels: Tensor, weight: Tensor | None = None, ignore_index: int = 255
) -> Tensor:
    log_probabilities = upsampled(logits, labels.shape[1:]).log_softmax(1)
    per_pixel = nll_loss(log_probabilities, labels.long(), ignore_index=ignore_index, reduction="none")
    return (per_pixel if weight is None else per_pixel * weight.detach().to(per_pixel.dtype)).mean()


def upsampled_entropy(logits: Tensor, weight: Tensor) -> Tensor:
    log_probabilities = upsampled(logits, weight.shape[1:]).log_softmax(1)
    per_pixel = -(log_probabilities.exp() * log_probabilities).sum(1)
    return (per_pixel * weight.detach().to(per_pixel.dtype)).mean()


def upsampled_confidence(logits: Tensor, size: Sequence[int]) -> tuple[Tensor, Tensor]:
    confidence, labels = upsampled(logits.detach(), size).softmax(1).max(1)
    return labels.to(label_dtype(logits)), confidence


def upsampled_argmax(logits: Tensor, size: Sequence[int]) -> Tensor:
    return upsampled(logits.detach(), size).max(1).indices.to(label_dtype(logits))


def upsampled(logits: Tensor, size: Sequence[int]) -> Tensor:
    """In fp32 at least, one plane a class."""
    return resize(logits.to(torch.promote_types(logits.dtype, torch.float32)).contiguous(), size)


def label_dtype(logits: Tensor) -> torch.dtype:
    return torch.uint8 if logits.shape[1] <= 256 else torch.int64

"""The teacher: a moving average of the student that makes pseudo-labels."""

import copy

import torch
from torch import Tensor, nn

from ..models.segmenter import Segmenter
from .losses import upsampled


class Teacher(nn.Module):
    def __init__(self, student: Segmenter) -> None:
        super().__init__()
        self.model = copy.deepcopy(student).requires_grad_(False).train()

    @torch.no_grad()
    def follow(self, student: Segmenter, rate: Tensor) -> None:
        """Move the parameters `rate` of the way to the student's. That is 1 − decay, and may be 0."""
        own: list[Tensor] = list(self.model.parameters())
        moves = torch._foreach_sub(list(student.parameters()), own)
        torch._foreach_mul_(moves, rate)
        torch._foreach_add_(own, moves)

    @torch.no_grad()
    def pseudo_labels(self, images: Tensor, depth: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Each pixel's class and its probability. Nothing drops, but BatchNorm uses the batch's statistics."""
        (logits,), _ = self.model.segment(*self.model.streams(images, depth))
        confidence, labels = upsampled(logits, images.shape[2:]).softmax(1).max(1)
        return labels, confidence

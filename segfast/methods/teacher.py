"""The teacher: a copy of the student that makes pseudo-labels. The stepper moves it toward the student."""

import copy

import torch
from torch import Tensor, nn

from ..models.segmenter import Segmenter


class Teacher(nn.Module):
    def __init__(self, student: Segmenter) -> None:
        super().__init__()
        self.model = copy.deepcopy(student).requires_grad_(False).train()

    @torch.no_grad()
    def pseudo_labels(self, images: Tensor, depth: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Each pixel's class and its probability. Nothing drops, but BatchNorm uses the batch's statistics."""
        (logits,), _ = self.model.segment(*self.model.streams(images, depth))
        return self.model.ops.upsampled_confidence(logits, images.shape[2:])

"""What the training loop needs of a method."""

from typing import Protocol

import torch
from torch import Tensor, nn

from ..models.segmenter import Segmenter

Tensors = dict[str, Tensor]


class Backward(Protocol):
    def __call__(self, loss: Tensor, retain_graph: bool = False) -> None: ...


class Method(nn.Module):
    """A student, and whatever else its training needs.

    Chance and time reach a step as tensors of its batch: uniform draws under the names in
    `draws_per_item`, and numbers under those in `schedule`. A step therefore has no state to
    restore but its modules', and one recording of it serves every step.
    """

    def __init__(self, student: Segmenter) -> None:
        super().__init__()
        self.student = student.train()

    def draws_per_item(self) -> dict[str, int]:
        raise NotImplementedError

    def schedule(self, step: int) -> dict[str, float]:
        return {}

    def step(self, batch: Tensors, backward: Backward) -> Tensors:
        """Leave gradients on the student. Return "loss", its terms, and anything else worth logging."""
        raise NotImplementedError

    def pixels(self, images: Tensor) -> Tensor:
        """uint8 -> the student's floats, still from 0 to 255."""
        return images.to(self.student.normalise.mean.dtype)

    def normalised(self, pixels: Tensor, inside: Tensor) -> Tensor:
        """A crop's padding becomes the mean colour."""
        return torch.where(inside[:, None], self.student.normalise(pixels), 0)


def with_total(terms: Tensors) -> Tensors:
    return {"loss": torch.stack(list(terms.values())).sum(), **terms}

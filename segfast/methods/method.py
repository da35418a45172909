"""What the training loop needs of a method."""

import copy
from typing import ClassVar, Protocol

import torch
from torch import Tensor, nn

from ..graphs import Tensors
from ..models.encoders import Encoder
from ..models.segmenter import Segmenter
from .teacher import Teacher

__all__ = ["Backward", "Method", "Tensors", "with_total"]


class Backward(Protocol):
    def __call__(self, loss: Tensor, retain_graph: bool = False) -> None: ...


class Method(nn.Module):
    """A student, and whatever else its training needs.

    Chance and time reach a step as tensors of its batch: uniform draws under the names in
    `draws_per_item`, and numbers under those in `schedule`. A step therefore has no state to
    restore but its modules', and one recording of it serves every step.
    """

    BRANCH_NAMES: ClassVar[tuple[str, ...]] = ("source",)

    def __init__(self, student: Segmenter, has_teacher: bool = False, has_frozen: bool = False) -> None:
        super().__init__()
        self.student = student.train()
        # Before each step, the teacher moves its schedule's "teacher_rate" of the way to the student.
        self.teacher = Teacher(student) if has_teacher else None
        self.frozen: Encoder | None = copy.deepcopy(student.encoder).requires_grad_(False) if has_frozen else None
        self.lean = False  # run a fused step's branches in turn, to save memory

    def draws_per_item(self) -> dict[str, int]:
        raise NotImplementedError

    def schedule(self, step: int, steps: int) -> dict[str, float]:
        return {}

    def step(self, batch: Tensors, backward: Backward) -> Tensors:
        """Leave gradients on the student. Return "loss", its terms, and anything else worth logging."""
        raise NotImplementedError

    def pictures(self, batch: Tensors) -> Tensors:
        """What a step sees and answers: images as (batch, 3, H, W) from 0 to 255, and class ids as (batch, H, W)."""
        raise NotImplementedError

    def pixels(self, images: Tensor) -> Tensor:
        """uint8 -> the student's floats, still from 0 to 255."""
        return images.to(self.student.normalise.mean.dtype)

    def normalised(self, pixels: Tensor, inside: Tensor) -> Tensor:
        """A crop's padding becomes the mean colour."""
        return torch.where(inside[:, None], self.student.normalise(pixels), 0)

    def pseudo_labels(self, pixels: Tensor, inside: Tensor, depth: Tensor | None = None) -> tuple[Tensor, Tensor]:
        assert self.teacher is not None
        return self.teacher.pseudo_labels(self.normalised(pixels, inside), depth)

    def seen(self, pixels: Tensor, inside: Tensor, depth: Tensor | None = None) -> Tensors:
        """Pictures of an input, and of the student's answer to it."""
        (logits,), _ = self.student.segment(*self.student.streams(self.normalised(pixels, inside), depth))
        shown = {"image": pixels} if depth is None else {"image": pixels, "depth": 255 * depth.expand_as(pixels)}
        return shown | {"prediction": self.student.ops.upsampled_argmax(logits, inside.shape[1:])}


def with_total(terms: Tensors) -> Tensors:
    return {"loss": torch.stack(list(terms.values())).sum(), **terms}

"""The base of every method, segfast's and its users'."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from .. import streams
from ..classes import IGNORE
from ..errors import SegfastError
from ..graphs import Tensors
from ..models.segmenter import Segmenter
from .branches import Branch, Input, Labels
from .scheduler import Backward, Scheduler
from .teacher import Teacher


class Method(nn.Module):
    """A student, its branches, and whatever else its training needs. A subclass writes `inputs`.

    Chance and time reach a step as tensors of its batch: uniform draws under the names in `draws`, and numbers under
    those in `schedule`. Any other state goes in buffers, and is changed in place. A step that reads no value on the
    host can then be recorded once as a graph, and a checkpoint holds all that it needs.
    """

    class_weights: Tensor | None

    def __init__(self, student: Segmenter, branches: Sequence[Branch], teacher: bool = False) -> None:
        super().__init__()
        _check(branches, student)
        student.encoder.freeze(0)  # takes note of what its owner has frozen, before it is copied
        self.student = student.train()
        self.branches = sorted(branches, key=lambda branch: branch.cross is not None)
        # Before each step, the teacher moves its schedule's "teacher_rate" of the way to the student.
        self.teacher = Teacher(student) if teacher else None
        self.lean = False  # run a fused step's branches in turn, to save memory
        self.register_buffer("class_weights", None, persistent=False)

    def inputs(self, batch: Tensors) -> dict[str, Input]:
        """What the branches see at this step, by name."""
        raise NotImplementedError

    def draws(self, crop: int) -> dict[str, int]:
        """How many uniform draws each item of a batch needs, under each name."""
        return {}

    def schedule(self, step: int, steps: int) -> dict[str, float]:
        """Numbers that change with the step. The default teacher is DAFormer's."""
        return {"teacher_rate": max(1 / (step + 1), 0.001)} if self.teacher else {}

    def step(self, batch: Tensors, backward: Backward) -> Tensors:
        """Leave gradients on the student. Return "loss", its terms, and anything else worth logging."""
        inputs = self.inputs(batch)
        inputs = {branch.name: inputs[branch.input or branch.name] for branch in self.branches}
        noise = {branch.name: batch[self._noise_name(branch)] for branch in self.branches}
        return Scheduler(self.student, self.branches, inputs, noise, self.class_weights, backward).run(self.lean)

    def pictures(self, batch: Tensors) -> Tensors:
        """Each input, its labels and the student's answer: (batch, 3, H, W) from 0 to 255, or (batch, H, W) ids."""
        student, shown = self.student, {}
        for name, given in self.inputs(batch).items():
            shown[name] = (given.images * student.normalise.std + student.normalise.mean).round()
            if given.depth is not None:
                shown[f"{name} depth"] = 255 * given.depth.expand_as(given.images)
            if labels := given.awaited_labels():
                counted = labels.classes != IGNORE if labels.weight is None else labels.weight > 0
                shown[f"{name} labels"] = torch.where(counted, labels.classes, IGNORE)
            (logits,), _ = student.segment(*student.streams(given.images, given.depth))
            shown[f"{name} prediction"] = student.ops.upsampled_argmax(logits, given.images.shape[2:])
        return shown

    def all_draws(self, crop: int) -> dict[str, int]:
        """With those that decide each branch's drop-path and dropout."""
        noise = self.student.noise_size * (2 if self.student.config.takes_depth else 1)
        return self.draws(crop) | {self._noise_name(branch): noise for branch in self.branches}

    def weigh_classes(self, weights: Sequence[float]) -> None:
        if len(weights) != (count := len(self.student.config.classes)):
            raise SegfastError(f"--class-weights has {len(weights)} numbers, but there are {count} classes.")
        self.class_weights = self.student.normalise.mean.new_tensor([*weights, *[0] * (IGNORE + 1 - count)])

    def pixels(self, images: Tensor) -> Tensor:
        """uint8 -> the student's floats, still from 0 to 255."""
        return images.to(self.student.normalise.mean.dtype)

    def normalised(self, pixels: Tensor, inside: Tensor) -> Tensor:
        """A crop's padding becomes the mean colour."""
        return torch.where(inside[:, None], self.student.normalise(pixels), 0)

    def inverse_depth(self, metres: Tensor | None) -> Tensor | None:
        return None if metres is None else self.student.inverse_depth(self.pixels(metres))

    def pseudo_labels(self, pixels: Tensor, inside: Tensor, depth: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The teacher's class for each pixel, and its confidence."""
        assert self.teacher is not None, "pass teacher=True to Method"
        return self.teacher.pseudo_labels(self.normalised(pixels, inside), depth)

    def weighted_pseudo_labels(self, batch: Tensors, threshold: float) -> Labels:
        """DAFormer's, on the clean target crop. They all weigh the batch's share of confident pixels."""
        inside = batch["target_inside"]
        classes, confidence = self.pseudo_labels(self.pixels(batch["target_image"]), inside)
        share = ((confidence >= threshold) & inside).sum().to(confidence.dtype) / inside.sum()
        return Labels(classes, share * (inside & batch["target_trusted_rows"][:, :, None]), {"confident_share": share})

    def aside[T](self, work: Callable[[], T], lane: int = 0) -> Callable[[], T]:
        """Start `work` beside the student, on a GPU's side stream. Call the result for its value.

        A side stream has memory of its own, which the lean order cannot spare, so there the work is done at once.
        """
        overlaps = self.student.fused and not self.lean
        return streams.aside(work, self.student.normalise.mean.device, lane if overlaps else None)

    def _noise_name(self, branch: Branch) -> str:
        return f"{branch.name}_noise" if len(self.branches) > 1 else "noise"


def _check(branches: Sequence[Branch], student: Segmenter) -> None:
    names = [branch.name for branch in branches]
    if not names or len(set(names)) < len(names):
        raise SegfastError(f"A method needs at least one branch, and each needs a name of its own, unlike {names}.")
    plain = {branch.name for branch in branches if not branch.cross}
    for name, cross in ((branch.name, branch.cross) for branch in branches if branch.cross):
        if not set(cross.providers.values()) <= plain:
            raise SegfastError(f"The branch {name} can only read branches that attend to themselves: {sorted(plain)}.")
        if student.config.takes_depth or not student.config.encoder.routable:
            raise SegfastError(
                f"The branch {name} attends across images, which needs a colour-only MiT or DINOv2 encoder. "
                "Choose one with --encoder, or use --recipe daformer or mic."
            )

"""MISFIT's source-free adaptation: masked self-training and depth-weighted entropy, on the target alone."""

import torch
from torch import Tensor

from ..models.segmenter import Segmenter
from .augment import distort
from .losses import cross_entropy, entropy
from .method import Backward, Tensors, with_total
from .supervised import DistortedInput
from .teacher import Teacher

TEACHER_EVERY = 100
TEACHER_MOMENTUM = 0.99
CONFIDENT = 0.9


def trusted(labels: Tensor, confidence: Tensor, inside: Tensor, classes: int, top_share: float) -> Tensor:
    """Pixels that are confident, or among the most confident `top_share` of their class in the batch."""
    # One sort puts each class in a run of its own, most confident first. Padding sorts after them all.
    groups = torch.where(inside, labels, classes)
    keys = 2 * groups - confidence.double()
    ordered = keys.flatten().sort().values
    starts = torch.searchsorted(ordered, 2 * torch.arange(classes + 2, device=keys.device).double() - 1.5)
    kept = (top_share * starts.diff().double() - 1e-6).ceil().long()  # 0.66 × 100 is a hair over 66
    last_kept = torch.where(kept > 0, ordered[(starts[:-1] + kept - 1).clamp(min=0)], -torch.inf)
    return inside & ((confidence > CONFIDENT) | (keys <= last_kept[groups]))


class MisfitAdapt(DistortedInput):
    def __init__(self, student: Segmenter, top_share: float, entropy_weight: float) -> None:
        super().__init__(student)
        self.teacher = Teacher(student)
        self.top_share, self.entropy_weight = top_share, entropy_weight

    def schedule(self, step: int) -> dict[str, float]:
        return {"teacher_rate": 1 - TEACHER_MOMENTUM if step and step % TEACHER_EVERY == 0 else 0.0}

    def step(self, batch: Tensors, backward: Backward) -> Tensors:
        self.teacher.follow(self.student, batch["teacher_rate"])
        pixels, inside, metres = self.pixels(batch["target_image"]), batch["target_inside"], batch.get("target_depth")
        depth = self.inverse_depth(metres)
        depth = None if depth is None else depth * inside[:, None]

        labels, confidence = self.teacher.pseudo_labels(self.normalised(pixels, inside), depth)
        counted = trusted(labels, confidence, inside, len(self.student.config.classes), self.top_share)
        if metres is not None:
            counted &= metres[:, 0] > 0  # a hole is NaN

        predicted = self.predict(distort(pixels, batch["distort"]), depth, inside, batch["noise"])
        terms = {"pseudo_label": cross_entropy(predicted, labels, counted)}
        if self.entropy_weight:
            terms["entropy"] = self.entropy_weight * entropy(predicted, inside if depth is None else depth[:, 0])
        losses = with_total(terms)
        backward(losses["loss"])
        return losses | {"counted_share": counted.sum() / inside.sum()}

"""MISFIT's source-free adaptation: masked self-training and depth-weighted entropy, on the target alone."""

import torch
from torch import Tensor

from ..classes import IGNORE
from ..models.segmenter import Segmenter
from ..streams import aside
from .augment import distort
from .method import Backward, Tensors, with_total
from .supervised import DistortedInput

TEACHER_EVERY = 100
TEACHER_MOMENTUM = 0.99
CONFIDENT = 0.9


def trusted(labels: Tensor, confidence: Tensor, inside: Tensor, classes: int, top_share: float) -> Tensor:
    """Pixels that are confident, or among the most confident `top_share` of their class in the batch."""
    # One sort puts each class in a run of its own, most confident first. Padding sorts after them all.
    groups = torch.where(inside, labels.long(), classes)
    keys = 2 * groups - confidence.double()
    ordered = keys.flatten().sort().values
    starts = torch.searchsorted(ordered, 2 * torch.arange(classes + 2, device=keys.device).double() - 1.5)
    kept = (top_share * starts.diff().double() - 1e-6).ceil().long()  # 0.66 × 100 is a hair over 66
    last_kept = torch.where(kept > 0, ordered[(starts[:-1] + kept - 1).clamp(min=0)], -torch.inf)
    return inside & ((confidence > CONFIDENT) | (keys <= last_kept[groups]))


class MisfitAdapt(DistortedInput):
    BRANCH_NAMES = ("target",)

    def __init__(self, student: Segmenter, top_share: float, entropy_weight: float) -> None:
        super().__init__(student, has_teacher=True)
        self.top_share, self.entropy_weight = top_share, entropy_weight

    def schedule(self, step: int, steps: int) -> dict[str, float]:
        return {"teacher_rate": 1 - TEACHER_MOMENTUM if step and step % TEACHER_EVERY == 0 else 0.0}

    def step(self, batch: Tensors, backward: Backward) -> Tensors:
        pixels, inside, depth = self.inputs(batch)
        ops, lane = self.student.ops, 0 if self.student.fused else None
        answer = aside(lambda: self.answer(pixels, inside, depth, batch.get("target_depth")), inside.device, lane)
        logits = self.predict(distort(pixels, batch["distort"]), depth, inside, batch["noise"])
        labels, counted = answer()
        terms = {"pseudo_label": ops.upsampled_cross_entropy(logits, labels, counted)}
        if self.entropy_weight:
            nearness = inside if depth is None else depth[:, 0]
            terms["entropy"] = self.entropy_weight * ops.upsampled_entropy(logits, nearness)
        losses = with_total(terms)
        backward(losses["loss"])
        return losses | {"counted_share": counted.sum() / inside.sum()}

    def pictures(self, batch: Tensors) -> Tensors:
        inputs = self.inputs(batch)
        labels, counted = self.answer(*inputs, batch.get("target_depth"))
        return self.seen(*inputs) | {"pseudo-label": torch.where(counted, labels, IGNORE)}

    def inputs(self, batch: Tensors) -> tuple[Tensor, Tensor, Tensor | None]:
        inside, depth = batch["target_inside"], self.inverse_depth(batch.get("target_depth"))
        return self.pixels(batch["target_image"]), inside, None if depth is None else depth * inside[:, None]

    def answer(
        self, pixels: Tensor, inside: Tensor, depth: Tensor | None, metres: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The pseudo-labels, and which of them count."""
        labels, confidence = self.pseudo_labels(pixels, inside, depth)
        counted = trusted(labels, confidence, inside, len(self.student.config.classes), self.top_share)
        return labels, counted if metres is None else counted & (metres[:, 0] > 0)  # a hole is NaN

"""MISFIT's source-free adaptation: masked self-training and depth-weighted entropy, on the target alone."""

import torch
from torch import Tensor

from ..graphs import Tensors
from ..models.segmenter import Segmenter
from .augment import DISTORT_DRAWS, distort
from .branches import Branch, Input, Labels, Output
from .config import MisfitConfig
from .method import Method


class MisfitAdapt(Method):
    def __init__(self, student: Segmenter, config: MisfitConfig = MisfitConfig()) -> None:
        super().__init__(student, [Branch("pseudo_label", "target", config.target_weight)], teacher=True)
        self.config = config

    def draws(self, crop: int) -> dict[str, int]:
        return {"distort": DISTORT_DRAWS}

    def schedule(self, step: int, steps: int) -> dict[str, float]:
        return {"teacher_rate": self.config.teacher_rate if step and step % self.config.teacher_every == 0 else 0.0}

    def inputs(self, batch: Tensors) -> dict[str, Input]:
        pixels, inside, metres = self.pixels(batch["target_image"]), batch["target_inside"], batch.get("target_depth")
        depth = self.inverse_depth(metres)
        depth = None if depth is None else depth * inside[:, None]

        def labels() -> Labels:
            classes, confidence = self.pseudo_labels(pixels, inside, depth)
            usable = inside & batch["target_trusted_rows"][:, :, None]
            counted = trusted(classes, confidence, usable, len(self.student.config.classes), self.config)
            counted = counted if metres is None else counted & (metres[:, 0] > 0)  # a hole is NaN
            return Labels(classes, counted, {"counted_share": counted.sum() / inside.sum()})

        def entropy(output: Output) -> Tensors:
            nearness = inside if depth is None else depth[:, 0]
            return {"entropy": self.config.entropy_weight * self.student.ops.upsampled_entropy(output.logits, nearness)}

        awaited = self.aside(labels)
        images = self.normalised(distort(pixels, batch["distort"]), inside)
        return {"target": Input(images, awaited, entropy if self.config.entropy_weight else None, depth)}


def trusted(labels: Tensor, confidence: Tensor, inside: Tensor, classes: int, config: MisfitConfig) -> Tensor:
    """Pixels that are confident, or among the most confident `top_share` of their class in the batch."""
    # One sort puts each class in a run of its own, most confident first. Padding sorts after them all.
    groups = torch.where(inside, labels.long(), classes)
    keys = 2 * groups - confidence.double()
    ordered = keys.flatten().sort().values
    starts = torch.searchsorted(ordered, 2 * torch.arange(classes + 2, device=keys.device).double() - 1.5)
    kept = (config.top_share * starts.diff().double() - 1e-6).ceil().long()  # 0.66 × 100 is a hair over 66
    last_kept = torch.where(kept > 0, ordered[(starts[:-1] + kept - 1).clamp(min=0)], -torch.inf)
    return inside & ((confidence > config.confidence) | (keys <= last_kept[groups]))

"""segfast's own method: the target's visible pixels must keep their classes when their surroundings are masked.

It departs from MIC in two ways. Nothing is learnt under the mask, where a guess can only favour the large classes. And
no source is pasted on the target.
"""

from ..graphs import Tensors
from ..models.segmenter import Segmenter
from . import augment, mixing
from .branches import Branch, Input, Labels, Output
from .config import AdaptConfig
from .losses import dice
from .method import Method


class Adapt(Method):
    def __init__(self, student: Segmenter, config: AdaptConfig = AdaptConfig(), has_target: bool = True) -> None:
        target = [Branch("target", weight=config.target_weight)] * has_target
        super().__init__(student, [Branch("source"), *target], teacher=has_target)
        self.config = config

    def draws(self, crop: int) -> dict[str, int]:
        mask = mixing.mask_cells(crop, self.config.mask_cell) ** 2
        of_target = {"jitter": augment.JITTER_DRAWS, "blur": augment.BLUR_DRAWS, "mask": mask}
        return {"distort": augment.DISTORT_DRAWS} | (of_target if self.teacher else {})

    def schedule(self, step: int, steps: int) -> dict[str, float]:
        return {"teacher_rate": self.config.teacher_rate} if self.teacher else {}

    def inputs(self, batch: Tensors) -> dict[str, Input]:
        target = {"target": self.target(batch)} if self.teacher else {}  # first, so that the teacher starts early
        return {"source": self.source(batch), **target}

    def source(self, batch: Tensors) -> Input:
        labels, weight = batch["source_label"], self.config.dice_weight
        pixels = augment.distort(self.pixels(batch["source_image"]), batch["distort"])

        def overlap(output: Output) -> Tensors:
            return {"dice": weight * dice(output.logits, labels)}

        return Input(self.normalised(pixels, batch["source_inside"]), Labels(labels), overlap if weight else None)

    def target(self, batch: Tensors) -> Input:
        config, pixels, inside = self.config, self.pixels(batch["target_image"]), batch["target_inside"]
        visible = mixing.visible_cells(batch["mask"], pixels.shape[-1], config.mask_cell, config.mask_ratio)

        def labels() -> Labels:
            pseudo = self.weighted_pseudo_labels(batch, config.confidence)
            assert pseudo.weight is not None
            return Labels(pseudo.classes, pseudo.weight * visible[:, 0], pseudo.metrics)

        taught = self.aside(labels)
        altered = augment.blur(augment.jitter(pixels, batch["jitter"], config.jitter), batch["blur"])
        return Input(self.normalised(altered, inside) * visible, taught)

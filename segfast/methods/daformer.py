"""DAFormer: self-training on ClassMix images, held near ImageNet features on thing classes.

Its successors each add a branch: MIC a masked one, and MemCDT, CDTrans and CDTDA those of `cross_domain.py`.
"""

import copy
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ..graphs import Tensors
from ..models.branches import Branches
from ..models.segmenter import Segmenter
from . import augment, mixing
from .branches import Branch, Input, Labels, Output
from .config import DaformerConfig, MaskingConfig
from .losses import feature_distance
from .method import Method


class Daformer(Method):
    things: Tensor

    def __init__(
        self,
        student: Segmenter,
        config: DaformerConfig = DaformerConfig(),
        crosses: Sequence[Branch] = (),
        masking: MaskingConfig | None = None,
    ) -> None:
        """The feature distance holds the model's thing classes near the encoder as it is now."""
        branches = [Branch("source", weight=config.source_weight), Branch("target", weight=config.target_weight)]
        masked = [Branch("masked", weight=masking.masked_weight)] if masking else []
        super().__init__(student, [*branches, *masked, *crosses], teacher=True)
        self.config, self.masking = config, masking
        things = student.config.classes.things if config.feature_distance_weight else ()
        self.frozen = copy.deepcopy(student.encoder).freeze() if things else None
        self.register_buffer("things", torch.tensor(things, dtype=torch.uint8), persistent=False)

    def draws(self, crop: int) -> dict[str, int]:
        draws = {"class_mix": mixing.CLASS_MIX_DRAWS, "jitter": augment.JITTER_DRAWS, "blur": augment.BLUR_DRAWS}
        if self.config.distort_source:
            draws["distort"] = augment.DISTORT_DRAWS
        if self.masking:
            draws["mask"] = mixing.mask_cells(crop, self.masking.mask_cell) ** 2
            draws |= {"masked_jitter": augment.JITTER_DRAWS, "masked_blur": augment.BLUR_DRAWS}
        return draws

    def schedule(self, step: int, steps: int) -> dict[str, float]:
        return {"teacher_rate": max(1 / (step + 1), self.config.teacher_rate)}

    def inputs(self, batch: Tensors) -> dict[str, Input]:
        """The mixed image needs no pseudo-labels, so the teacher and the frozen encoder can run beside the student."""
        labels = batch["source_label"]
        pasted = mixing.class_mix_mask(labels, batch["class_mix"], self.config.mix_share)

        def teach() -> dict[str, Labels]:
            pseudo = self.weighted_pseudo_labels(batch, self.config.confidence)
            assert pseudo.weight is not None
            classes, weight = torch.where(pasted, labels, pseudo.classes), torch.where(pasted, 1, pseudo.weight)
            return {"target": Labels(classes, weight, pseudo.metrics)} | ({"masked": pseudo} if self.masking else {})

        taught = self.aside(teach)
        source = self.normalised(self.source_pixels(batch), batch["source_inside"])
        inputs = {"source": Input(source, Labels(labels), self.feature_distance(source, labels))}

        mixed = self.pixels(torch.where(pasted[:, None], batch["source_image"], batch["target_image"]))
        inside = torch.where(pasted, batch["source_inside"], batch["target_inside"])
        mixed = self.normalised(self.augmented(mixed, batch["jitter"], batch["blur"]), inside)
        inputs["target"] = Input(mixed, lambda: taught()["target"])
        if self.masking:
            inputs["masked"] = Input(self.masked(batch, self.masking), lambda: taught()["masked"])
        return inputs

    def pictures(self, batch: Tensors) -> Tensors:
        """With the teacher's view, which no branch shares."""
        pixels = self.pixels(batch["target_image"])
        seen = {"unmixed": pixels, "pseudo-labels": self.pseudo_labels(pixels, batch["target_inside"])[0]}
        return super().pictures(batch) | seen

    def source_pixels(self, batch: Tensors) -> Tensor:
        """The papers count on ImageNet's weights to see past a change of light. Random ones need the distortion."""
        pixels = self.pixels(batch["source_image"])
        return augment.distort(pixels, batch["distort"]) if self.config.distort_source else pixels

    def augmented(self, pixels: Tensor, jitter_draws: Tensor, blur_draws: Tensor) -> Tensor:
        jittered = augment.jitter(pixels, jitter_draws, self.config.jitter, self.config.jitter_probability)
        return augment.blur(jittered, blur_draws, self.config.blur_probability)

    def masked(self, batch: Tensors, masking: MaskingConfig) -> Tensor:
        """MIC's input: the unmixed target, augmented on its own, with cells set to the mean colour."""
        pixels = self.augmented(self.pixels(batch["target_image"]), batch["masked_jitter"], batch["masked_blur"])
        visible = mixing.visible_cells(batch["mask"], pixels.shape[-1], masking.mask_cell, masking.mask_ratio)
        return self.normalised(pixels, batch["target_inside"]) * visible

    def feature_distance(self, source: Tensor, labels: Tensor) -> Callable[[Output], Tensors] | None:
        if (encoder := self.frozen) is None:
            return None
        frozen = self.aside(lambda: encoder(source, Branches(self.student.ops))[-1], lane=1)

        def loss(output: Output) -> Tensors:
            distance = feature_distance(output.features, frozen(), labels, self.things, self.config.thing_share)
            return {"feature_distance": self.config.feature_distance_weight * distance}

        return loss

"""DAFormer: self-training on ClassMix images, held near ImageNet features on thing classes."""

from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from ..models.branches import Branches, SourceAndTarget
from ..models.segmenter import Segmenter
from ..streams import aside
from . import augment
from .losses import feature_distance
from .method import Backward, Method, Tensors, with_total
from .mixing import CLASS_MIX_DRAWS, class_mix_mask

TEACHER_DECAY = 0.999
PAPER_STEPS = 40_000
CONFIDENT = 0.968
FEATURE_DISTANCE_WEIGHT = 0.005


class Answer(NamedTuple):
    labels: Tensor
    weight: Tensor | None = None
    confident_share: Tensor | None = None


class Lesson(NamedTuple):
    """What one branch sees, and what it should answer. Other networks may still be working that out."""

    images: Tensor
    noise: Tensor
    answer: Callable[[], Answer]
    frozen_features: Callable[[], Tensor] | None = None


class Daformer(Method):
    BRANCH_NAMES: ClassVar[tuple[str, ...]] = ("source", "target")
    AS_ONE_BATCH: ClassVar[type[Branches]] = SourceAndTarget

    things: Tensor

    def __init__(self, student: Segmenter, things: tuple[int, ...], distorts_source: bool = False) -> None:
        """The feature distance holds `things` near the encoder as it is now. Without any, it is off.

        `distorts_source` is for random weights. The papers count on ImageNet's to see past a change of light. Without
        that, the first pseudo-labels follow the source's colours, and self-training keeps their mistakes.
        """
        super().__init__(student, has_teacher=True, has_frozen=bool(things))
        self.distorts_source = distorts_source
        self.register_buffer("things", torch.tensor(things, dtype=torch.uint8), persistent=False)

    def draws_per_item(self) -> dict[str, int]:
        noise = {f"{name}_noise": self.student.noise_size for name in self.BRANCH_NAMES}
        draws = {"class_mix": CLASS_MIX_DRAWS, "jitter": augment.JITTER_DRAWS, "blur": augment.BLUR_DRAWS, **noise}
        return draws | {"distort": augment.DISTORT_DRAWS} if self.distorts_source else draws

    def schedule(self, step: int, steps: int) -> dict[str, float]:
        """A shorter run's teacher follows faster. At the papers' rate it would be much of the untrained student."""
        least = min(1.0, (1 - TEACHER_DECAY) * max(1, PAPER_STEPS / steps))
        return {"teacher_rate": max(1 / (step + 1), least)}

    def step(self, batch: Tensors, backward: Backward) -> Tensors:
        lessons = self.lessons(batch)
        if not self.student.fused:
            terms = self.as_the_authors(lessons, backward)
        elif self.lean:
            terms = {}
            for (name, lesson), branches in zip(lessons.items(), self.in_turn(), strict=True):
                terms |= self.learn({name: lesson}, branches, backward)
        else:
            terms = self.learn(lessons, self.AS_ONE_BATCH(self.student.ops), backward)
        confident_share = lessons["target"].answer().confident_share
        assert confident_share is not None
        return with_total(terms) | {"confident_share": confident_share}

    def pictures(self, batch: Tensors) -> Tensors:
        target, inside = self.pixels(batch["target_image"]), batch["target_inside"]
        mixed = self.mixed(batch, class_mix_mask(batch["source_label"], batch["class_mix"]))
        shown = {"source": self.source_pixels(batch), "label": batch["source_label"], "mixed": mixed}
        return shown | self.seen(target, inside) | {"pseudo-label": self.pseudo_labels(target, inside)[0]}

    def lessons(self, batch: Tensors) -> dict[str, Lesson]:
        """The mixed image needs no pseudo-labels, so the teacher and the frozen encoder can run beside the student."""
        labels, frozen = batch["source_label"], self.frozen
        # A side stream has memory of its own, which the lean order cannot spare.
        teacher_lane, frozen_lane = (0, 1) if self.student.fused and not self.lean else (None, None)
        pasted = class_mix_mask(labels, batch["class_mix"])
        answer = aside(lambda: self.mixed_answer(batch, pasted), labels.device, teacher_lane)
        source = self.normalised(self.source_pixels(batch), batch["source_inside"])
        features = frozen and aside(lambda: frozen(source, Branches(self.student.ops))[-1], labels.device, frozen_lane)

        inside = torch.where(pasted, batch["source_inside"], batch["target_inside"])
        mixed = self.normalised(self.mixed(batch, pasted), inside)
        lessons = {"source": Lesson(source, batch["source_noise"], lambda: Answer(labels), features)}
        return lessons | {name: Lesson(mixed, batch[f"{name}_noise"], answer) for name in self.BRANCH_NAMES[1:]}

    def source_pixels(self, batch: Tensors) -> Tensor:
        pixels = self.pixels(batch["source_image"])
        return augment.distort(pixels, batch["distort"]) if self.distorts_source else pixels

    def mixed(self, batch: Tensors, pasted: Tensor) -> Tensor:
        pixels = self.pixels(torch.where(pasted[:, None], batch["source_image"], batch["target_image"]))
        return augment.blur(augment.jitter(pixels, batch["jitter"]), batch["blur"])

    def mixed_answer(self, batch: Tensors, pasted: Tensor) -> Answer:
        inside = batch["target_inside"]
        pseudo_labels, confidence = self.pseudo_labels(self.pixels(batch["target_image"]), inside)
        share = ((confidence >= CONFIDENT) & inside).sum().to(confidence.dtype) / inside.sum()
        weight = torch.where(pasted, 1, share * (inside & batch["target_trusted_rows"][:, :, None]))
        return Answer(torch.where(pasted, batch["source_label"], pseudo_labels), weight, share)

    def in_turn(self) -> Sequence[Branches]:
        """How each branch attends when it runs alone."""
        return [Branches(self.student.ops)] * 2

    def learn(self, lessons: dict[str, Lesson], branches: Branches, backward: Backward) -> Tensors:
        """These branches as one batch, with one backward pass."""
        terms = self.terms(lessons, branches)
        backward(with_total(terms)["loss"])
        return {name: term.detach() for name, term in terms.items()}

    def as_the_authors(self, lessons: dict[str, Lesson], backward: Backward) -> Tensors:
        """A backward pass after each term."""
        alone = Branches(self.student.ops)
        terms = self.terms({"source": lessons["source"]}, alone)
        for index, term in enumerate(terms.values(), 1):
            backward(term, retain_graph=index < len(terms))
        # Dropping the graph frees what the retained pass kept of the head.
        terms = {name: term.detach() for name, term in terms.items()}
        return terms | self.learn({"target": lessons["target"]}, alone, backward)

    def terms(self, lessons: dict[str, Lesson], branches: Branches) -> Tensors:
        images = torch.cat([lesson.images for lesson in lessons.values()])
        noise = torch.cat([lesson.noise for lesson in lessons.values()])
        logits, features = self.student.segment(images, branches, noise)
        terms = {}
        for (name, lesson), part in zip(lessons.items(), logits, strict=True):
            labels, weight, _ = lesson.answer()
            terms[name] = self.student.ops.upsampled_cross_entropy(part, labels, weight)
            if lesson.frozen_features:  # the source's, which comes first
                distance = feature_distance(features[: len(labels)], lesson.frozen_features(), labels, self.things)
                terms["feature_distance"] = FEATURE_DISTANCE_WEIGHT * distance
        return terms

"""DAFormer: self-training on ClassMix images, held near ImageNet features on thing classes."""

import copy
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from ..models.branches import Branches, SourceAndTarget
from ..models.segmenter import Segmenter
from . import augment, losses
from .method import Backward, Method, Tensors, with_total
from .mixing import CLASS_MIX_DRAWS, class_mix_mask
from .teacher import Teacher

TEACHER_DECAY = 0.999
CONFIDENT = 0.968
FEATURE_DISTANCE_WEIGHT = 0.005


class Lesson(NamedTuple):
    """What one branch sees, and what it should answer."""

    images: Tensor
    labels: Tensor
    weight: Tensor | None
    noise: Tensor

    def loss(self, logits: Tensor) -> Tensor:
        return losses.cross_entropy(losses.log_probabilities(logits, self.labels), self.labels, self.weight)


class Daformer(Method):
    BRANCH_NAMES: ClassVar[tuple[str, ...]] = ("source", "target")
    AS_ONE_BATCH: ClassVar[type[Branches]] = SourceAndTarget

    things: Tensor

    def __init__(self, student: Segmenter, things: tuple[int, ...]) -> None:
        """The feature distance holds `things` near the encoder as it is now. Without any, it is off."""
        super().__init__(student)
        self.teacher = Teacher(student)
        self.frozen = copy.deepcopy(student.encoder).requires_grad_(False) if things else None
        self.register_buffer("things", torch.tensor(things, dtype=torch.uint8), persistent=False)

    def draws_per_item(self) -> dict[str, int]:
        noise = {f"{name}_noise": self.student.noise_size for name in self.BRANCH_NAMES}
        return {"class_mix": CLASS_MIX_DRAWS, "jitter": augment.JITTER_DRAWS, "blur": augment.BLUR_DRAWS, **noise}

    def schedule(self, step: int) -> dict[str, float]:
        return {"teacher_rate": max(1 / (step + 1), 1 - TEACHER_DECAY)}

    def step(self, batch: Tensors, backward: Backward) -> Tensors:
        self.teacher.follow(self.student, batch["teacher_rate"])
        lessons, confident_share = self.lessons(batch)
        terms = self.together(lessons, backward) if self.student.fused else self.in_turn(lessons, backward)
        return with_total(terms) | {"confident_share": confident_share}

    def lessons(self, batch: Tensors) -> tuple[dict[str, Lesson], Tensor]:
        source, target = self.pixels(batch["source_image"]), self.pixels(batch["target_image"])
        labels, source_inside, target_inside = batch["source_label"], batch["source_inside"], batch["target_inside"]
        pseudo_labels, confidence = self.teacher.pseudo_labels(self.normalised(target, target_inside))
        share = ((confidence >= CONFIDENT) & target_inside).sum().to(confidence.dtype) / target_inside.sum()

        pasted = class_mix_mask(labels, batch["class_mix"])
        mixed = torch.where(pasted[:, None], source, target)
        mixed = augment.blur(augment.jitter(mixed, batch["jitter"]), batch["blur"])
        mixed_lesson = (
            self.normalised(mixed, torch.where(pasted, source_inside, target_inside)),
            torch.where(pasted, labels, pseudo_labels),
            torch.where(pasted, 1, share * (target_inside & batch["target_trusted_rows"][:, :, None])),
        )
        lessons = {"source": Lesson(self.normalised(source, source_inside), labels, None, batch["source_noise"])}
        return lessons | {name: Lesson(*mixed_lesson, batch[f"{name}_noise"]) for name in self.BRANCH_NAMES[1:]}, share

    def together(self, lessons: dict[str, Lesson], backward: Backward) -> Tensors:
        """Every branch in one batch, with one backward pass."""
        logits, features = self.student.segment(
            torch.cat([lesson.images for lesson in lessons.values()]),
            self.AS_ONE_BATCH(self.student.ops),
            torch.cat([lesson.noise for lesson in lessons.values()]),
        )
        terms = {name: lessons[name].loss(part) for name, part in zip(lessons, logits, strict=True)}
        if self.frozen is not None:
            terms["feature_distance"] = self.feature_distance(
                features[: len(features) // len(lessons)], lessons["source"]
            )
        backward(with_total(terms)["loss"])
        return terms

    def in_turn(self, lessons: dict[str, Lesson], backward: Backward) -> Tensors:
        """The authors' order: a backward pass after each term."""
        source, alone = lessons["source"], Branches(self.student.ops)
        (logits,), features = self.student.segment(source.images, alone, source.noise)
        terms = {"source": source.loss(logits)}
        backward(terms["source"], retain_graph=self.frozen is not None)
        if self.frozen is not None:
            terms["feature_distance"] = self.feature_distance(features, source)
            backward(terms["feature_distance"])
        # Dropping the graph frees what the retained pass kept of the head.
        terms = {name: term.detach() for name, term in terms.items()}
        del logits, features
        return terms | {"target": self.learn(lessons["target"], alone, backward)}

    def learn(self, lesson: Lesson, branches: Branches, backward: Backward) -> Tensor:
        (logits,), _ = self.student.segment(lesson.images, branches, lesson.noise)
        loss = lesson.loss(logits)
        backward(loss)
        return loss

    def feature_distance(self, features: Tensor, source: Lesson) -> Tensor:
        assert self.frozen is not None
        frozen = self.frozen(source.images, Branches(self.student.ops))[-1]
        return FEATURE_DISTANCE_WEIGHT * losses.feature_distance(features, frozen, source.labels, self.things)

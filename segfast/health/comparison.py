"""Several models on one dataset, frame by frame: what each predicts, how sure it is, and where they differ."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import cv2
import numpy as np

from ..classes import Classes
from ..console import track
from ..data.class_lists import read_classes
from ..data.dataset import Array, Dataset, Pixels
from ..data.geometry import resize, working_size
from ..data.layouts import holds
from ..data.matching import matched
from ..data.request import Request
from ..data.survey import check_label_totals
from ..data.video import with_video_frames
from ..errors import SegfastError
from ..inference.inputs import open_input
from ..inference.predictor import Predictor
from ..inference.scores import Scores, confusion
from .sheet import ROWS, TILE_HEIGHT

CONFIDENT = 0.968  # DAFormer's threshold, which a run's `confident_share` uses too


def _no_counts() -> Array:
    return np.zeros((256, 256), np.int64)


@dataclass
class Tally:
    """One model's totals. Each matrix counts pixels, and its columns are this model's classes."""

    name: str
    against_first: Array = field(default_factory=_no_counts)  # rows are the first model's classes
    against_labels: Array = field(default_factory=_no_counts)
    confidence_sum: float = 0
    confident_pixels: int = 0

    @property
    def pixels(self) -> int:
        return int(self.against_first.sum())

    @property
    def shares(self) -> Array:
        return self.against_first.sum(0) / self.pixels

    @property
    def changed_share(self) -> float:
        return 1 - int(self.against_first.trace()) / self.pixels


class Example(NamedTuple):
    """A frame and its masks, at the size of a tile."""

    changed_share: float  # of pixels on which any model differs from the first
    order: int  # breaks ties, in favour of the earlier frame
    name: str
    pixels: Pixels
    masks: list[Array]


@dataclass(frozen=True)
class Comparison:
    dataset: Dataset
    classes: Classes
    tallies: list[Tally]
    examples: list[Example]  # those that differ most, first

    @property
    def has_labels(self) -> bool:
        return self.dataset.read_label is not None

    def scores(self, tally: Tally) -> Scores:
        return Scores(self.classes, tally.against_labels)


def compare(
    models: Sequence[str],
    data: Path,
    split: Literal["train", "val"] | None = None,
    classes: Path | None = None,
    depth_unit: str | None = None,
    **options: Any,
) -> Comparison:
    """The first model is the one that the others are set against. Memory does not grow with the frames."""
    predictors, tallies = [Predictor.load(name, **options) for name in models], [Tally(name) for name in models]
    request = Request(
        split or "val",
        classes=read_classes(classes) if classes else None,
        assumed_classes=predictors[0].classes,
        depth_unit=depth_unit,
    )
    takes_depth = any(predictor.model.config.takes_depth for predictor in predictors)
    dataset = open_input(data, replace(request, labels=holds(data, request, "label"), depth=takes_depth), split)
    dataset = with_video_frames(dataset)
    for name, predictor in zip(models, predictors, strict=True):
        if reason := predictors[0].classes.disagreement(predictor.classes):
            raise SegfastError(f"{models[0]} and {name} have different classes: {reason}.")
    dataset = matched(dataset, predictors[0].classes)

    examples: list[Example] = []
    views = (_as_read_by(predictor, dataset, reads_labels=not place) for place, predictor in enumerate(predictors))
    streams = zip(*map(Predictor.confident_masks, predictors, views), strict=True)
    for index, answers in enumerate(track(streams, "Comparing", len(dataset))):
        pixels, masks = answers[0][0], [mask for _, mask, _ in answers]
        for tally, (_, mask, confidence) in zip(tallies, answers, strict=True):
            tally.against_first += confusion(masks[0], mask)
            tally.confidence_sum += float(confidence.sum(dtype=np.float64))
            tally.confident_pixels += int(np.count_nonzero(confidence >= CONFIDENT))
            if pixels.label is not None:
                tally.against_labels += confusion(pixels.label, mask)
        rank = float(changed(masks).mean()), -index
        if len(examples) < ROWS or rank > examples[0][:2]:
            keep = heapq.heappush if len(examples) < ROWS else heapq.heapreplace
            keep(examples, Example(*rank, dataset.frames[index].name, *_shrunk(pixels, masks)))
    if dataset.read_label:
        check_label_totals(dataset, tallies[0].against_labels.sum(1))
    return Comparison(dataset, predictors[0].classes, tallies, sorted(examples, reverse=True))


def changed(masks: Sequence[Array]) -> Array:
    return np.logical_or.reduce([mask != masks[0] for mask in masks[1:]])


def _as_read_by(predictor: Predictor, dataset: Dataset, reads_labels: bool) -> Dataset:
    read_depth = dataset.read_depth if predictor.model.config.takes_depth else None
    read_label = dataset.read_label if reads_labels else None
    return predictor.prepared(replace(dataset, read_label=read_label, read_depth=read_depth))


def _shrunk(pixels: Pixels, masks: Sequence[Array]) -> tuple[Pixels, list[Array]]:
    size = working_size(pixels.image.shape[:2], TILE_HEIGHT)
    small = [cv2.resize(mask, size[::-1], interpolation=cv2.INTER_NEAREST_EXACT) for mask in masks]
    return resize(pixels._replace(depth=None), size), small

"""Intersection over union, from one confusion matrix for the whole dataset."""

from dataclasses import dataclass, field, replace
from typing import Any

import cv2
import numpy as np
from rich.table import Table
from rich.text import Text
from torch import distributed

from ..classes import CITYSCAPES, IGNORE, Classes
from ..console import track
from ..data.dataset import Array, Dataset, Pixels
from ..data.matching import matched
from ..errors import SegfastError
from .predictor import Predictor
from .views import Views

# SYNTHIA has no terrain, truck or train. Its 13-class score also leaves out wall, fence and pole.
CITYSCAPES_SUBSETS = {16: (9, 14, 16), 13: (3, 4, 5, 9, 14, 16)}
EXACT_IN_FLOAT32 = 2**24


def confusion(label: Array, mask: Array) -> Array:
    """(256, 256) pixel counts; rows are the truth."""
    counts = np.zeros((256, 256), np.int64)
    rows = EXACT_IN_FLOAT32 // label.shape[1]  # OpenCV's counts are floats; unlike bincount, it releases the GIL
    for top in range(0, len(label), rows):
        planes = [label[top : top + rows], mask[top : top + rows]]
        counts += cv2.calcHist(planes, [0, 1], None, [256, 256], [0, 256, 0, 256]).astype(np.int64)
    return counts


@dataclass(frozen=True)
class Scores:
    classes: Classes
    counts: Array  # as from `confusion`
    dataset: str = ""  # a benchmark's name, or a folder's
    split: str = ""  # empty where the dataset has none
    frames: int = 0
    views: Views = field(default_factory=Views)

    def iou(self) -> list[float | None]:
        """In percent. None for a class that is neither in the truth nor predicted on a labelled pixel."""
        counts = self.counts[: len(self.classes), : len(self.classes)]
        unions = counts.sum(0) + counts.sum(1) - counts.diagonal()
        return [
            float(100 * hits / union) if union else None for hits, union in zip(counts.diagonal(), unions, strict=True)
        ]

    def miou(self, without: tuple[int, ...] = ()) -> float | None:
        scored = self._scored(without)
        return sum(scored) / len(scored) if scored else None

    def subset_mious(self) -> dict[int, float | None]:
        return {size: self.miou(without) for size, without in self._subsets().items()}

    def title(self) -> str:
        frames = f"{self.frames} frame{'s' * (self.frames != 1)}"
        return f"{self.dataset} {self.split}".strip() + f", {frames}, {self.views}" if self.frames else ""

    def as_json(self) -> dict[str, Any]:
        return {
            "dataset": self.dataset,
            "split": self.split or None,
            "frames": self.frames,
            "classes": len(self.classes),
            **{name: getattr(self.views, name) for name in ("short_side", "window", "stride", "flip")},
            "miou": self.miou(),
            **{f"miou_{size}": miou for size, miou in self.subset_mious().items()},
            "iou": dict(zip(self.classes.names, self.iou(), strict=True)),
            "pixels": int(self.counts[:IGNORE].sum()),
        }

    def as_table(self) -> Table:
        table = Table("Class", "IoU", title=Text(self.title()) or None)
        table.columns[1].justify = "right"
        for name, iou in zip(self.classes.names, self.iou(), strict=True):
            table.add_row(name, percent(iou))
        table.add_section()
        table.add_row(self.mean_label(), percent(self.miou()))
        for without in self._subsets().values():
            table.add_row(self.mean_label(without), percent(self.miou(without)))
        return table

    def mean_label(self, without: tuple[int, ...] = ()) -> str:
        """Names the class set, and how many of it the mean is over if some are absent."""
        size, scored = len(self.classes) - len(without), len(self._scored(without))
        present, whose = "" if scored == size else f"{scored} of ", "SYNTHIA's " if without else ""
        return f"mIoU, {present}{whose}{size} classes"

    def _scored(self, without: tuple[int, ...]) -> list[float]:
        return [iou for index, iou in enumerate(self.iou()) if iou is not None and index not in without]

    def _subsets(self) -> dict[int, tuple[int, ...]]:
        return CITYSCAPES_SUBSETS if self.classes.names == CITYSCAPES.names else {}


def percent(score: float | None) -> str:
    return "absent" if score is None else f"{score:.1f}"


def score(predictor: Predictor, dataset: Dataset, group: distributed.ProcessGroup | None = None) -> Scores:
    """With a `group`, each of its ranks must call this. They share out the frames, and all get the same result."""
    dataset = matched(dataset, predictor.classes)
    counts = _count(predictor, dataset) if group is None else _count_in_group(predictor, dataset, group)
    name = dataset.layout if dataset.is_street_benchmark else dataset.root.name
    views = replace(predictor.views, short_side=predictor.short_side(dataset))
    return Scores(dataset.classes or predictor.classes, counts, name, dataset.split, len(dataset), views)


def _count(predictor: Predictor, dataset: Dataset, shows_progress: bool = True) -> Array:
    def count(_: int, pixels: Pixels, mask: Array) -> Array:
        assert pixels.label is not None
        return confusion(pixels.label, mask)

    each = predictor.map(count, [dataset])
    return sum(track(each, "Scoring", len(dataset)) if shows_progress else each, np.zeros((256, 256), np.int64))


def _count_in_group(predictor: Predictor, dataset: Dataset, group: distributed.ProcessGroup) -> Array:
    rank, ranks = group.rank(), group.size()
    outcome: Array | Exception
    try:
        outcome = _count(predictor, replace(dataset, frames=dataset.frames[rank::ranks]), shows_progress=rank == 0)
    except (SegfastError, OSError) as error:  # a bad file stops every rank, and leaves none waiting
        outcome = error
    outcomes: list[Any] = [None] * ranks
    distributed.all_gather_object(outcomes, outcome, group)
    for each in outcomes:
        if isinstance(each, Exception):
            raise each
    return np.sum(outcomes, 0)

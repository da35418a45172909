"""Intersection over union, from one confusion matrix for the whole dataset."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from rich.table import Table

from ..classes import CITYSCAPES, IGNORE, Classes
from ..data.dataset import Array, Dataset
from ..data.survey import check_label_totals
from ..errors import SegfastError
from .predictor import Predictor

# SYNTHIA has no terrain, truck or train. Its 13-class score also leaves out wall, fence and pole.
CITYSCAPES_SUBSETS = {16: (9, 14, 16), 13: (3, 4, 5, 9, 14, 16)}


def confusion(label: Array, mask: Array) -> Array:
    """(256, 256) pixel counts; rows are the truth."""
    return np.bincount((label.astype(np.uint16) << 8 | mask).ravel(), minlength=256 * 256).reshape(256, 256)


@dataclass(frozen=True)
class Scores:
    classes: Classes
    counts: Array  # as from `confusion`

    def iou(self) -> list[float | None]:
        """In percent. None for a class that is neither in the truth nor predicted on a labelled pixel."""
        counts = self.counts[: len(self.classes), : len(self.classes)]
        unions = counts.sum(0) + counts.sum(1) - counts.diagonal()
        return [
            float(100 * hits / union) if union else None for hits, union in zip(counts.diagonal(), unions, strict=True)
        ]

    def miou(self, without: tuple[int, ...] = ()) -> float | None:
        scored = [iou for index, iou in enumerate(self.iou()) if iou is not None and index not in without]
        return sum(scored) / len(scored) if scored else None

    def subset_mious(self) -> dict[int, float | None]:
        subsets = CITYSCAPES_SUBSETS if self.classes.names == CITYSCAPES.names else {}
        return {size: self.miou(without) for size, without in subsets.items()}

    def as_json(self) -> dict[str, Any]:
        return {
            "miou": self.miou(),
            **{f"miou_{size}": miou for size, miou in self.subset_mious().items()},
            "iou": dict(zip(self.classes.names, self.iou(), strict=True)),
            "pixels": int(self.counts[:IGNORE].sum()),
        }

    def as_table(self) -> Table:
        table = Table("Class", "IoU")
        table.columns[1].justify = "right"
        for name, iou in zip(self.classes.names, self.iou(), strict=True):
            table.add_row(name, percent(iou))
        table.add_section()
        scored = sum(iou is not None for iou in self.iou())
        present = "" if scored == len(self.classes) else f"{scored} of "
        table.add_row(f"mIoU, {present}{len(self.classes)} classes", percent(self.miou()))
        for size, miou in self.subset_mious().items():
            table.add_row(f"mIoU, SYNTHIA's {size} classes", percent(miou))
        return table


def percent(score: float | None) -> str:
    return "absent" if score is None else f"{score:.1f}"


def check_same_classes(model_classes: Classes, dataset: Dataset) -> None:
    if dataset.classes and (reason := model_classes.disagreement(dataset.classes)):
        raise SegfastError(f"The model and {dataset.root} have different classes: {reason}.")


def score(predictor: Predictor, dataset: Dataset) -> Scores:
    check_same_classes(predictor.model.config.classes, dataset)
    counts = np.zeros((256, 256), np.int64)
    for _, pixels, mask in predictor.masks(dataset, "Scoring"):
        assert pixels.label is not None
        counts += confusion(pixels.label, mask)
    check_label_totals(dataset, counts.sum(1))
    return Scores(dataset.classes or predictor.model.config.classes, counts)

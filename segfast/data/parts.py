"""A dataset's images, labels and depth, each as training wants it: shrunk, and summed up."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from ..files import DIGEST_LENGTH, file_digest
from .dataset import Array, Dataset, Frame, Size
from .excerpts import Source
from .geometry import resize_image, resize_plane, working_size
from .images import read_image
from .labels import count_values

DEPTH_SAMPLES = 257  # from each frame; a prime, so that they do not line up in columns


class Facts(NamedTuple):
    """All that a survey needs of one file."""

    size: Size  # as stored
    summary: list[float]  # a label's pixels of each value, or a sample of the valid depth
    digest: str  # of its bytes, which tells whether two files are the same wherever they lie


@dataclass(frozen=True)
class Part:
    """No part depends on another, so one cached image serves with and without its label and depth."""

    name: Literal["image", "label", "depth"]
    read: Callable[[Any], Array]
    short_side: int | None
    exact_size: Size | None
    companion_of: Callable[[Path], Path] | None = None  # a second file that `read` depends on

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float32 if self.name == "depth" else np.uint8)

    def path(self, frame: Frame) -> Source | None:
        return getattr(frame, self.name)

    def shape(self, stored: Size) -> tuple[int, ...]:
        """Once shrunk."""
        exact = self.exact_size
        size = exact if exact and min(np.subtract(stored, exact)) >= 0 else working_size(stored, self.short_side)
        return (*size, 3) if self.name == "image" else size

    def shrunk(self, array: Array) -> Array:
        height, width, *_ = self.shape(array.shape[:2])
        return (resize_image if self.name == "image" else resize_plane)(array, (height, width))

    def measure(self, source: Source) -> tuple[Array, Facts]:
        array = self.read(source)
        return array, self.facts(array, file_digest(source) if isinstance(source, Path) else source.digest)

    def facts(self, array: Array, digest: str | None = None) -> Facts:
        """An array that comes from no file of its own is its own digest's subject."""
        digest = digest or hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()[:DIGEST_LENGTH]
        summary = np.zeros(0)
        if self.name == "label":
            summary = count_values(array)
        elif self.name == "depth":
            valid = array[array > 0]
            summary = valid[np.linspace(0, len(valid) - 1, min(len(valid), DEPTH_SAMPLES)).astype(int)]
        return Facts(array.shape[:2], summary.tolist(), digest)

    def identity(self) -> str:
        """Everything but the file itself that decides what it decodes to."""
        return json.dumps([self.read, self.short_side, self.exact_size], default=_described)


def _described(value: Any) -> Any:
    if callable(value):
        call = partial(value)  # takes over the function and arguments of one that is partial already
        return [call.func.__qualname__, call.args, call.keywords]
    return value.tolist() if hasattr(value, "tolist") else repr(value)


def parts_of(dataset: Dataset) -> list[Part]:
    sizing = dataset.short_side, dataset.training_size
    parts = [Part("image", partial(read_image, reading=dataset.reading), *sizing)]
    if dataset.read_label:
        parts.append(Part("label", dataset.read_label, *sizing))
    if dataset.read_depth:
        parts.append(Part("depth", dataset.read_depth, *sizing, dataset.calibration_of))
    return parts

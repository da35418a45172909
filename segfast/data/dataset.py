"""A dataset: which files make up each frame, and how they are read."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import cv2
from numpy.typing import NDArray

from ..classes import Classes
from ..errors import SegfastError
from .images import read_image

Array = NDArray[Any]


@dataclass(frozen=True)
class Frame:
    name: str  # unique in its dataset; may have folders in it
    image: Path
    label: Path | None = None
    depth: Path | None = None
    place: str = ""  # frames of one place stay on one side of a split


class Pixels(NamedTuple):
    image: Array  # (H, W, 3) uint8 RGB
    label: Array | None  # (H, W) uint8 class ids, 255 to ignore
    depth: Array | None  # (h, w) float32 metres, NaN in holes; the image's shape, at any size


@dataclass(frozen=True)
class Dataset:
    """Labels and depth are opened only if the dataset was asked for them, and so has their readers."""

    layout: str
    root: Path
    frames: tuple[Frame, ...]
    classes: Classes | None = None
    read_label: Callable[[Path], Array] | None = None
    read_depth: Callable[[Path], Array] | None = None
    split: str = ""  # the benchmark's split that was read; empty where there are none
    is_street_benchmark: bool = False  # the papers' thresholds apply as they are
    short_side: int | None = None  # larger frames are shrunk to this
    untrusted_bands: tuple[float, float] = (0, 0)  # shares of the height, top and bottom, with no pseudo-labels
    stretches_labels: bool = False  # a label of another size than its image shows the same view

    def __len__(self) -> int:
        return len(self.frames)

    def read(self, index: int) -> Pixels:
        frame = self.frames[index]
        image = read_image(frame.image)
        height, width = image.shape[:2]
        label = self.read_label(frame.label) if self.read_label and frame.label else None
        depth = self.read_depth(frame.depth) if self.read_depth and frame.depth else None
        if label is not None and label.shape != (height, width):
            if not self.stretches_labels:
                raise SegfastError(
                    f"{frame.label} is {_size(label)}, but its image is {_size(image)}. Give both one size."
                )
            label = cv2.resize(label, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
        if depth is not None and abs(depth.shape[1] * height / (depth.shape[0] * width) - 1) > 0.02:
            raise SegfastError(
                f"{frame.depth} is {_size(depth)}, but its image is {_size(image)}. Align depth with colour."
            )
        return Pixels(image, label, depth)


def _size(array: Array) -> str:
    return f"{array.shape[1]}×{array.shape[0]}"

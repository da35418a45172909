"""A dataset: which files make up each frame, and how they are read."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import cv2
from numpy.typing import NDArray

from ..classes import Classes
from ..reading import Reading
from .excerpts import Source
from .faults import Fault, refuse
from .images import Header, read_bands, read_header, read_image

Array = NDArray[Any]
Size = tuple[int, int]  # height, width

DEPTH_SHAPE_TOLERANCE = 0.02
TYPICAL_PIXELS = 2048 * 1024


@dataclass(frozen=True)
class Frame:
    name: str  # unique in its dataset; may have folders in it
    image: Source
    label: Source | None = None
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
    read_label: Callable[..., Array] | None = None
    read_depth: Callable[[Path], Array] | None = None
    calibration_of: Callable[[Path], Path] | None = None  # a second file that `read_depth` reads, if it is there
    reading: Reading = Reading()  # of its images; `measured` completes it
    split: str = ""  # the split that was read; empty where there are none
    is_street_benchmark: bool = False  # the papers' thresholds apply as they are
    short_side: int | None = None  # larger frames are shrunk to this
    training_size: Size | None = None  # or, for training, to exactly this
    untrusted_bands: tuple[float, float] = (0, 0)  # shares of the height, top and bottom, with no pseudo-labels
    stretches_labels: bool = False  # a label of another size than its image shows the same view
    cache: Path | None = None  # for surveys and crops; `read` never uses it
    faults: tuple[Fault, ...] = ()  # those that the files' names show
    notes: tuple[str, ...] = ()  # what was passed over
    how_labelled: str = ""  # for a report: how the labels are read, and where the classes come from

    def __len__(self) -> int:
        return len(self.frames)

    def read(self, index: int) -> Pixels:
        """At full size, from the files themselves."""
        frame = self.frames[index]
        image = read_image(frame.image, self.reading)
        label = self.read_label(frame.label) if self.read_label and frame.label else None
        depth = self.read_depth(frame.depth) if self.read_depth and frame.depth else None
        size = image.shape[:2]
        refuse(self.size_faults(frame, size, *(None if plane is None else plane.shape for plane in (label, depth))))
        if label is not None and label.shape != size:
            label = cv2.resize(label, size[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        return Pixels(image, label, depth)

    def bands(self, index: int) -> Array:
        """The image before any range is applied."""
        return read_bands(self.frames[index].image, self.reading.bands)

    def header(self, index: int) -> Header:
        """Without decoding the image."""
        image = self.frames[index].image
        return read_header(image) if isinstance(image, Path) else Header(TYPICAL_PIXELS, is_plain=True)

    def size_faults(self, frame: Frame, image: Size, label: Size | None, depth: Size | None) -> Iterator[Fault]:
        def fault(path: Source | None, size: Size, remedy: str) -> Fault:
            if size == image[::-1]:
                remedy = "Turn it to match the image as a viewer shows it, after the camera's rotation."
            return Fault(remedy, f"{path} is {size_text(size)}, but its image is {size_text(image)}. {remedy}")

        if label and label != image and not self.stretches_labels:
            yield fault(frame.label, label, "Give both one size.")
        if depth and abs(depth[1] * image[0] / (depth[0] * image[1]) - 1) > DEPTH_SHAPE_TOLERANCE:
            yield fault(frame.depth, depth, "Align depth with colour.")


def size_text(size: Size) -> str:
    return f"{size[1]}×{size[0]}"

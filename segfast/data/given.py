"""Images, labels, depth and datasets as a Python caller has them -> the same pixels that files would give."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from ..classes import Classes
from ..errors import SegfastError
from ..reading import Reading
from .bands import chosen_bands, to_rgb
from .config import Items
from .dataset import TYPICAL_PIXELS, Array, Dataset, Frame, Pixels
from .excerpts import Source
from .faults import refuse
from .images import Header, pillow_bands, read_bands
from .label_readers import SAMPLED_FILES, choose_reader
from .labels import checked_ids
from .parallel import spread
from .ranges import Sample, Values, sample_faults
from .request import Request

GivenImage = str | os.PathLike[str] | Image.Image | Array | Tensor
SAMPLED_ITEMS = 32


@dataclass(frozen=True)
class GivenDataset(Dataset):
    """A frame's name is its item's index. Its paths are only what messages call it."""

    items: Items = ()

    def read(self, index: int) -> Pixels:
        frame, item = self.frames[index], self._item(index)
        with _naming(frame):
            image = as_rgb(item["image"], self.reading)
            depth = _as_metres(item["depth"]) if frame.depth else None
        label = self.read_label(item["label"], frame.label) if self.read_label else None
        sizes = (None if plane is None else plane.shape for plane in (label, depth))
        refuse(self.size_faults(frame, image.shape[:2], *sizes))
        return Pixels(image, label, depth)

    def bands(self, index: int) -> Array:
        image = self._item(index)["image"]
        with _naming(self.frames[index]):
            return _as_bands(image, self.reading.bands)

    def header(self, index: int) -> Header:
        """Only reading an item would tell, so a few stand for all."""
        return Header(TYPICAL_PIXELS, is_plain=index % -(-len(self) // SAMPLED_ITEMS) > 0)

    def _item(self, index: int) -> Mapping[str, Any]:
        frame = self.frames[index]
        item = _as_mapping(self.items[int(frame.name)])
        for part in ("image", "label", "depth"):
            if getattr(frame, part) and item.get(part) is None:
                raise SegfastError(f"{frame.image} has no {part}. Give each item as (image, label), or as a dict.")
        return item


@contextmanager
def _naming(frame: Frame) -> Iterator[None]:
    try:
        yield
    except SegfastError as error:
        raise SegfastError(f"{frame.image}: {error}") from None


def open_items(items: Items, request: Request, name: str) -> GivenDataset:
    if not len(items):
        raise SegfastError(f"{name} is empty.")

    def frame(index: int) -> Frame:
        label, depth = (Path(f"the {part} of {name}[{index}]") for part in ("label", "depth"))
        return Frame(
            str(index), Path(f"{name}[{index}]"), label if request.labels else None, depth if request.depth else None
        )

    classes = (request.classes or request.assumed_classes) if request.labels else None
    frames = tuple(map(frame, range(len(items))))
    read_label = _Labels(items, classes).read if request.labels else None
    return GivenDataset(
        "folder",
        Path(name),
        frames,
        classes,
        read_label,
        reading=request.reading,
        short_side=request.short_side,
        items=items,
    )


def as_rgb(image: GivenImage, reading: Reading) -> Array:
    return to_rgb(_as_bands(image, reading.bands), reading.value_range, _name_of(image))


def as_pixels(image: GivenImage, metres: Array | None, takes_depth: bool, reading: Reading) -> Pixels:
    """One image on its own, held to the checks that a dataset gets. Its range is never measured."""
    if takes_depth != (metres is not None):
        raise SegfastError(
            "This model is RGB-D. Pass depth in metres after the image."
            if takes_depth
            else "This model takes colour only. Pass no depth."
        )
    bands, name = _as_bands(image, reading.bands), _name_of(image)
    samples = [Sample.of(bands, name)]
    refuse(sample_faults(samples))
    if reading.value_range and (values := Values.of(samples)):
        refuse(values.faults(reading.value_range, name))
    rgb = to_rgb(bands, reading.value_range, name)
    return Pixels(rgb, None, None if metres is None else _as_metres(metres, rgb.shape[:2]))


def _as_bands(image: GivenImage, numbers: tuple[int, ...] | None) -> Array:
    """A tensor is as torchvision has it: channels first, and floats are a picture that runs from 0 to 1."""
    if isinstance(image, str | os.PathLike):
        return read_bands(Path(image).expanduser(), numbers)
    if isinstance(image, Image.Image):
        image = pillow_bands(image.copy())
    if isinstance(image, Tensor) and image.numel():
        if image.is_floating_point():
            if not (image.min() >= 0 and image.max() <= 1):
                raise SegfastError("An image of floats must run from 0 to 1. Leave it to segfast to normalise it.")
            image = (255 * image.float()).round().to(torch.uint8)
        image = image.permute(1, 2, 0) if image.ndim == 3 and _has_bands_first(image.shape) else image
    array = _as_array(image)
    is_image = array.ndim == 2 or (array.ndim == 3 and (array.shape[2] <= 4 or not _has_bands_first(array.shape)))
    if not (is_image and array.size and array.dtype.kind in "uif"):
        raise SegfastError(
            "An image must be a file, a Pillow image, a (bands, height, width) tensor, or a (height, width, bands) "
            f"array such as uint8 RGB, not {array.shape} {array.dtype}."
        )
    return chosen_bands(iter([np.atleast_3d(array)]), numbers, _name_of(image))


def _has_bands_first(shape: tuple[int, ...]) -> bool:
    return shape[0] in (1, 3) or shape[0] < min(shape[1:])


def _name_of(image: GivenImage) -> str:
    return os.fspath(image) if isinstance(image, str | os.PathLike) else "the image"


def _as_metres(given: Any, size: tuple[int, ...] | None = None) -> Array:
    """As in a file, whatever is not a finite distance is a hole."""
    depth = _as_plane(given)
    # Whole numbers are millimetres more often than not.
    if depth.dtype.kind != "f" or depth.ndim != 2 or depth.shape != (size or depth.shape):
        wanted = size or "(height, width)"
        raise SegfastError(f"Depth must be {wanted} floats, in metres, not {depth.shape} {depth.dtype}.")
    return np.where(np.isfinite(depth) & (depth > 0), depth, np.nan).astype(np.float32)


@dataclass
class _Labels:
    items: Items
    classes: Classes | None

    def read(self, given: Any, name: Source) -> Array:
        if isinstance(given, str | os.PathLike):
            return self._read_file(Path(given).expanduser())
        ids = _as_plane(ImageOps.exif_transpose(given) if isinstance(given, Image.Image) else given)
        if ids.dtype.kind not in "iub" or ids.ndim != 2 or not ids.size:
            raise SegfastError(f"{name} is {ids.shape} {ids.dtype}. Give class ids, as (height, width) whole numbers.")
        return checked_ids(np.ascontiguousarray(ids), self.classes, name)

    @cached_property
    def _read_file(self) -> Callable[[Path], Array]:
        items = (_as_mapping(self.items[index]) for index in spread(range(len(self.items)), SAMPLED_FILES))
        labels = (item.get("label") for item in items)
        paths = [Path(label).expanduser() for label in labels if isinstance(label, str | os.PathLike)]
        return choose_reader(paths, self.classes).read


def _as_mapping(item: Any) -> Mapping[str, Any]:
    if isinstance(item, Mapping):
        return item
    return dict(zip(("image", "label"), item if isinstance(item, tuple | list) else [item], strict=False))


def _as_plane(given: Any) -> Array:
    array = _as_array(given)
    return array.squeeze(0 if len(array) == 1 else 2) if array.ndim == 3 and 1 in array.shape[::2] else array


def _as_array(given: Any) -> Array:
    return given.numpy(force=True) if isinstance(given, Tensor) else np.asarray(given)

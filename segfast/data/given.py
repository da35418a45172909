"""Images, labels, depth and datasets as a Python caller has them -> the same pixels that files would give."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from ..classes import Classes
from ..errors import SegfastError
from .config import Items
from .dataset import Array, Dataset, Frame, Pixels
from .excerpts import Source
from .faults import refuse
from .images import read_image
from .labels import checked_ids, read_own_label
from .request import Request

GivenImage = str | os.PathLike[str] | Image.Image | Array | Tensor
TYPICAL_PIXELS = 2048 * 1024


@dataclass(frozen=True)
class GivenDataset(Dataset):
    """A frame's name is its item's index. Its paths are only what messages call it."""

    items: Items = ()

    def read(self, index: int) -> Pixels:
        frame = self.frames[index]
        item = self.items[int(frame.name)]
        if not isinstance(item, Mapping):
            item = dict(zip(("image", "label"), item if isinstance(item, tuple | list) else [item], strict=False))
        for part in ("image", "label", "depth"):
            if getattr(frame, part) and item.get(part) is None:
                raise SegfastError(f"{frame.image} has no {part}. Give each item as (image, label), or as a dict.")
        try:
            image = as_rgb(item["image"])
            depth = _as_metres(item["depth"]) if frame.depth else None
        except SegfastError as error:
            raise SegfastError(f"{frame.image}: {error}") from None
        label = _as_label(item["label"], self.classes, frame.label) if frame.label else None
        sizes = (None if plane is None else plane.shape for plane in (label, depth))
        refuse(self.size_faults(frame, image.shape[:2], *sizes))
        return Pixels(image, label, depth)

    def pixel_count(self, index: int) -> int:
        """Only reading it would tell."""
        return TYPICAL_PIXELS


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
    return GivenDataset("folder", Path(name), frames, classes, short_side=request.short_side, items=items)


def as_rgb(image: GivenImage) -> Array:
    """A tensor is as torchvision has it: channels first, and either uint8 or floats from 0 to 1."""
    if isinstance(image, str | os.PathLike):
        return read_image(Path(image).expanduser())
    if isinstance(image, Image.Image) and not image.mode.startswith(("I", "F")):  # convert() would clip those
        image = ImageOps.exif_transpose(image).convert("RGB")
    if isinstance(image, Tensor) and image.ndim == 3 and image.numel():
        if image.is_floating_point():
            if not (image.min() >= 0 and image.max() <= 1):
                raise SegfastError("An image of floats must run from 0 to 1. Leave it to segfast to normalise it.")
            image = (255 * image.float()).round().to(torch.uint8)
        image = image.expand(3, -1, -1).permute(1, 2, 0) if len(image) in (1, 3) else image
    array = _as_array(image)
    if array.dtype != np.uint8 or array.ndim != 3 or array.shape[2] != 3 or not array.size:
        raise SegfastError(
            "An image must be a file, a Pillow image, a (3, height, width) tensor, "
            f"or (height, width, 3) uint8 RGB, not {array.shape} {array.dtype}."
        )
    return np.ascontiguousarray(array)


def as_pixels(image: GivenImage, metres: Array | None, takes_depth: bool) -> Pixels:
    if takes_depth != (metres is not None):
        raise SegfastError(
            "This model is RGB-D. Pass depth in metres after the image."
            if takes_depth
            else "This model takes colour only. Pass no depth."
        )
    rgb = as_rgb(image)
    return Pixels(rgb, None, None if metres is None else _as_metres(metres, rgb.shape[:2]))


def _as_metres(given: Any, size: tuple[int, ...] | None = None) -> Array:
    """As in a file, whatever is not a finite distance is a hole."""
    depth = _as_plane(given)
    # Whole numbers are millimetres more often than not.
    if depth.dtype.kind != "f" or depth.ndim != 2 or depth.shape != (size or depth.shape):
        wanted = size or "(height, width)"
        raise SegfastError(f"Depth must be {wanted} floats, in metres, not {depth.shape} {depth.dtype}.")
    return np.where(np.isfinite(depth) & (depth > 0), depth, np.nan).astype(np.float32)


def _as_label(given: Any, classes: Classes | None, name: Source) -> Array:
    if isinstance(given, str | os.PathLike):
        return read_own_label(classes, Path(given).expanduser())
    ids = _as_plane(ImageOps.exif_transpose(given) if isinstance(given, Image.Image) else given)
    if ids.dtype.kind not in "iub" or ids.ndim != 2 or not ids.size:
        raise SegfastError(f"{name} is {ids.shape} {ids.dtype}. Give class ids, as (height, width) whole numbers.")
    return checked_ids(np.ascontiguousarray(ids), classes, name)


def _as_plane(given: Any) -> Array:
    array = _as_array(given)
    return array.squeeze(0 if len(array) == 1 else 2) if array.ndim == 3 and 1 in array.shape[::2] else array


def _as_array(given: Any) -> Array:
    return given.numpy(force=True) if isinstance(given, Tensor) else np.asarray(given)

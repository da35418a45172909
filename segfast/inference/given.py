"""Images and depth as a Python caller has them -> pixels, the same as the commands would read."""

import os
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ..data.dataset import Array, Pixels
from ..data.images import read_image
from ..errors import SegfastError

GivenImage = str | os.PathLike[str] | Image.Image | Array


def as_rgb(image: GivenImage) -> Array:
    if isinstance(image, str | os.PathLike):
        return read_image(Path(image).expanduser())
    if isinstance(image, Image.Image) and not image.mode.startswith(("I", "F")):  # convert() would clip those
        image = ImageOps.exif_transpose(image).convert("RGB")
    array = np.asarray(image)
    if array.dtype != np.uint8 or array.ndim != 3 or array.shape[2] != 3 or not array.size:
        raise SegfastError(f"An image must be a file or (height, width, 3) uint8 RGB, not {array.shape} {array.dtype}.")
    return array


def as_pixels(image: GivenImage, metres: Array | None, takes_depth: bool) -> Pixels:
    if takes_depth != (metres is not None):
        raise SegfastError(
            "This model is RGB-D. Pass depth in metres after the image."
            if takes_depth
            else "This model takes colour only. Pass no depth."
        )
    rgb = as_rgb(image)
    if metres is None:
        return Pixels(rgb, None, None)
    depth = np.asarray(metres)
    if depth.dtype.kind != "f" or depth.shape != rgb.shape[:2]:  # whole numbers are millimetres more often than not
        raise SegfastError(f"Depth must be {rgb.shape[:2]} floats, in metres, not {depth.shape} {depth.dtype}.")
    return Pixels(rgb, None, depth.astype(np.float32))

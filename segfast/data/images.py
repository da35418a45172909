"""Decoding image files. Pillow reads photographs and palettes; only OpenCV keeps 16-bit colour."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from ..errors import SegfastError

IMAGE_SUFFIXES = (
    ".png",
    ".jpg",
    ".jpeg",
    ".jfif",
    ".bmp",
    ".tif",
    ".tiff",
    ".webp",
    ".avif",
    ".jp2",
    ".gif",
    ".ppm",
    ".pgm",
)
UNREADABLE_SUFFIXES = (".heic", ".heif", ".jxl", ".exr", ".psd", ".dng", ".cr2", ".cr3", ".nef", ".arw")
MAX_PIXELS = 8192 * 8192

# Pillow goes by a file's content, and for some formats would start another program.
_FORMATS = list(dict.fromkeys(filter(None, map(Image.registered_extensions().get, IMAGE_SUFFIXES))))
_PIXELS_ONLY = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR  # all bits, turned upright, less any alpha


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    try:
        # Given a name, Pillow maps a plain TIFF into memory, and scrambles one that is stored on its side.
        with path.open("rb") as file, Image.open(file, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise SegfastError(
            f"{path} has more pixels than the limit of 8192×8192. Shrink it or cut it into tiles."
        ) from None
    except SegfastError:
        raise
    except (OSError, SyntaxError, ValueError, EOFError, cv2.error) as error:
        cause = "its format is unknown" if isinstance(error, UnidentifiedImageError) else error
        raise SegfastError(f"{path} cannot be read as an image ({cause}). Replace or remove it.") from None


def read_image(path: Path) -> NDArray[np.uint8]:
    """(H, W, 3) RGB, turned upright as a viewer shows it."""
    with opened(path) as stored:
        ImageOps.exif_transpose(stored, in_place=True)
        image = stored
        if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):  # convert() would clip to white
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.mode in ("I", "F"):
            raise SegfastError(f"{path} holds 32-bit values of unknown range. Save it with 8 or 16 bits.")
        image.info.pop("transparency", None)
        return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def read_values(path: Path) -> NDArray[Any]:
    """The numbers in a file in full, upright: (H, W), or (H, W, 3) in RGB order. A palette gives indices."""
    with opened(path) as image:
        if image.mode in ("1", "P", "PA", "L", "LA"):
            ImageOps.exif_transpose(image, in_place=True)
            return np.array(image.getchannel(0)).astype(np.uint8, copy=False)
        values = cv2.imdecode(np.fromfile(path, np.uint8), _PIXELS_ONLY)
        if values is None:
            raise OSError("it is damaged")
    return values if values.ndim == 2 else values[..., 2::-1]


def first_channel(values: NDArray[Any]) -> NDArray[Any]:
    return values if values.ndim == 2 else values[..., 0]


def is_grey(values: NDArray[Any]) -> bool:
    return values.ndim == 2 or bool((values == values[..., :1]).all())

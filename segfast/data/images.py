"""Decoding image files. Pillow reads photographs and palettes; OpenCV keeps 16-bit colour, and tifffile all bands."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, ImageOps, ImageSequence, TiffImagePlugin, UnidentifiedImageError

from ..errors import SegfastError
from ..reading import Reading
from .bands import chosen_bands, to_rgb
from .excerpts import Excerpt, Source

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
TOO_LARGE = "has more pixels than the limit of 8192×8192. Shrink it or cut it into tiles."

# Pillow goes by a file's content, and for some formats would start another program.
_FORMATS = list(dict.fromkeys(filter(None, map(Image.registered_extensions().get, IMAGE_SUFFIXES))))
_PIXELS_ONLY = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR  # all bits, turned upright, less any alpha
_MODES_OF_VALUES = ("L", "LA", "RGB", "RGBA", "I", "F")  # the others are codes for colours
# For each EXIF orientation: whether rows and columns swap, and then which axes run backwards.
_TURNS = {2: (0, [1]), 3: (0, [0, 1]), 4: (0, [0]), 5: (1, []), 6: (1, [1]), 7: (1, [0, 1]), 8: (1, [0])}


class Header(NamedTuple):
    pixel_count: int
    is_plain: bool  # one page of 8-bit grey or RGB, which leaves nothing to decide


@contextmanager
def decoding(path: Path) -> Iterator[None]:
    """Turns a decoder's error into one that names the file."""
    try:
        yield
    except Image.DecompressionBombError:
        raise SegfastError(f"{path} {TOO_LARGE}") from None
    except SegfastError:
        raise
    except (OSError, SyntaxError, ValueError, EOFError, cv2.error) as error:
        cause = "its format is unknown" if isinstance(error, UnidentifiedImageError) else error
        raise SegfastError(f"{path} cannot be read as an image ({cause}). Replace or remove it.") from None


@contextmanager
def opened(path: Path) -> Iterator[ImageFile.ImageFile]:
    # Given a name, Pillow maps a plain TIFF into memory, and scrambles one that is stored on its side.
    with decoding(path), path.open("rb") as file, Image.open(file, formats=_FORMATS) as image:
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        yield image


def read_header(path: Path) -> Header:
    if _is_tiff(path):
        from . import tiff

        return tiff.header(path)
    with opened(path) as image:
        is_unusual = image.mode.startswith(("I", "F", "LA", "RGBA")) or _may_lose_bits(image) or _has_pages(image)
        return Header(image.width * image.height, not is_unusual)


def read_image(source: Source, reading: Reading = Reading()) -> NDArray[np.uint8]:
    """(H, W, 3) RGB, turned upright as a viewer shows it."""
    return to_rgb(read_bands(source, reading.bands), reading.value_range, source)


def read_bands(source: Source, numbers: tuple[int, ...] | None) -> NDArray[Any]:
    """(H, W, bands), upright and in the file's own type."""
    return chosen_bands(_pages(source), numbers, source)


def pillow_bands(image: Image.Image) -> NDArray[Any]:
    """(H, W, bands). It turns `image` upright, in place."""
    ImageOps.exif_transpose(image, in_place=True)
    image.info.pop("transparency", None)
    values = np.atleast_3d(
        np.array(image if image.mode.partition(";")[0] in _MODES_OF_VALUES else image.convert("RGB"))
    )
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def upright(bands: NDArray[Any], orientation: int | None) -> NDArray[Any]:
    swaps, backwards = _TURNS.get(orientation or 1, (0, []))
    return np.flip(bands.swapaxes(0, swaps), tuple(backwards))


def _pages(source: Source) -> Iterator[NDArray[Any]]:
    if isinstance(source, Excerpt):
        yield np.atleast_3d(source.read())
    elif _is_tiff(source):
        from . import tiff  # no other format needs its libraries

        yield from tiff.pages(source)
    else:
        with opened(source) as image:
            if _may_lose_bits(image):
                yield _wide_colour(source, image)
            elif _has_pages(image):
                yield from (pillow_bands(page.convert("RGB")) for page in ImageSequence.Iterator(image))
            else:
                yield pillow_bands(image)


def _is_tiff(path: Path) -> bool:
    with decoding(path), path.open("rb") as file:
        return file.read(4) in TiffImagePlugin.PREFIXES


def _has_pages(image: Image.Image) -> bool:
    """The further pictures in a camera's JPEG are previews and depth maps."""
    return image.format != "MPO" and getattr(image, "is_animated", False)


def _may_lose_bits(image: ImageFile.ImageFile) -> bool:
    """Pillow has no mode for 16-bit colour. Only its decoder's arguments tell, and for JPEG 2000 not even those."""
    arguments = image.tile[0].args if image.tile else None
    is_wide = arguments in ("RGB;16B", "RGBA;16B", "LA;16B", ("RGB", 65535)) or image.format == "JPEG2000"
    return is_wide and image.mode in ("RGB", "RGBA")


def _wide_colour(path: Path, image: Image.Image) -> NDArray[Any]:
    if image.mode == "RGB":
        return cv2.cvtColor(_decoded(path, _PIXELS_ONLY), cv2.COLOR_BGR2RGB)
    bands = cv2.cvtColor(_decoded(path, cv2.IMREAD_UNCHANGED), cv2.COLOR_BGRA2RGBA)
    return upright(bands, image.getexif().get(ExifTags.Base.Orientation))


def _decoded(path: Path, flags: int) -> NDArray[Any]:
    if (values := cv2.imdecode(np.fromfile(path, np.uint8), flags)) is None:
        raise OSError("it is damaged")
    return values


def read_values(path: Path) -> NDArray[Any]:
    """The numbers in a file in full, upright: (H, W), or (H, W, 3) in RGB order. A palette gives indices."""
    with opened(path) as image:
        if image.mode in ("1", "P", "PA", "L", "LA"):
            ImageOps.exif_transpose(image, in_place=True)
            return np.array(image.getchannel(0)).astype(np.uint8, copy=False)
        values = _decoded(path, _PIXELS_ONLY)
    return values if values.ndim == 2 else values[..., 2::-1]


def first_channel(values: NDArray[Any]) -> NDArray[Any]:
    return values if values.ndim == 2 else values[..., 0]


def is_grey(values: NDArray[Any]) -> bool:
    return values.ndim == 2 or bool((values == values[..., :1]).all())

"""TIFF photographs. tifffile reads any number of bands of any type, where Pillow and OpenCV drop or refuse some."""

import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image
from tifffile import PHOTOMETRIC, TiffFile, TiffFileError, TiffPage

from .bands import MAX_VALUES, Array
from .images import MAX_PIXELS, Header, decoding, opened, pillow_bands, upright


def header(path: Path) -> Header:
    with _pages(path) as stored:
        first = next(stored)
        is_plain = first.dtype == np.uint8 and first.samplesperpixel in (1, 3) and next(stored, None) is None
        return Header(first.imagelength * first.imagewidth, is_plain)


def pages(path: Path) -> Iterator[Array]:
    with _pages(path) as stored:
        for page in stored:
            if page.imagelength * page.imagewidth > MAX_PIXELS or math.prod(page.shape) > MAX_VALUES:
                raise Image.DecompressionBombError
            yield _measurements(page) if _holds_measurements(page) else _picture(path, page.index)


@contextmanager
def _pages(path: Path) -> Iterator[Iterator[TiffPage]]:
    """Less the previews and masks that maps and scanners add."""
    with decoding(path):
        try:
            with TiffFile(path) as file:
                further = (page.aspage() for page in islice(file.pages, 1, None))
                yield chain([file.pages.first], (page for page in further if not (page.is_reduced or page.is_mask)))
        except (TiffFileError, LookupError, RuntimeError, TypeError, ArithmeticError, struct.error) as error:
            raise OSError("it is damaged") from error


def _holds_measurements(page: TiffPage) -> bool:
    """Or else it holds inks, a palette or another code for colours."""
    return page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB) and page.bitspersample >= 8


def _measurements(page: TiffPage) -> Array:
    values = page.asarray(squeeze=False, maxworkers=1)  # (separate bands, depth, H, W, interleaved bands)
    if values.dtype.kind not in "uif" or not values.size:
        raise ValueError(f"it holds {values.size} values of type {values.dtype}")
    bands = values.transpose(2, 3, 1, 0, 4).reshape(*values.shape[2:4], -1)
    return upright(bands, page.tags.valueof(ExifTags.Base.Orientation))


def _picture(path: Path, index: int) -> Array:
    with opened(path) as image:
        image.seek(index)
        return pillow_bands(image)

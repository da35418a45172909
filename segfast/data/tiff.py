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
    with _opened(path) as file:
        first, is_alone = file.pages.first, next(_further_pages(file), None) is None
        is_plain = is_alone and first.dtype == np.uint8 and first.samplesperpixel in (1, 3)
        return Header(first.imagelength * first.imagewidth, is_plain)


def pages(path: Path) -> Iterator[Array]:
    with _opened(path) as file:
        if _has_rows_for_pages(file):
            _check_size(file.series[0].shape[:2], file.series[0].size)
            yield _numbers(file.series[0].asarray(maxworkers=1))
            return
        for page in chain([file.pages.first], _further_pages(file)):
            _check_size((page.imagelength, page.imagewidth), page.size)
            yield _measurements(page) if _holds_measurements(page) else _picture(path, page.index)


@contextmanager
def _opened(path: Path) -> Iterator[TiffFile]:
    with decoding(path):
        try:
            with TiffFile(path) as file:
                yield file
        except (TiffFileError, LookupError, RuntimeError, TypeError, ArithmeticError, struct.error) as error:
            raise OSError("it is damaged") from error


def _further_pages(file: TiffFile) -> Iterator[TiffPage]:
    """Less the previews and masks that maps and scanners add."""
    further = (page.aspage() for page in islice(file.pages, 1, None))
    return (page for page in further if not (page.is_reduced or page.is_mask))


def _has_rows_for_pages(file: TiffFile) -> bool:
    """Unless it is told otherwise, tifffile saves a (H, W, bands) array as H pages of (W, bands)."""
    shape = file.series[0].shape if file.is_shaped and file.pages.first.samplesperpixel == 1 else ()
    return len(shape) == 3 and shape[2] < min(shape[:2])


def _check_size(size: tuple[int, ...], values: int) -> None:
    if math.prod(size) > MAX_PIXELS or values > MAX_VALUES:
        raise Image.DecompressionBombError


def _numbers(values: Array) -> Array:
    if values.dtype.kind not in "uif" or not values.size:
        raise ValueError(f"it holds {values.size} values of type {values.dtype}")
    return values


def _holds_measurements(page: TiffPage) -> bool:
    """Or else it holds inks, a palette or another code for colours."""
    return page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB) and page.bitspersample >= 8


def _measurements(page: TiffPage) -> Array:
    values = _numbers(page.asarray(squeeze=False, maxworkers=1))  # (separate bands, depth, H, W, interleaved bands)
    bands = values.transpose(2, 3, 1, 0, 4).reshape(*values.shape[2:4], -1)
    return upright(bands, page.tags.valueof(ExifTags.Base.Orientation))


def _picture(path: Path, index: int) -> Array:
    with opened(path) as image:
        image.seek(index)
        return pillow_bands(image)

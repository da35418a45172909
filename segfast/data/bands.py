"""From an image's pages, each (H, W, bands) in its own type, to 8-bit RGB."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ..errors import SegfastError
from ..reading import Range

Array = NDArray[Any]

CHOOSE_BANDS = "Choose up to three with --bands, such as --bands 1,2,3."
MAX_VALUES = 2**30  # in the pages of one image that are decoded


def chosen_bands(pages: Iterator[Array], numbers: tuple[int, ...] | None, name: object) -> Array:
    """Numbers count from 1, on through the pages. With none, the image must be grey or RGB, and may have an alpha."""
    found = [next(pages)]
    count = found[0].shape[2]
    if numbers is None:
        if next(pages, None) is not None:
            raise SegfastError(f"{name} has several pages, whose bands are numbered one after another. {CHOOSE_BANDS}")
        if count > 4:
            raise SegfastError(f"{name} has {count} bands. {CHOOSE_BANDS}")
        return found[0]
    while count < max(numbers):
        if (page := next(pages, None)) is None:
            raise SegfastError(f"{name} has no band {max(numbers)}, only {count}. Choose others with --bands.")
        if page.shape[:2] != found[0].shape[:2]:
            raise SegfastError(f"{name} has pages of different sizes. Choose --bands from its first page.")
        found.append(page)
        count += page.shape[2]
        if count * page[..., 0].size > MAX_VALUES:
            raise SegfastError(f"{name} is too large to read as far as band {max(numbers)}. Save those bands alone.")
    planes = [plane for page in found for plane in np.moveaxis(page, 2, 0)]
    padded = numbers if len(numbers) == 1 else (*numbers, numbers[-1])[:3]
    return np.stack([planes[number - 1] for number in padded], axis=2)


def colour_and_alpha(bands: Array) -> tuple[Array, Array | None]:
    """One or three bands, and the second of two or the fourth of four."""
    return (bands, None) if bands.shape[-1] % 2 else (bands[..., :-1], bands[..., -1])


def to_rgb(bands: Array, value_range: Range | None, name: object) -> Array:
    """(H, W, 3) uint8. The range is only for values that are wider than that."""
    colour, _ = colour_and_alpha(bands)
    if colour.dtype != np.uint8:
        if value_range is None:
            raise SegfastError(
                f"{name} holds {colour.dtype} values, not uint8 RGB, and their range is not known. "
                "Give the values of black and white, as in value_range=(0, 4095)."
            )
        colour = _table(value_range).take(colour) if colour.dtype == np.uint16 else _levels(colour, value_range)
    return cv2.cvtColor(colour, cv2.COLOR_GRAY2RGB) if colour.shape[2] == 1 else np.ascontiguousarray(colour)


def _levels(values: Array, value_range: Range) -> Array:
    """The range is cut into 256 equal steps, so that of a whole bit depth gives the top 8 bits. NaN is black."""
    low, high = value_range
    with np.errstate(over="ignore"):
        steps = np.subtract(values, low, dtype=np.promote_types(values.dtype, np.float32))
        steps *= 256 / (high - low)
    np.copyto(steps, 0, where=np.isnan(steps))
    return steps.clip(0, 255, out=steps).astype(np.uint8)


@lru_cache(maxsize=16)
def _table(value_range: Range) -> Array:
    return _levels(np.arange(2**16, dtype=np.float64), value_range)

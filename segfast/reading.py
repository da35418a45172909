"""How an image's bands and values become the 8-bit RGB that a model sees. Datasets and models each have a reading."""

import math
from dataclasses import dataclass
from typing import Any

from .options import Config, count, number, number_list, option

Range = tuple[float, float]

TOP_BYTE: Range = (0.0, 65535.0)  # how models and runs from before ranges read 16-bit files


def _band_numbers(value: Any) -> tuple[int, ...]:
    if not 1 <= len(numbers := number_list(count, value)) <= 3:
        raise ValueError("one to three band numbers, counted from 1, such as 4,1,2")
    return numbers


def _low_and_high(value: Any) -> Range:
    if len(ends := number_list(number(float, -math.inf), value)) != 2 or ends[0] >= ends[1]:
        raise ValueError("a low and a higher value, such as 0,4095")
    return ends


@dataclass(frozen=True, kw_only=True)
class Reading(Config):
    bands: tuple[int, ...] | None = option(
        _band_numbers,
        "Read up to three of each image's bands as red, green and blue, as in 4,1,2. (default: a trained model's)",
    )
    value_range: Range | None = option(
        _low_and_high,
        "In 16-bit and float images, read these two values as black and white, as in 0,4095. "
        "(default: a trained model's, or else measured for each dataset)",
    )

    def otherwise(self, other: "Reading") -> "Reading":
        """`other` decides what this one leaves open."""
        return Reading(bands=self.bands or other.bands, value_range=self.value_range or other.value_range)

"""What a sample of pixels shows: the range of wide values, and whether a last band is only transparency."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..reading import Range
from .bands import CHOOSE_BANDS, Array, colour_and_alpha
from .faults import Fault

SAMPLES = 4099  # pixels from each image; a prime, so that they do not line up in columns
QUANTILES = np.linspace(0, 1, 1001)
NO_READING = (0, 65535, 32767, -32768, -9999)  # what sensors and maps write for a dead pixel or an empty border
LARGEST_READING = 1e30  # they also write a float's largest value
MAX_GRADED_SHARE = 0.05  # of a transparency band, whose soft edges are neither clear nor opaque
FEW_LEVELS = 32


class Sample(NamedTuple):
    """Of one image."""

    name: str
    values: Array | None  # its readings, if they are wider than 8 bits
    graded_share: float | None  # of its second or fourth band, if that is its last

    @staticmethod
    def of(bands: Array, name: object) -> "Sample":
        height, width, _ = bands.shape
        colour, alpha = colour_and_alpha(
            bands[np.divmod(np.linspace(0, height * width - 1, SAMPLES, dtype=int), width)]
        )
        is_reading = (np.abs(colour.astype(float)) < LARGEST_READING) & ~np.isin(colour, NO_READING)
        return Sample(
            str(name),
            None if colour.dtype == np.uint8 else colour[is_reading],
            None if alpha is None else float(np.mean((alpha != 0) & (alpha != alpha.max()))),
        )


def quantiles(samples: Sequence[Sample]) -> list[float]:
    """Of all their wide values, in steps of a thousandth. Empty if every image has 8 bits."""
    if not (wide := [sample.values for sample in samples if sample.values is not None]):
        return []
    values = np.sort(np.concatenate(wide))
    return (
        values[np.rint(QUANTILES * (len(values) - 1)).astype(int)].astype(float).tolist() if len(values) else [0.0] * 3
    )


def sample_faults(samples: Sequence[Sample]) -> Iterator[Fault]:
    """Those that only the images together show."""
    graded = {sample.name: sample.graded_share for sample in samples if sample.graded_share is not None}
    if graded and np.mean(list(graded.values())) > MAX_GRADED_SHARE:
        cause = "have a band beyond their grey or colour, and that second or fourth band holds more than transparency"
        yield Fault("bands", f"Images such as {max(graded, key=graded.__getitem__)} {cause}. {CHOOSE_BANDS}")
    kinds = {sample.values.dtype.kind == "f": sample.name for sample in samples if sample.values is not None}
    if len(kinds) > 1:
        cause = f"{kinds[True]} holds floats and {kinds[False]} whole numbers, so one range cannot serve both"
        yield Fault("range", f"{cause}. Save them alike.")


def fitting_range(values: Sequence[float]) -> Range:
    """All but the outermost thousandths of these `quantiles`, or the whole bit depth if they span over half of it."""
    low, high = (float(f"{end:.7g}") for end in (values[1], values[-2]))
    whole = 2.0 ** math.ceil(math.log2(max(high, 1) + 1)) - 1  # 1, 255, 1023 and so on
    return (min(low, 0.0), whole) if low == high or (low >= 0 and high - low > whole / 2) else (low, high)


def range_faults(values: Sequence[float], value_range: Range, name: object) -> Iterator[Fault]:
    """`values` are `quantiles`."""
    low, high = value_range
    cause = ""
    if any(values) and np.mean([not low <= value <= high for value in values]) > 0.5:
        cause = "lie mostly outside"
    elif 0 < _levels(values, value_range) < 1:
        cause = "would be one flat grey in"
    if cause:
        yield Fault("range", f"The values of {name} {cause} the range {range_text(value_range)}. {_remedy(values)}")


def range_note(values: Sequence[float], value_range: Range, name: object) -> str:
    note = f"The values of {name} are read from {value_range[0]:.7g} for black to {value_range[1]:.7g} for white."
    if 1 <= (levels := _levels(values, value_range)) < FEW_LEVELS:
        return f"{note} That leaves them about {math.ceil(levels)} of 256 levels. {_remedy(values)}"
    return note


def range_text(value_range: Range) -> str:
    return "{:.7g},{:.7g}".format(*value_range)


def _levels(values: Sequence[float], value_range: Range) -> float:
    return 256 * (values[-1] - values[0]) / (value_range[1] - value_range[0])


def _remedy(values: Sequence[float]) -> str:
    return f"To read them by their own range, pass --value-range={range_text(fitting_range(values))}."

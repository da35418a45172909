"""What a sample of pixels shows: the range of wide values, and whether a last band is only transparency."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..reading import Range
from .bands import CHOOSE_BANDS, Array, colour_and_alpha
from .faults import Fault

SAMPLED_PIXELS = 4099  # from each image; a prime, so that they do not line up in columns
QUANTILES = np.linspace(0, 1, 1001)
NO_READING = (0, 65535, 32767, -32768, -9999)  # what sensors and maps write for a dead pixel or an empty border
LARGEST_READING = 1e30  # they also write a float's largest value
MAX_GRADED_SHARE = 0.05  # of a transparency band, whose soft edges are neither clear nor opaque
FEW_LEVELS = 16


class Sample(NamedTuple):
    """Of one image."""

    name: str
    readings: Array | None  # if its values are wider than 8 bits
    graded_share: float | None  # of its last band, if that is its second or fourth

    @staticmethod
    def of(bands: Array, name: object) -> "Sample":
        height, width, _ = bands.shape
        places = np.divmod(np.linspace(0, height * width - 1, SAMPLED_PIXELS, dtype=int), width)
        colour, alpha = colour_and_alpha(bands[places])
        return Sample(
            str(name),
            None if colour.dtype == np.uint8 else _readings(colour),
            None if alpha is None else float(np.mean((alpha != 0) & (alpha != alpha.max()))),
        )


class Values(NamedTuple):
    """Of some images' readings together."""

    quantiles: list[float]  # in steps of a thousandth
    dull_image: str  # a quarter of the images span less than this one
    dull_span: float

    @staticmethod
    def of(samples: Sequence[Sample]) -> "Values | None":
        """None if every image has 8 bits."""
        if not (wide := {name: readings for name, readings, _ in samples if readings is not None}):
            return None
        wide = {name: readings.astype(float) for name, readings in wide.items() if readings.size} or {"": np.zeros(1)}
        every = np.sort(np.concatenate(list(wide.values())))
        span, name = sorted((float(np.ptp(readings)), name) for name, readings in wide.items())[len(wide) // 4]
        return Values(every[np.rint(QUANTILES * (len(every) - 1)).astype(int)].tolist(), name, span)

    @property
    def own_range(self) -> Range:
        """All but the outermost thousandths, or the whole bit depth if they span more than half of it."""
        low, high = (float(f"{end:.7g}") for end in (self.quantiles[1], self.quantiles[-2]))
        whole = 2.0 ** math.ceil(math.log2(max(high, 1) + 1)) - 1  # 1, 255, 1023 and so on
        return (min(low, 0.0), whole) if low == high or (low >= 0 and high - low > whole / 2) else (low, high)

    def faults(self, value_range: Range, name: object) -> Iterator[Fault]:
        (low, high), values = value_range, self.quantiles
        is_outside = any(values) and np.mean([not low <= value <= high for value in values]) > 0.5
        if is_outside or 0 < _levels(values[-1] - values[0], value_range) < 1:
            cause = "lie mostly outside" if is_outside else "would be one flat grey in"
            yield Fault("range", f"The values of {name} {cause} the range {_text(value_range)}. {self._advice}")

    def note(self, value_range: Range, name: object) -> str:
        note = f"The values of {name} are read from {value_range[0]:.7g} for black to {value_range[1]:.7g} for white."
        if not 0 < (levels := _levels(self.dull_span, value_range)) < FEW_LEVELS:
            return note
        advice = self._advice if value_range != self.own_range else "Give each camera's images a dataset of their own."
        return f"{note} That leaves images such as {self.dull_image} only {math.ceil(levels)} of 256 levels. {advice}"

    @property
    def _advice(self) -> str:
        return f"To read them by their own range, pass --value-range={_text(self.own_range)}."


def sample_faults(samples: Sequence[Sample]) -> Iterator[Fault]:
    """Those that no range would mend."""
    graded = {name: share for name, _, share in samples if share is not None}
    if graded and np.mean(list(graded.values())) > MAX_GRADED_SHARE:
        cause = "has a fourth band, or in grey a second one, that holds more than transparency"
        yield Fault("bands", f"{max(graded, key=graded.__getitem__)} {cause}. {CHOOSE_BANDS}")
    kinds = {readings.dtype.kind == "f": name for name, readings, _ in samples if readings is not None}
    if len(kinds) > 1:
        cause = f"{kinds[True]} holds floats and {kinds[False]} whole numbers, so one range cannot serve both"
        yield Fault("range", f"{cause}. Save them alike.")


def _readings(values: Array) -> Array:
    return values[(np.abs(values.astype(float)) < LARGEST_READING) & ~np.isin(values, NO_READING)]


def _levels(span: float, value_range: Range) -> float:
    return 256 * span / (value_range[1] - value_range[0])


def _text(value_range: Range) -> str:
    return "{:.7g},{:.7g}".format(*value_range)

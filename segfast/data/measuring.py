"""Decide once, for a whole dataset, how its images are read."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from ..errors import SegfastError
from .cache.memos import remembered
from .dataset import Dataset
from .faults import Fault
from .parallel import in_parallel, spread
from .ranges import Sample, Values, sample_faults

MAX_SAMPLED_IMAGES = 256


def measured(dataset: Dataset) -> Dataset:
    """With a range for its wide images, if it has any, and with the faults that keep its reading from fitting them."""
    files = [frame.image for frame in dataset.frames]
    wide, found = remembered(dataset, f"bands {dataset.reading.bands}", files, partial(_measure, dataset))
    faults, notes, reading = [Fault(*fault) for fault in found], [], dataset.reading
    if wide:
        values = Values(*wide)
        value_range = reading.value_range or values.own_range
        reading = replace(reading, value_range=value_range)
        faults += values.faults(value_range, dataset.root)
        notes += [] if faults else [values.note(value_range, dataset.root)]
    return replace(dataset, reading=reading, faults=(*dataset.faults, *faults), notes=(*dataset.notes, *notes))


def _measure(dataset: Dataset) -> tuple[Values | None, list[Fault]]:
    def needs_a_look(index: int) -> bool:
        with suppress(SegfastError):  # whoever reads the file will say so
            return not dataset.header(index).is_plain
        return False

    def sample(index: int) -> Sample:
        return Sample.of(dataset.bands(index), dataset.frames[index].image)

    unusual = in_parallel(needs_a_look, range(len(dataset)), "Listing the images' formats")
    chosen = spread([index for index, is_unusual in enumerate(unusual) if is_unusual], MAX_SAMPLED_IMAGES)
    outcomes = in_parallel(sample, chosen, "Measuring the images' values")
    samples = [each for each in outcomes if isinstance(each, Sample)]
    unread = [Fault.of(each) for each in outcomes if isinstance(each, SegfastError)]
    return Values.of(samples), [*unread, *sample_faults(samples)]

"""Read a dataset before it is used, so that a bad file stops a run at its start and not hours in."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from ..classes import IGNORE, Classes
from ..console import track
from ..errors import SegfastError
from .dataset import Array, Dataset, Pixels

DEPTH_SAMPLES = 257  # from each frame; a prime, so that they do not line up in columns


@dataclass(frozen=True)
class Survey:
    sizes: Array  # (frames, 2): height and width
    label_counts: Array  # (frames, 256): pixels of each value; all zero without labels
    metres: Array  # a sample of the valid depth; empty without depth


def survey(dataset: Dataset) -> Survey:
    def measure(index: int) -> tuple[tuple[int, ...], Array, Array]:
        pixels = dataset.read(index)
        return pixels.image.shape[:2], _label_counts(pixels), _depth_sample(pixels)

    with ThreadPoolExecutor() as pool:  # the decoders release the GIL
        measured = track(pool.map(measure, range(len(dataset))), "Checking the data", len(dataset))
        sizes, counts, metres = zip(*measured, strict=True)
    found = Survey(np.array(sizes), np.stack(counts), np.concatenate(metres))
    if dataset.read_label:
        check_label_totals(dataset, found.label_counts.sum(0))
    if dataset.read_depth and not found.metres.size:
        raise SegfastError(f"No depth file in {dataset.root} has a valid reading. {dataset.frames[0].depth} is one.")
    return found


def check_label_totals(dataset: Dataset, totals: Array) -> None:
    """Faults that no single file shows. `totals` counts the pixels of each value in all labels."""
    example = dataset.frames[0].label
    if not totals[:IGNORE].any():
        raise SegfastError(f"Every pixel of every label in {dataset.root} is ignored. Check the values in {example}.")
    if totals[IGNORE] and not totals[1:IGNORE].any() and len(dataset.classes or ()) <= 2:
        raise SegfastError(
            f"Labels such as {example} hold only 0 and 255, and 255 means ignore. If it is a class, save it as 1, "
            "or give colours in the class list: `background 0,0,0` and `object 255,255,255`."
        )


def infer_classes(dataset: Dataset, found: Survey) -> Classes:
    """For a folder with no class list."""
    present = np.flatnonzero(found.label_counts.sum(0)[:IGNORE])
    count = int(present[-1]) + 1
    if count < 2 or count > 2 * len(present) + 8:
        raise SegfastError(
            f"The labels in {dataset.root} hold the values {', '.join(map(str, present[:12]))}, which do not look "
            "like class ids counted from 0. Pass --classes, with the colour of each class if they are shades of grey."
        )
    return Classes.numbered(count)


def check_depth_scale(dataset: Dataset, metres: Array, near: float) -> None:
    """A unit that is out by a thousand leaves inverse depth flat, and the depth stream blind."""
    finite = metres[np.isfinite(metres)]
    if dataset.is_street_benchmark or not finite.size:
        return
    if not near / 30 < (median := float(np.median(finite))) < near * 300:
        raise SegfastError(
            f"Depth such as {dataset.frames[0].depth} reads as about {median:.3g} m, but the model's nearest depth "
            f"is {near:.3g} m. Is the unit right? Each folder can state its own in depth/unit.txt."
        )


def _label_counts(pixels: Pixels) -> Array:
    return np.zeros(256, np.int64) if pixels.label is None else np.bincount(pixels.label.ravel(), minlength=256)


def _depth_sample(pixels: Pixels) -> Array:
    if pixels.depth is None:
        return np.zeros(0, np.float32)
    valid = pixels.depth[pixels.depth > 0]
    return valid[np.linspace(0, len(valid) - 1, min(len(valid), DEPTH_SAMPLES)).astype(int)]

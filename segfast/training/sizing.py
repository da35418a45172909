"""How large a run of the default recipe is. It follows from the data and the kind of device, and never from a timing.

Sides are shorter sides, in pixels.
"""

import math
import statistics
from collections.abc import Iterable, Sized
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import torch

from ..data.dataset import Dataset
from ..data.parallel import spread
from ..data.video import with_video_frames
from ..errors import SegfastError

PATCH = 14
FEW_FRAMES, MANY_FRAMES = 400, 24_966  # the second is GTA5
LARGE_GPU_BYTES = 20 * 2**30
MOST_ENLARGEMENT = 4
LEAST_CONTEXT = 91  # pixels of a frame in a crop. With fewer, the teacher sees too little to be right
ALIKE = 1.5  # datasets whose sides are within this factor keep them
LEAST_CROP = 32
SAMPLED_FRAMES = 5


class Limits(NamedTuple):
    steps: int
    batch_size: int
    seen_crop: int  # as the encoder sees it
    seen_side: int


# For few frames, and for many. Between them, each number grows as a power of the number of frames.
ON_A_CPU = Limits(1500, 2, 182, 384), Limits(8000, 2, 280, 448)
ON_A_GPU = ON_A_CPU[0], Limits(40_000, 4, 560, 700)
ON_A_LARGE_GPU = ON_A_CPU[0], Limits(40_000, 8, 1120, 1120)  # VFM-UDA's


@dataclass(frozen=True)
class Sizing:
    encoder: str
    steps: int
    batch_size: int
    seen_crop: int
    seen_side: int

    @staticmethod
    def of(sources: Iterable[Sized], device: torch.device) -> "Sizing":
        """The target has no say, so that a run without one is as long."""
        is_gpu = device.type == "cuda"
        is_large = is_gpu and torch.cuda.get_device_properties(device).total_memory >= LARGE_GPU_BYTES
        few, many = ON_A_LARGE_GPU if is_large else ON_A_GPU if is_gpu else ON_A_CPU
        frames = min(max(sum(map(len, sources)), FEW_FRAMES), MANY_FRAMES)
        growth = math.log(frames / FEW_FRAMES, MANY_FRAMES / FEW_FRAMES)
        grown = (low * (high / low) ** growth for low, high in zip(few, many, strict=True))
        rounded = (unit * round(value / unit) for value, unit in zip(grown, (100, 1, PATCH, 4), strict=True))
        return Sizing("dinov2_b" if is_large and growth > 0.5 else "dinov2_s", *rounded)

    def shrinking(self, datasets: Iterable[Dataset]) -> int | None:
        """The side to which larger frames shrink, if any: what the encoder sees, or the smallest dataset's."""
        if not (sides := [side for each in datasets if (side := _sampled_side(each))]):
            return None
        least = max(LEAST_CROP, min(*sides, self.seen_side))
        return least if max(sides) > min(self.seen_side, ALIKE * least) else None

    def enlargement(self, side: int) -> float:
        most = min(MOST_ENLARGEMENT, self.seen_crop / min(side, LEAST_CONTEXT))
        return round(min(max(self.seen_side / side, 1), most), 2)

    def crop(self, side: int, scale: float) -> int:
        return max(LEAST_CROP, min(round(self.seen_crop / scale), side))


def _sampled_side(dataset: Dataset) -> int | None:
    """None for a benchmark, whose size is fixed, and for files that the survey will refuse."""
    with suppress(SegfastError):
        if not dataset.is_street_benchmark and len(dataset := with_video_frames(dataset)):
            indices = spread(range(len(dataset)), SAMPLED_FRAMES)
            return statistics.median_low(min(dataset.bands(index).shape[:2]) for index in indices)
    return None

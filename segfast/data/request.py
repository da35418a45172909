"""What a caller wants of a dataset."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..classes import Classes
from ..reading import Reading


@dataclass(frozen=True)
class Request:
    split: Literal["train", "val", "test"]  # of a dataset that has splits
    labels: bool = False
    depth: bool = False
    cache: Path | None = None  # for surveys and crops
    reading: Reading = Reading()  # of the images, as far as it is decided
    # The rest is for a user's own folder. The benchmarks settle all of it themselves.
    every_split: bool = False
    every_video: bool = False  # or else only those of a folder that has no images
    classes: Classes | None = None  # of --classes
    assumed_classes: Classes | None = None  # the model's or the source's, for a folder that lists none
    depth_unit: str | None = None
    short_side: int | None = None

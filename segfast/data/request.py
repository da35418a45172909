"""What a caller wants of a dataset."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..classes import Classes
from ..reading import Reading


@dataclass(frozen=True)
class Request:
    split: Literal["train", "val", "test"]  # of a benchmark that has splits; "test" has images only
    labels: bool = False
    depth: bool = False
    cache: Path | None = None  # for surveys and crops
    reading: Reading = Reading()  # of the images, as far as it is decided
    # The rest is for a user's own folder. The benchmarks settle all of it themselves.
    classes: Classes | None = None  # overrides the folder's class list
    assumed_classes: Classes | None = None  # for a folder that has none
    depth_unit: str | None = None
    short_side: int | None = None

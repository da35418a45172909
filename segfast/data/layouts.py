"""Recognise a dataset from its folder."""

from dataclasses import replace
from pathlib import Path

from ..errors import SegfastError
from .benchmarks import open_acdc, open_cityscapes, open_gta5, open_selma, open_synthia
from .dataset import Dataset
from .folders import open_folder
from .request import Request

HELD_OUT_EVERY = 10


def open_dataset(root: Path, request: Request) -> Dataset:
    if not root.exists():
        raise SegfastError(f"{root} does not exist.")
    if root.is_dir():
        for open_benchmark in (open_cityscapes, open_acdc, open_synthia, open_selma, open_gta5):
            if (dataset := open_benchmark(root, request)) is not None:
                return dataset
    return open_folder(root, request)


def hold_out(train: Dataset, val: Dataset) -> tuple[Dataset, Dataset]:
    """SYNTHIA and SELMA come unsplit. Where one folder serves both roles, every tenth place is for scoring."""
    places = sorted({frame.place for frame in train.frames})
    if not train.root.samefile(val.root) or len(places) < 2:
        return train, val
    held = set(places[::HELD_OUT_EVERY])
    return (
        replace(train, frames=tuple(frame for frame in train.frames if frame.place not in held)),
        replace(val, frames=tuple(frame for frame in val.frames if frame.place in held)),
    )

"""Recognise a dataset from its folder."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

from ..errors import SegfastError
from .benchmarks import open_acdc, open_cityscapes, open_gta5, open_selma, open_synthia
from .dataset import Dataset
from .faults import refuse
from .folders import PART_FOLDERS, open_folder
from .listing import subfolder, visible_files
from .request import Request

HELD_OUT_EVERY = 10


def open_dataset(root: Path, request: Request) -> Dataset:
    """One whose every frame has the files that were asked for."""
    dataset = scan_dataset(root, request)
    refuse(dataset.faults)
    return dataset


def scan_dataset(root: Path, request: Request) -> Dataset:
    """Files that are missing or ambiguous are left in `faults`, to be reported with those inside the files."""
    if not root.exists():
        raise SegfastError(f"{root} does not exist.")
    openers = (open_cityscapes, open_acdc, open_synthia, open_selma, open_gta5) if root.is_dir() else ()
    benchmarks = (dataset for opener in openers if (dataset := opener(root, request)) is not None)
    dataset = next(benchmarks, None)
    return replace(open_folder(root, request) if dataset is None else dataset, cache=request.cache)


def holds(root: Path, request: Request, part: Literal["label", "depth"]) -> bool:
    """Whether the dataset has such files at all."""
    dataset = scan_dataset(root, replace(request, labels=part == "label", depth=part == "depth"))
    return any(getattr(frame, part) for frame in dataset.frames) or (
        dataset.layout == "folder" and any(visible_files(subfolder(root, PART_FOLDERS[part])))
    )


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

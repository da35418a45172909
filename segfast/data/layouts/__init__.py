"""Recognise a dataset from its folder."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

from ...errors import SegfastError
from ..config import Items
from ..dataset import Dataset
from ..faults import refuse
from ..given import open_items
from ..listing import subfolder, visible_files
from ..request import Request
from .benchmarks import open_acdc, open_cityscapes, open_gta5, open_selma, open_synthia
from .folders import PART_FOLDERS, open_folder


def open_dataset(root: Path | Items, request: Request) -> Dataset:
    """One whose every frame has the files that were asked for."""
    dataset = scan_dataset(root, request)
    refuse(dataset.faults)
    return dataset


def scan_dataset(root: Path | Items, request: Request, name: str = "data") -> Dataset:
    """Files that are missing or ambiguous are left in `faults`, to be reported with those inside the files.

    `name` is what messages call a dataset that has no folder.
    """
    if not isinstance(root, Path):
        return open_items(root, request, name)
    if not root.exists():
        raise SegfastError(f"{root} does not exist.")
    openers = (open_cityscapes, open_acdc, open_synthia, open_selma, open_gta5) if root.is_dir() else ()
    benchmarks = (dataset for opener in openers if (dataset := opener(root, request)) is not None)
    dataset = next(benchmarks, None)
    return replace(
        open_folder(root, request) if dataset is None else dataset, cache=request.cache, reading=request.reading
    )


def holds(root: Path, request: Request, part: Literal["label", "depth"]) -> bool:
    """Whether the dataset has such files at all."""
    dataset = scan_dataset(root, replace(request, labels=part == "label", depth=part == "depth"))
    return any(getattr(frame, part) for frame in dataset.frames) or (
        dataset.layout == "folder" and any(visible_files(subfolder(root, PART_FOLDERS[part])))
    )

"""Recognise a dataset from its folder. Each layout has a file here, and a place in one of the two lists below."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

from ...errors import SegfastError
from ..config import Items
from ..dataset import Dataset
from ..faults import refuse
from ..given import open_items
from ..request import Request
from .benchmarks import open_acdc, open_cityscapes, open_gta5, open_selma, open_synthia
from .coco import Coco
from .contents import Contents
from .folders import Folder
from .labelme import Labelme
from .layout import Layout
from .mmsegmentation import Mmsegmentation
from .roboflow import Roboflow
from .voc import Cvat, Voc

# The first that recognises a folder reads it. Masks go before the shapes that they were drawn from.
BENCHMARKS = (open_cityscapes, open_acdc, open_synthia, open_selma, open_gta5)
LAYOUTS = (Cvat, Voc, Roboflow, Mmsegmentation, Folder, Labelme, Coco)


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
    dataset = _benchmark(root, request)
    dataset = _layout(root, request).open() if dataset is None else dataset
    return replace(dataset, cache=request.cache, reading=request.reading)


def holds(root: Path, request: Request, part: Literal["label", "depth"]) -> bool:
    """Whether the dataset has such files at all."""
    request = replace(request, labels=part == "label", depth=part == "depth")
    if (dataset := _benchmark(root, request)) is not None:
        return any(getattr(frame, part) for frame in dataset.frames)
    layout = _layout(root, request)
    return layout.has_labels() if part == "label" else bool(layout.contents.depths)


def _benchmark(root: Path, request: Request) -> Dataset | None:
    if not root.exists():
        raise SegfastError(f"{root} does not exist.")
    found = (opener(root, request) for opener in BENCHMARKS if root.is_dir())
    return next((dataset for dataset in found if dataset is not None), None)


def _layout(root: Path, request: Request) -> Layout:
    contents = Contents(root, request.labels, request.every_video)
    layouts = (layout(contents, request) for layout in LAYOUTS)
    return next((layout for layout in layouts if layout.is_recognised()), Folder(contents, request))

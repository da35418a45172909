"""The datasets that a command reads, and keeping its outputs off them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from ..console import messages
from ..data.config import Items
from ..data.dataset import Dataset
from ..data.excerpts import file_of
from ..data.faults import refuse
from ..data.layouts import scan_dataset
from ..data.request import Request
from ..errors import SegfastError


def open_input(path: Path | Items, request: Request, split: Literal["train", "val", "test"] | None) -> Dataset:
    """`split` is the user's choice, and so must exist. Without it or labels, a user's own data is read whole."""
    every_split = not (split or request.labels)
    dataset = scan_dataset(path, replace(request, split=split or request.split, every_split=every_split))
    if split and not dataset.split:
        raise SegfastError(
            f"{dataset.root} has no splits. Leave --split out, and name the folder of the one that you want."
        )
    if not (request.labels or request.depth):  # a.jpg beside a.png is no fault where no file has to pair with either
        dataset = replace(dataset, faults=tuple(fault for fault in dataset.faults if fault.kind != "stem"))
    refuse(dataset.faults)
    for note in dataset.notes:
        messages.print(note)
    return dataset


def check_not_inputs(paths: Sequence[Path], datasets: Sequence[Dataset], option: str) -> None:
    """Files are compared by identity, which sees through links and spellings."""
    if not (outputs := {_identity(path): path for path in paths if path.exists()}):
        return
    for frame in (frame for dataset in datasets for frame in dataset.frames):
        for path in map(file_of, filter(None, (frame.image, frame.label, frame.depth))):
            if path.exists() and (output := outputs.get(_identity(path))):
                raise SegfastError(f"{output} is part of the input, and would be overwritten. Choose another {option}.")


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino

"""Telling masks from photographs by their pixels, where no name says which is which.

Files that are named alike are judged together, by a few of them.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Literal

import numpy as np

from ...classes import IGNORE
from ...errors import SegfastError
from ..dataset import Frame
from ..excerpts import file_of
from ..images import first_channel, is_grey, opened
from ..labels import LABEL_SUFFIXES, read_mask, used_values

JUDGED_GROUPS = 64  # the largest
MAX_BYTES_A_PIXEL = 0.5  # of a mask as PNG, beside its header. A photograph takes 1 to 3
FEW_VALUES, MAX_VALUES = 8, 1024
FLAT_SHARE = 0.8  # of a mask's pixels equal their neighbours
DARK = 64

Look = Literal["photograph", "blank", "mask", "ids"]

_DIGITS = re.compile(r"\d+")
_LAST_WORD = re.compile(r"[\W_]([^\W_]+)$")


def find_masks(frames: Sequence[Frame]) -> dict[Frame, Look]:
    """Those of the frames that are masks. A mask of "ids" is too dark to be a picture of anything."""
    groups = defaultdict(list)
    for frame in frames:
        if (suffix := file_of(frame.image).suffix.lower()) in LABEL_SUFFIXES:
            for trait in _traits(frame.name):
                groups[suffix, trait].append(frame)
    look = cache(_look)
    found: dict[Frame, Look] = {}
    for group in sorted(groups.values(), key=len, reverse=True)[:JUDGED_GROUPS]:
        paths = [file_of(frame.image) for frame in group]
        ends = paths[:2] + paths[-2:]  # in the order of their names, photographs and masks alternate or follow
        if all(look(path) != "photograph" for path in ends):
            looks = set(map(look, [*ends, max(paths, key=_size)]))  # most masks may be blank, but not the largest
            if "photograph" not in looks and looks != {"blank"}:
                found |= dict.fromkeys(group, "ids" if "ids" in looks else "mask")
    return found


def _traits(name: str) -> Iterator[str]:
    """What a file shares with others of its kind: each folder's name, the pattern of its stem, and its last word."""
    *folders, stem = _DIGITS.sub("0", name).split("/")
    yield from ("/", stem, *{f"{folder}/" for folder in folders})
    if last := _LAST_WORD.search(stem):
        yield f"/{last[1]}"


def _look(path: Path) -> Look:
    with suppress(SegfastError):  # a damaged file is reported with the others
        with opened(path) as image:
            if image.format == "PNG" and _size(path) > MAX_BYTES_A_PIXEL * image.width * image.height + 1024:
                return "photograph"
        mask = read_mask(path)
        plane = mask.values if mask.values.ndim == 2 else mask.values @ np.array([1 << 32, 1 << 16, 1])
        plane = plane if mask.alpha is None else plane * np.int64(256) + mask.alpha
        is_flat = (plane[1:, 1:] == plane[:-1, 1:]) & (plane[1:, 1:] == plane[1:, :-1])
        if not is_flat.size or is_flat.mean() < FLAT_SHARE:
            return "photograph"
        values, counts = np.unique(plane, return_counts=True)
        if len(values) == 1:
            return "blank"
        foreground = plane[1:, 1:] != values[counts.argmax()]  # a photograph may have a black background
        if len(values) <= FEW_VALUES or (len(values) <= MAX_VALUES and is_flat[foreground].mean() >= FLAT_SHARE):
            ids = set(used_values(first_channel(mask.values))) - {0, IGNORE}
            is_numbers = is_grey(mask.values) and len(mask.shades) > 2  # a one-bit file shows its 1 as white
            return "ids" if is_numbers and 0 < max(ids, default=0) < DARK else "mask"
    return "photograph"


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:  # a broken link
        return 0

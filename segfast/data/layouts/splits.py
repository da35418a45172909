"""What people call their training, validation and test splits."""

import re
from collections.abc import Iterable
from functools import cache
from typing import Final

from ..dataset import Frame

SPLITS: Final = ("train", "val", "test")
Splits = dict[str, list[Frame]]  # empty for a dataset that has none

_NAME = re.compile(r"(?:(train)(?:ing)?|(val)(?:id|idation)?|(test)(?:ing)?)(?:[-_]?(?:\d{4}|set))?")


@cache
def split_named(name: str) -> str:
    """The split that a folder or a list such as `Valid` or `train2017` stands for, or nothing."""
    return "".join(match.groups("")) if (match := _NAME.fullmatch(name.lower())) else ""


def gathered(members: Iterable[tuple[str, list[Frame]]]) -> Splits:
    """It takes two to make splits: one folder called `train` may hold trains."""
    splits: Splits = {}
    for split, frames in members:
        if split:
            splits.setdefault(split, []).extend(frames)
    return splits if len(splits) > 1 else {}

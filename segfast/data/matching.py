"""Matching one list of classes to another by name."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ..classes import IGNORE, Classes
from ..errors import SegfastError
from .dataset import Array, Dataset


def matched(dataset: Dataset, classes: Classes, owner: object = "The model") -> Dataset:
    """With labels in the ids of `classes`, which are `owner`'s.

    Names match in any order. Failing that, places match, if the lists differ only in the words for a few classes.
    """
    own = dataset.classes
    if own is None or dataset.read_label is None:
        return dataset
    if (ids := own.ids_in(classes)) is None:
        renamings = classes.renamings(own)
        if reason := classes.disagreement(own) or (2 * len(renamings) > len(own) and renamings[0]):
            raise SegfastError(
                f"{owner} and {dataset.root} have different classes: {reason}. Give each class one name in both."
            )
    if ids is None or ids == list(range(len(classes))):
        return dataset
    table = np.full(256, IGNORE, np.uint8)
    table[: len(ids)] = ids
    return replace(dataset, classes=classes, read_label=partial(_renumbered, table, dataset.read_label))


def overridden(own: Classes, given: Classes, path: Path) -> Classes:
    """`--classes` may rename a dataset's classes and add to what its list says, but not contradict it."""
    for index, name in enumerate(own.names):
        if (other := given.id_of(name)) is None:
            continue
        if own.colours and given.colours:
            clash = own.colours[index] != given.colours[other] and index != other
        else:
            clash = index != other and _value(own, index) != _value(given, other)
        if clash:
            raise SegfastError(
                f"--classes contradicts {path}: {name!r} is class {index} there, and {other} in --classes. "
                "Correct the one that is wrong, or leave --classes out: classes are matched by name."
            )
    if len(own) != len(given) or given.colours or given.values or given.ignored_values:
        return given
    return replace(own, names=given.names, things=given.things or own.things)


def _value(classes: Classes, index: int) -> int:
    return classes.values[index] if classes.values else index


def _renumbered(table: Array, read: Callable[..., Array], *source: Any) -> Array:
    return cv2.LUT(read(*source), table)

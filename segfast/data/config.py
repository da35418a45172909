"""The options that say what data a run reads, and how it samples crops. Nothing here imports PyTorch."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from ..options import Config, count, name_or_path, number, option, path, share, text


@runtime_checkable
class Items(Protocol):
    """A dataset in Python. An item is an image, (image, label), or a dict with `image`, `label` and `depth`."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any: ...


def datasets(value: Any) -> tuple[Path | Items, ...]:
    """One or a list. A list may also be a dataset itself, which its first element shows."""
    found = value if isinstance(value, list | tuple) and not (value and _is_item(value[0])) else [value]
    if not all(isinstance(each, os.PathLike | Items) for each in found):
        raise ValueError("a folder, or a dataset with len and indexing")
    return tuple(path(each) if isinstance(each, str | os.PathLike) else _not_an_item(each) for each in found)


def one_dataset(value: Any) -> tuple[Path | Items, ...]:
    if len(found := datasets(value)) > 1:
        raise ValueError("one dataset")
    return found


def file_or_names(value: Any) -> Path | tuple[str, ...]:
    value = getattr(value, "names", value)  # a model's own list
    if not isinstance(value, list | tuple):
        return path(value)
    if not 2 <= len(value) == len(set(map(str, value))) <= 255:
        raise ValueError("a file, or 2 to 255 different names")
    return tuple(map(str, value))


def _not_an_item(dataset: Items) -> Items:
    return list(dataset) if isinstance(dataset, tuple) else dataset


def _is_item(value: Any) -> bool:
    is_image = hasattr(value, "__array_interface__") or hasattr(value, "__array__")
    return isinstance(value, tuple | Mapping) or (is_image and getattr(value, "ndim", 2) <= 3)


@dataclass(frozen=True)
class DataConfig(Config):
    source: tuple[Path | Items, ...] = option(
        datasets, "labelled dataset, which may be repeated; with no data named, scenes are generated", (), repeats=True
    )
    target: tuple[Path | Items, ...] = option(
        datasets, "dataset to adapt to, which may be repeated; its labels are never opened", (), repeats=True
    )
    val: tuple[Path | Items, ...] = option(
        one_dataset, "labelled dataset to score, along the way and at the end", (), repeats=True
    )
    classes: Path | tuple[str, ...] | None = option(
        file_or_names, "class list, with one name a line (default: the dataset's classes.txt)"
    )
    short_side: int | None = option(count, "shrink your own larger images to this shorter side")
    depth_unit: str | None = option(text, "unit of your own depth files: mm, cm, m, or the metres in one unit")
    cache: str | None = option(
        name_or_path("off"), "folder for decoded images, or `off` (default: segfast in your cache folder)"
    )


@dataclass(frozen=True)
class SamplingConfig(Config):
    crop: int = option(number(int, 32, 8192), "side of the training crops, in pixels", 512)
    batch_size: int = option(count, "source crops in a step, and as many target crops (default: the recipe's)", 2)
    scaling: float = option(
        number(float, 1, 4),
        "largest factor by which a frame is shrunk or enlarged before cropping (default: the recipe's)",
        1.0,
    )
    seed: int = option(number(int, 0, 2**32 - 1), "seed of every random draw", 0)
    rare_class_share: float = option(
        share,
        "share of the source crops that rare class sampling draws "
        "(default: in self-training, 1 on the benchmarks and 0.5 on your own data; otherwise 0)",
        0.0,
    )
    rare_class_temperature: float = option(
        number(float, 1e-3), "temperature of rare class sampling; a lower one favours the rarest classes more", 0.01
    )
    rare_class_pixels: int = option(
        count, "pixels of a class that a 2048×1024 frame needs to be drawn for it; a crop needs half as many", 3000
    )

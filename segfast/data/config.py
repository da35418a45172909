"""The options that say what data a run reads, and how it samples crops. Nothing here imports PyTorch."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from ..options import Config, count, name_or_path, number, option, path, share, text
from ..reading import Reading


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
class DataConfig(Reading):
    source: tuple[Path | Items, ...] = option(
        datasets,
        "Train on this labelled dataset. Repeat the option for several. With no data named, a demo runs on generated "
        "scenes.",
        (),
        repeats=True,
    )
    target: tuple[Path | Items, ...] = option(
        datasets,
        "Adapt to this dataset, whose labels are never opened. Repeat the option for several.",
        (),
        repeats=True,
    )
    val: tuple[Path | Items, ...] = option(
        one_dataset, "Score the model on this labelled dataset, during training and at the end.", (), repeats=True
    )
    classes: Path | tuple[str, ...] | None = option(
        file_or_names,
        "Read the classes from this file, which has one name on each line. (default: the dataset's own list)",
    )
    short_side: int | None = option(
        count,
        "Shrink your own images until their shorter side has this many pixels. Smaller images are left as they are. "
        "(default: none; adapt chooses it from the data)",
    )
    depth_unit: str | None = option(
        text, "Say what your own depth files count in: mm, cm, m, or a number that gives the metres in one unit."
    )
    cache: str | None = option(
        name_or_path("off"),
        "Keep decoded images in this folder. `off` keeps none. (default: segfast/ in your cache folder)",
    )


@dataclass(frozen=True)
class SamplingConfig(Config):
    crop: int = option(
        number(int, 32, 8192),
        "Train on square crops with a side of this many pixels. (default: 512; adapt chooses it from the data)",
        512,
    )
    batch_size: int = option(
        count, "Each step takes this many source crops, and as many target crops. (default: the recipe's)", 2
    )
    scaling: float = option(
        number(float, 1, 4),
        "Before it is cropped, each frame is shrunk or enlarged at random by up to this factor. 1 turns that off. "
        "(default: the recipe's)",
        1.0,
    )
    seed: int = option(number(int, 0, 2**32 - 1), "Every random choice in the run follows from this number.", 0)
    rare_class_share: float = option(
        share,
        "Draw this share of the source crops by rare class sampling, and the rest uniformly. (default: in the papers' "
        "self-training, 1 on the benchmarks and 0.5 on your own data; 0.5 in adapt; otherwise 0)",
        0.0,
    )
    rare_class_temperature: float = option(
        number(float, 1e-3),
        "The lower this temperature is, the more rare class sampling favours the rarest classes. (default: 0.01; "
        "1 in adapt)",
        0.01,
    )
    rare_class_pixels: int = option(
        count,
        "A 2048×1024 frame is drawn for a rare class only if it has more than this many pixels of it. A crop needs "
        "half as many.",
        3000,
    )

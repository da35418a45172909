"""A user's own folder: images/, and optionally labels/ and depth/, paired by stem. Or just images."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ..classes import Classes, read_classes
from ..errors import SegfastError
from ..files import read_text
from .dataset import Dataset, Frame
from .depth import DEPTH_SUFFIXES, parse_unit, read_own_depth
from .images import IMAGE_SUFFIXES
from .labels import LABEL_SUFFIXES, read_own_label
from .request import Request

CLASSES_NAME = "classes.txt"
UNIT_NAME = "unit.txt"


def open_folder(root: Path, request: Request) -> Dataset:
    if root.is_file():
        images = {root.stem: root}
    elif (root / "images").is_dir():
        images = _by_stem(root / "images", IMAGE_SUFFIXES)
    else:
        for part in ("labels", "depth"):
            if (root / part).is_dir():  # or its files would be taken for photographs
                raise SegfastError(f"{root} has {part}/ but no images/. Move the images to {root / 'images'}.")
        images = _by_stem(root, IMAGE_SUFFIXES)
    if not images:
        raise SegfastError(f"{root} holds no images ({', '.join(IMAGE_SUFFIXES)}).")

    labels = _partners(images, root / "labels", LABEL_SUFFIXES, "label") if request.labels else {}
    depths = _partners(images, root / "depth", DEPTH_SUFFIXES, "depth") if request.depth else {}
    classes = (request.classes or _listed_classes(root) or request.assumed_classes) if request.labels else None
    return Dataset(
        "folder",
        root,
        tuple(Frame(name, image, labels.get(name), depths.get(name)) for name, image in images.items()),
        classes,
        read_label=partial(read_own_label, classes) if request.labels else None,
        read_depth=partial(read_own_depth, _depth_unit(root, request, depths)) if request.depth else None,
        short_side=request.short_side,
    )


def visible_files(folder: Path) -> Iterator[Path]:
    """Every file below a folder in a fixed order, less what operating systems and editors hide there."""
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        yield from (Path(parent, name) for name in sorted(names) if not name.startswith("."))


def _by_stem(folder: Path, suffixes: tuple[str, ...]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in visible_files(folder):
        if path.suffix.lower() in suffixes:
            stem = path.relative_to(folder).with_suffix("").as_posix()
            if found.setdefault(stem, path) != path:
                raise SegfastError(f"{found[stem]} and {path} share a stem. Rename or remove one.")
    return found


def _partners(images: dict[str, Path], folder: Path, suffixes: tuple[str, ...], kind: str) -> dict[str, Path]:
    found = _by_stem(folder, suffixes)
    if missing := [name for name in images if name not in found]:
        raise SegfastError(
            f"{len(missing)} of {len(images)} images have no {kind} file. For {images[missing[0]]}, "
            f"add {folder / missing[0]}{' or '.join(suffixes)}, or take the image out."
        )
    return found


def _listed_classes(root: Path) -> Classes | None:
    paths = (folder / CLASSES_NAME for folder in (root, root.absolute().parent))
    return next((read_classes(path) for path in paths if path.is_file()), None)


def _depth_unit(root: Path, request: Request, depths: dict[str, Path]) -> float:
    path = root / "depth" / UNIT_NAME
    if path.is_file():
        return parse_unit(read_text(path), str(path))
    if request.depth_unit is None:
        raise SegfastError(
            f"The unit of {next(iter(depths.values()))} cannot be told. "
            f"Pass --depth-unit mm, cm or m, or write the unit in {path}."
        )
    return parse_unit(request.depth_unit, "--depth-unit")

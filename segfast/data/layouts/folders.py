"""A user's own folder: images/, and optionally labels/ and depth/, paired by stem. Or just images."""

import unicodedata
from functools import partial
from pathlib import Path

from ...classes import Classes, read_classes
from ...errors import SegfastError
from ...files import read_text
from ..dataset import Dataset, Frame
from ..depth import DEPTH_SUFFIXES, parse_unit, read_own_depth
from ..faults import Fault, some
from ..images import IMAGE_SUFFIXES, UNREADABLE_SUFFIXES
from ..labels import LABEL_SUFFIXES, read_own_label
from ..listing import subfolder, visible_files
from ..request import Request

CLASSES_NAME = "classes.txt"
UNIT_NAME = "unit.txt"
PART_FOLDERS = {"label": "labels", "depth": "depth"}


def open_folder(root: Path, request: Request) -> Dataset:
    pairing = _Pairing(root)
    labels = pairing.partners("label", LABEL_SUFFIXES) if request.labels else {}
    depths = pairing.partners("depth", DEPTH_SUFFIXES) if request.depth else {}
    classes = (request.classes or _listed_classes(root) or request.assumed_classes) if request.labels else None
    unit = 1.0
    try:
        unit = _depth_unit(root, request, depths) if depths else unit
    except SegfastError as error:
        pairing.faults.append(Fault.of(error))
    return Dataset(
        "folder",
        root,
        tuple(
            Frame(name, image, labels.get(_key(name)), depths.get(_key(name))) for name, image in pairing.images.items()
        ),
        classes,
        read_label=partial(read_own_label, classes) if request.labels else None,
        read_depth=partial(read_own_depth, unit) if request.depth else None,
        short_side=request.short_side,
        faults=tuple(pairing.faults),
        notes=tuple(pairing.notes),
    )


class _Pairing:
    """A folder's images by name, the files that belong to them, and all that does not fit."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.faults: list[Fault] = []
        self.notes: list[str] = []
        self.images = {root.stem: root} if root.is_file() else self._find_images()

    def partners(self, part: str, suffixes: tuple[str, ...]) -> dict[str, Path]:
        """By `_key`."""
        folder = subfolder(self.root, PART_FOLDERS[part])
        usable, others = self._by_name(folder, suffixes)
        formats = " or ".join(suffixes)
        if not (usable or others):
            text = f"{self.root} has no {part} files. Add one for each image to {folder}, as {formats}."
            self.faults.append(Fault(f"no {part}", text))
            return {}
        found = {_key(name): path for name, path in usable.items()}
        for name, image in self.images.items():
            if _key(name) in found:
                continue
            if name in others:
                text = f"{others[name]} is in no format that keeps exact values. Export it again, as {formats}."
                self.faults.append(Fault(f"{part} format", text))
            else:
                text = f"{image} has no {part} file. Take it out, or add {folder / name}{formats}."
                self.faults.append(Fault(f"no {part}", text))
        keys = set(map(_key, self.images))
        if spare := [path for key, path in found.items() if key not in keys]:
            self.notes.append(f"Passed over, as no image has the same name: {some(spare)}. Add the images to use them.")
        return found

    def _find_images(self) -> dict[str, Path]:
        root, folder = self.root, subfolder(self.root, "images")
        is_bare = not folder.is_dir()
        images, others = self._by_name(root if is_bare else folder, IMAGE_SUFFIXES)
        if is_bare:
            _check_only_photographs(root, images)
        unread = [
            path for name, path in others.items() if path.suffix.lower() in UNREADABLE_SUFFIXES and name not in images
        ]
        if unread:
            self.notes.append(f"Passed over, as their format is not read: {some(unread)}. Export them as PNG or JPEG.")
        if not images:
            raise SegfastError(" ".join([f"{root} holds no images ({', '.join(IMAGE_SUFFIXES)}).", *self.notes]))
        return images

    def _by_name(self, folder: Path, suffixes: tuple[str, ...]) -> tuple[dict[str, Path], dict[str, Path]]:
        """The files with these suffixes, and the other pictures, by their path without its suffix."""
        usable: dict[str, Path] = {}
        others: dict[str, Path] = {}
        for path in visible_files(folder):
            name, suffix = "/".join((*path.parts[len(folder.parts) : -1], path.stem)), path.suffix.lower()
            if suffix in suffixes and usable.setdefault(name, path) != path:
                self.faults.append(Fault("stem", f"{usable[name]} and {path} share a stem. Rename or remove one."))
            elif suffix not in suffixes and suffix in IMAGE_SUFFIXES + UNREADABLE_SUFFIXES:
                others[name] = path
        return usable, others


def _check_only_photographs(root: Path, images: dict[str, Path]) -> None:
    """All below a bare folder is taken for photographs, which labels and depth must never be."""
    for name in PART_FOLDERS.values():
        if subfolder(root, name).is_dir():
            raise SegfastError(f"{root} has {name}/ but no images/. Move the images to {root / 'images'}.")
    folders = {name.rpartition("/")[0] for name in images}
    for inner in sorted({root / above for name in folders for above in Path(name).parents}):
        if subfolder(inner, "images").is_dir() and any(
            subfolder(inner, name).is_dir() for name in PART_FOLDERS.values()
        ):
            raise SegfastError(f"{root} is no dataset, but holds one. Name that folder instead, such as {inner}.")


def _key(name: str) -> str:
    """macOS spells an accented letter with two code points, and other systems with one."""
    return unicodedata.normalize("NFC", name)


def _listed_classes(root: Path) -> Classes | None:
    paths = (folder / CLASSES_NAME for folder in (root, root.absolute().parent))
    return next((read_classes(path) for path in paths if path.is_file()), None)


def _depth_unit(root: Path, request: Request, depths: dict[str, Path]) -> float:
    path = subfolder(root, PART_FOLDERS["depth"]) / UNIT_NAME
    if path.is_file():
        return parse_unit(read_text(path), str(path))
    if request.depth_unit is None:
        raise SegfastError(
            f"The unit of {next(iter(depths.values()))} cannot be told. "
            f"Pass --depth-unit mm, cm or m, or write the unit in {path}."
        )
    return parse_unit(request.depth_unit, "--depth-unit")

"""COCO: one JSON file of polygons and run lengths for all the images, or one for each split."""

import re
from collections import defaultdict
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from ..dataset import Frame
from ..excerpts import Source, file_of
from ..faults import Fault
from ..label_readers import LabelReader
from ..request import Request
from .contents import Contents, key
from .layout import split_of
from .shapes import Shapes, named, starts_like
from .splits import SPLITS, Splits, gathered, split_named

if TYPE_CHECKING:
    from .coco_files import CocoFile

_KEYS = re.compile(rb'"(images|annotations|categories)"\s*:\s*\[')


class Coco(Shapes):
    name = "COCO"

    def __init__(self, contents: Contents, request: Request) -> None:
        super().__init__(contents, request)
        self._files: dict[Path, CocoFile] = {}

    def is_recognised(self) -> bool:
        return bool(self._paths)

    def splits(self) -> Splits:
        """The photographs' folders, or else the files, say which is which."""
        if (by_folder := super().splits()) or len(set(self._paths.values())) < 2:
            return by_folder
        return gathered((split, [*filter(None, self._matches(path))]) for path, split in self._paths.items())

    def labelled(self) -> list[Frame]:
        frames = self.photographs
        labels: dict[Frame, Source] = {}
        for path in self._of_split():
            for frame, label in zip(self._matches(path), self._file(path).images, strict=True):
                if frame is None:
                    text = f"{label} matches no image in {self.root}, or several. Add the image, or correct its name."
                    self.faults.append(Fault("no image", text))
                elif (first := labels.setdefault(frame, label)) is not label:
                    self.faults.append(Fault("twice", f"{first} and {label} both label {frame.image}. Keep one."))
        self.pass_over([frame.image for frame in frames if frame not in labels], "no COCO file lists them")
        return [replace(frame, label=labels[frame]) for frame in frames if frame in labels]

    def reader(self, frames: list[Frame]) -> LabelReader:
        from .coco_files import read_annotations

        self.class_origin = "The classes are its categories."
        classes = self.classes(lambda: named(name for path in self._of_split() for name in self._file(path).names))
        return LabelReader(classes, partial(read_annotations, classes), f"from {', '.join(map(str, self._of_split()))}")

    @cached_property
    def _paths(self) -> dict[Path, str]:
        """The COCO files, each with its split. Those of other tasks, and one of all splits, give way."""
        names = {key(frame.name) for frame in self.contents.photographs}
        files = [file for file in self.contents.documents if key(file.name) not in names]
        files = [file for file in files if file.path.name.startswith("instances")] or files
        splits = {
            file.path: split_of(file.name) or max(map(split_named, re.split(r"[-_. ]", file.path.stem)))
            for file in files
            if starts_like(file.path, _KEYS)
        }
        with_split = {path: split for path, split in splits.items() if split}
        return with_split if len(set(with_split.values())) > 1 else splits

    def _of_split(self) -> list[Path]:
        return [path for path, split in self._paths.items() if not self.split or split in (self.split, "")]

    def _file(self, path: Path) -> "CocoFile":
        from .coco_files import read_coco  # whose libraries only COCO needs

        if path not in self._files:
            self._files[path] = read_coco(path)
        return self._files[path]

    def _matches(self, path: Path) -> list[Frame | None]:
        """For each of the file's images, the one photograph whose path ends most like the name that it gives."""
        split, home = self._paths[path], path.parent.parts[len(self.root.parts) :]

        def find(name: str) -> Frame | None:
            parts = (*home, *key(name).replace("\\", "/").split("/"))
            for start in range(len(parts)):
                if found := self._by_ending.get(parts[start:]):
                    if 1 < len(found) <= len(SPLITS):  # each split may have an image of that name
                        found = [frame for frame in found if split_of(frame.name) == split]
                    return found[0] if len(found) == 1 else None
            return None

        return [find(image.name) for image in self._file(path).images]

    @cached_property
    def _by_ending(self) -> dict[tuple[str, ...], list[Frame]]:
        """By the last parts of their paths."""
        found = defaultdict(list)
        for frame in self.contents.photographs:
            parts = tuple(map(key, file_of(frame.image).parts[len(self.root.parts) :]))
            for start in range(len(parts)):
                found[parts[start:]].append(frame)
        return found

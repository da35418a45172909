"""What every layout of a user's own data shares: splits, depth, and finding the class list."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from ...classes import Classes
from ...errors import SegfastError
from ...files import read_text
from ..class_lists import CLASSES_NAME, read_classes
from ..dataset import Dataset, Frame
from ..depth import DEPTH_SUFFIXES, parse_unit, read_own_depth
from ..excerpts import file_of
from ..faults import Fault, some
from ..images import IMAGE_SUFFIXES
from ..label_readers import LabelReader
from ..listing import subfolder
from ..request import Request
from .contents import DEPTH_FOLDER, Contents, File, key
from .splits import Splits, gathered, split_named

UNIT_NAME = "unit.txt"
LIST_NAMES = (
    CLASSES_NAME,
    "class_names.txt",
    "labelmap.txt",
    "_classes.csv",
    "classes.csv",
    "class_dict.csv",
    "labels.txt",
)


class Layout(ABC):
    """A subclass says whether a folder is laid out its way, and finds and reads the labels."""

    name: str
    lists_above: tuple[str, ...] = (CLASSES_NAME,)  # the class lists that also count in the folder above

    def __init__(self, contents: Contents, request: Request) -> None:
        self.contents, self.root, self.request = contents, contents.root, request
        self.faults: list[Fault] = []
        self.notes = list(contents.notes)
        self.split = ""  # the one that is being opened
        self.class_origin = ""

    @abstractmethod
    def is_recognised(self) -> bool: ...

    @abstractmethod
    def labelled(self) -> list[Frame]:
        """`photographs` with their labels. One that has none is a fault, or is left out with a note."""

    @abstractmethod
    def reader(self, frames: list[Frame]) -> LabelReader:
        """Of the frames that `labelled` gave."""

    def has_labels(self) -> bool:
        """A split, as a rule that for testing, may have none though the others do."""
        return self.is_recognised() and (any(frame.label for frame in self.labelled()) or not self.split)

    def splits(self) -> Splits:
        return gathered((split_of(frame.name), [frame]) for frame in self.contents.photographs)

    def open(self) -> Dataset:
        frames = self.labelled() if self.request.labels else self.photographs
        if not (frames or self.faults):
            what = f"{'labelled ' * self.request.labels}images{f' in a {self.split} split' * bool(self.split)}"
            self.faults.append(Fault("empty", f"{self.root} holds no {what}."))
        self.by_name([File(frame.name, file_of(frame.image), "") for frame in frames])
        reader = self.reader(frames) if self.request.labels else None
        frames, unit = self._with_depth(frames) if self.request.depth else (frames, None)
        return Dataset(
            self.name,
            self.root,
            tuple(frames),
            reader.classes if reader else None,
            read_label=reader.read if reader else None,
            read_depth=partial(read_own_depth, unit) if unit else None,
            split=self.split,
            short_side=self.request.short_side,
            faults=tuple(self.faults),
            notes=tuple(self.notes),
            how_labelled=f"Labels are read {reader.description}. {self.class_origin}".strip() if reader else "",
        )

    def own_list(self, frames: Sequence[Frame]) -> tuple[Classes, Path] | None:
        """In the split's folder, the dataset's, or the one above."""
        top = frames[0].name.partition("/")[0] if frames else ""
        folders = [self.root / top, self.root] if split_named(top) else [self.root]
        paths = [folder / name for folder in folders for name in LIST_NAMES]
        paths += [self.root.absolute().parent / name for name in self.lists_above]
        if (path := next(filter(Path.is_file, paths), None)) is None:
            return None
        self.class_origin = f"The classes are those of {path}."
        return read_classes(path), path

    def by_name(self, files: Sequence[File]) -> dict[str, Path]:
        """By `key`. Two files of one name are a fault."""
        found: dict[str, Path] = {}
        for name, path, _ in files:
            if (first := found.setdefault(key(name), path)) is not path:
                self.faults.append(Fault("stem", f"{first} and {path} share a stem. Rename or remove one."))
        return found

    def partners(self, part: str, frames: list[Frame], files: list[File], suffixes: tuple[str, ...]) -> dict[str, Path]:
        """The label or depth files by `key`. Each of the frames must have one."""
        formats = " or ".join(suffixes)
        if not files:
            folder = subfolder(self.root, DEPTH_FOLDER if part == "depth" else "labels")
            text = f"{self.root} has no {part} files. Add one for each image to {folder}, as {formats}."
            text += " For a labelling tool's export, name its top folder." * (part == "label")
            self.faults.append(Fault(f"no {part}", text))
            return {}
        found = self.by_name([file for file in files if file.suffix in suffixes])
        others = {key(file.name): file.path for file in files if file.suffix not in suffixes}
        for frame in frames:
            if (name := key(frame.name)) in found:
                continue
            if name in others:
                text = f"{others[name]} is in no format that keeps exact values. Export it again, as {formats}."
                self.faults.append(Fault(f"{part} format", text))
            else:
                text = f"{frame.image} has no {part} file. Take it out, or add {_like(files[0], frame.name)}{formats}."
                self.faults.append(Fault(f"no {part}", text))
        names = {key(frame.name) for frame in self.contents.photographs}
        self.pass_over([path for name, path in found.items() if name not in names], "no image has the same name")
        return found

    def pass_over(self, files: Sequence[object], reason: str) -> None:
        if files:
            self.notes.append(f"Passed over, as {reason}: {some(files)}.")

    @cached_property
    def photographs(self) -> list[Frame]:
        """Those of the request's split. A dataset with no val split is scored on its test split."""
        if not self.contents.photographs:
            raise SegfastError(" ".join([f"{self.root} holds no images ({', '.join(IMAGE_SUFFIXES)}).", *self.notes]))
        if self.request.every_split or not (splits := self.splits()):
            return self.contents.photographs
        self.split = "test" if self.request.split == "val" and "val" not in splits else self.request.split
        placed = {frame.name for frames in splits.values() for frame in frames}
        self.pass_over(
            [each.image for each in self.contents.photographs if each.name not in placed], "no split has them"
        )
        return splits.get(self.split, [])

    def _with_depth(self, frames: list[Frame]) -> tuple[list[Frame], float]:
        """And the metres in one unit."""
        found = self.partners("depth", frames, self.contents.depths, DEPTH_SUFFIXES)
        frames = [replace(frame, depth=found.get(key(frame.name))) for frame in frames]
        try:
            return frames, next((self._depth_unit(frame.depth) for frame in frames if frame.depth), 1.0)
        except SegfastError as error:
            self.faults.append(Fault.of(error))
            return frames, 1.0

    def _depth_unit(self, example: Path) -> float:
        folders = [folder for folder in example.parents if folder.is_relative_to(self.root)]
        path = next(folder for folder in reversed(folders[:-1]) if folder.name.lower() == DEPTH_FOLDER) / UNIT_NAME
        if path.is_file():
            return parse_unit(read_text(path), str(path))
        if self.request.depth_unit is None:
            raise SegfastError(
                f"The unit of {example} cannot be told. Pass --depth-unit mm, cm or m, or write the unit in {path}."
            )
        return parse_unit(self.request.depth_unit, "--depth-unit")


def split_of(name: str) -> str:
    """By the first folder in a file's name."""
    folder, slash, _ = name.partition("/")
    return split_named(folder) if slash else ""


def _like(example: File, name: str) -> Path:
    """Where the partner of the image with this name would be, less its suffix."""
    ending = example.path.stem.removeprefix(example.name.rpartition("/")[2])
    home = example.path.parents[example.name.count("/")]
    return home / f"{name}{ending}" if (home / example.name).parent == example.path.parent else Path(name + ending)

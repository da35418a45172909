"""Sorting a folder's files into photographs, masks, depth and JSON documents, whatever its layout."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ...errors import SegfastError
from ..dataset import Frame
from ..excerpts import Source
from ..faults import some
from ..images import IMAGE_SUFFIXES, UNREADABLE_SUFFIXES
from ..listing import visible_entries, visible_files
from ..video import VIDEO_SUFFIXES
from .splits import split_named
from .stray_masks import find_masks

MAX_FILES = 2_000_000
# Each in lower case, and in the order of preference. Any but `images` counts only beside labels or depth.
IMAGE_FOLDERS = ("images", "jpegimages", "img_dir", "image", "imgs", "img", "rgb", "photos")
LABEL_FOLDERS = (
    "labels",
    "segmentationclass",
    "segmentationclasspng",
    "ann_dir",
    "masks",
    "annotations",
    "label",
    "mask",
    "gt",
    "ground_truth",
)
DEPTH_FOLDER = "depth"
BESIDE = ""  # stands for the folder of masks that lie beside their photographs

_PICTURES = frozenset(IMAGE_SUFFIXES + UNREADABLE_SUFFIXES)
_SIDECARS = frozenset((".txt", ".csv", ".xml", ".md", ".yaml", ".yml", ".ini", ".db"))
# Pictures of labels that tools write beside a dataset, and the benchmarks' files once they are copied into one folder.
_DERIVED_FOLDER = re.compile(r".*visualization|segmentation(object.*|.*npy)|overlays|confidence")
_DERIVED_STEM = re.compile(r"(_gt(Fine|Coarse)?_(color|\w+Ids|labelColor|invGray)|_\d{6}_\d{6}_disparity|^label_viz)$")
MASK_ENDING = re.compile(r"[-_. ](masks?|labels?|gt|seg|segmentation|ann|annotation)$", re.IGNORECASE)
_DEPTH_ENDING = re.compile(r"[-_. ]depth$", re.IGNORECASE)


class File(NamedTuple):
    name: str  # its path less its suffix, and less the folder that says what it is. It pairs by this
    path: Path
    suffix: str  # in lower case


def key(name: str) -> str:
    """macOS spells an accented letter with two code points, and other systems with one."""
    return unicodedata.normalize("NFC", name)


class Contents:
    def __init__(self, root: Path, labels: bool, every_video: bool) -> None:
        """`labels` says whether they are wanted. If not, those that lie among the photographs are named in a note."""
        self.root = root
        self.photographs: list[Frame] = []
        self.masks: dict[str, list[File]] = defaultdict(list)  # by the name of their folder
        self.depths: list[File] = []
        self.documents: list[File] = []
        self.notes: list[str] = []
        self.image_folder = ""  # its name, if the photographs have one of their own
        self._not_photographs: list[Source] = []  # pictures that lie among them
        self._others: list[File] = []
        if root.is_file():
            self.photographs.append(Frame(root.stem, root))
            return
        files = list(islice(self._walk(root), MAX_FILES + 1))
        if len(files) > MAX_FILES:
            raise SegfastError(f"{root} holds more than the limit of {MAX_FILES:,} files. Name a folder inside it.")
        pictures = [file for found in files if (file := self._sort(*found))]
        stills = [file for file in pictures if file.suffix not in VIDEO_SUFFIXES]
        if (labels or (stills and not every_video)) and len(stills) < len(pictures):
            videos, pictures = some(file.path for file in pictures if file.suffix in VIDEO_SUFFIXES), stills
            self.notes.append(f"Passed over, as videos are only used as datasets of their own: {videos}.")
        self._keep_photographs(pictures)
        if not labels:
            among = [BESIDE] if self.image_folder else list(self.masks)
            self._not_photographs += [file.path for folder in among for file in self.masks[folder]]
        self._note_the_rest()

    @property
    def label_folder(self) -> str | None:
        return next((name for name in (*LABEL_FOLDERS, BESIDE) if self.masks.get(name)), None)

    def _walk(self, base: Path, above: tuple[str, ...] = ()) -> Iterator[tuple[str, str, Path]]:
        """Each file, behind what `_kind_of` says of its folders. Splits may lie above the folder of images or below."""
        entries = visible_entries(base)
        folders = {name.lower() for is_folder, name in entries if is_folder}
        wanted = IMAGE_FOLDERS if folders.intersection((*LABEL_FOLDERS, DEPTH_FOLDER)) else IMAGE_FOLDERS[:1]
        images = next((name for name in wanted if name in folders), "")
        self.image_folder = self.image_folder or images
        for is_folder, name in entries:
            path, lower = base / name, name.lower()
            if not is_folder:
                if not images or lower.endswith(".json"):
                    yield "", _joined(above), path
            elif not (images or above) and split_named(name):
                yield from self._walk(path, (name,))
            elif not images or lower in (images, DEPTH_FOLDER, *LABEL_FOLDERS):
                for file in visible_files(path, (self.root.resolve(), base.resolve())):
                    below = file.parts[len(path.parts) : -1]  # images/mask/ may well hold photographs of masks
                    kind, folder = ("", _joined(above + below)) if lower == images else _kind_of((*above, name, *below))
                    yield kind, folder, file

    def _sort(self, kind: str, folder: str, path: Path) -> File | None:
        """Returns what may be a photograph."""
        stem, suffix = os.path.splitext(path.name)  # noqa: PTH122  (several times as quick)
        file = File(folder + stem, path, suffix.lower())
        if file.suffix == ".json":
            self.documents.append(file)
        elif file.suffix in _SIDECARS:
            pass
        elif kind == DEPTH_FOLDER:
            self.depths.append(file)
        elif kind in LABEL_FOLDERS and file.suffix in _PICTURES:
            self.masks[kind].append(file)
        elif kind or _DERIVED_STEM.search(stem):
            self._not_photographs.append(path)
        elif file.suffix in IMAGE_SUFFIXES or file.suffix in VIDEO_SUFFIXES:
            return file
        else:
            self._others.append(file)
        return None

    def _keep_photographs(self, pictures: list[File]) -> None:
        names = {key(file.name) for file in pictures}

        def extends_another(file: File, ending: re.Pattern[str]) -> bool:
            return (match := ending.search(file.name)) is not None and key(file.name[: match.start()]) in names

        frames = []
        for file in pictures:
            if extends_another(file, MASK_ENDING):
                self.masks[BESIDE].append(file)
            elif extends_another(file, _DEPTH_ENDING):
                self._not_photographs.append(file.path)
            else:
                frames.append(Frame(file.name, file.path))
        self._check_holds_no_dataset(frames)

        labelled = {key(MASK_ENDING.sub("", file.name)) for files in self.masks.values() for file in files}
        labelled |= {key(file.name) for file in self.documents}
        masks = find_masks([frame for frame in frames if key(frame.name) not in labelled])
        if len(masks) < len(frames):
            self._not_photographs += [frame.image for frame in masks]
            frames = [frame for frame in frames if frame not in masks] if masks else frames
        elif masks and not self.image_folder and ("ids" in masks.values() or self.root.name.lower() in LABEL_FOLDERS):
            raise SegfastError(
                f"{self.root} holds masks, such as {frames[0].image}, and no photographs. Name the folder of the "
                "photographs, or move these into a folder called images/ if that is what they are."
            )
        self.photographs = frames

    def _check_holds_no_dataset(self, frames: list[Frame]) -> None:
        """Its datasets would be read as one, with those that are for scoring."""
        folders = {frame.name.rpartition("/")[0] for frame in frames if not self.image_folder}
        has_labels = self.documents or any(self.masks.values())
        for inner in sorted({self.root / above for name in folders for above in Path(name).parents[:-1]}):
            names = {name.lower() for is_folder, name in visible_entries(inner) if is_folder}
            has_parts = names.intersection(IMAGE_FOLDERS) and names.intersection((*LABEL_FOLDERS, DEPTH_FOLDER))
            if has_parts or (has_labels and len(set(map(split_named, names)) - {""}) > 1):
                raise SegfastError(
                    f"{self.root} is no dataset, but holds one. Name that folder instead, such as {inner}."
                )

    def _note_the_rest(self) -> None:
        names = {frame.name for frame in self.photographs}
        others = [file for file in self._others if file.name not in names]
        unread = [file.path for file in others if file.suffix in _PICTURES]
        for paths, reason, remedy in (
            (self._not_photographs, "they are masks or depth, and no photographs", ""),
            (unread, "their format is not read", " Export them as PNG or JPEG."),
            ([file.path for file in others if file.suffix not in _PICTURES], "they are no images", ""),
        ):
            if paths:
                self.notes.append(f"Passed over, as {reason}: {some(paths)}.{remedy}")


@cache
def _kind_of(folders: tuple[str, ...]) -> tuple[str, str]:
    """The first of the folders that says what its files are, in lower case, and the path through the others."""
    for place, name in enumerate(map(str.lower, folders)):
        if name in (*LABEL_FOLDERS, DEPTH_FOLDER) or _DERIVED_FOLDER.fullmatch(name):
            return name, _joined(folders[:place] + folders[place + 1 :])
    return "", _joined(folders)


def _joined(folders: tuple[str, ...]) -> str:
    return "/".join((*folders, ""))

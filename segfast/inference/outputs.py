"""The folder that `predict` writes. It replaces earlier predictions there, and nothing else."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from zipfile import ZipFile, is_zipfile

import numpy as np

from ..classes import Classes
from ..console import messages, track
from ..data.dataset import Array, Dataset, Pixels
from ..data.excerpts import file_of
from ..data.layouts.contents import IMAGE_FOLDERS
from ..data.listing import subfolder
from ..data.video import Video, is_video
from ..errors import SegfastError
from ..files import replacing
from . import encoding, pictures
from .inputs import check_not_inputs
from .names import output_names, without_repeats
from .predictor import Predictor
from .submissions import Server

PARTS = LABELS, OVERLAYS, CONFIDENCE = "labels", "overlays", "confidence"


@dataclass(frozen=True)
class Outputs:
    folder: Path
    overlays: bool = True
    server: Server | None = None
    confidence: bool = False

    @property
    def legend(self) -> Path:
        return self.folder / "legend.png"

    @property
    def archive(self) -> Path | None:
        return self.folder / f"{self.server.name.lower()}.zip" if self.server else None

    def path(self, part: str, name: str, suffix: str = ".png") -> Path:
        return self.folder / part / f"{name}{suffix}"

    def write(self, predictor: Predictor, datasets: Sequence[Dataset]) -> int:
        """Returns the number of masks. All that can be refused is, before the first of them is made."""
        datasets = without_repeats(datasets)
        names, videos = _names_and_videos(datasets)
        members = self._members(predictor.classes, datasets)
        self._check_outside(datasets)
        self._check_replaceable(names, videos, datasets)
        stills = _prepared_stills(predictor, datasets)

        self.folder.mkdir(parents=True, exist_ok=True)
        if self.overlays:
            _save(self.legend, encoding.png(np.asarray(pictures.legend(predictor.classes))))
        self._write_stills(predictor, stills, names, members)
        return len(names) + sum(self._write_video(predictor, video, name) for name, video in videos.items())

    def _write_stills(
        self, predictor: Predictor, datasets: Sequence[Dataset], names: Sequence[str], members: Sequence[str]
    ) -> None:
        colours = pictures.palette(predictor.classes)

        def finish(number: int, pixels: Pixels, mask: Array, confidence: Array | None = None) -> bytes:
            self._save_planes(names[number], mask, confidence)
            if self.overlays:
                overlay = pictures.blend(pixels.image, mask, colours)
                _save(self.path(OVERLAYS, names[number], ".jpg"), encoding.jpeg(overlay))
            return encoding.png(self.server.convert(mask)) if self.server else b""

        with _new_archive(self.archive) if self.archive else nullcontext() as archive:
            finished = predictor.map(finish, datasets, self.confidence)
            for number, submitted in enumerate(track(finished, "Predicting", len(names))):
                if archive:
                    archive.writestr(members[number], submitted)

    def _write_video(self, predictor: Predictor, video: Video, name: str) -> int:
        colours = pictures.palette(predictor.classes)

        def finish(number: int, pixels: Pixels, mask: Array, confidence: Array | None = None) -> Array:
            self._save_planes(f"{name}/{number:06}", mask, confidence)
            return encoding.video_frame(pictures.blend(pixels.image, mask, colours)) if self.overlays else mask

        for earlier in self._frame_files(name):  # which may be of a longer video
            earlier.unlink()
        finished = track(predictor.map_video(finish, video, self.confidence), video.path.name, video.packets)
        if self.overlays:
            (path := self.path(OVERLAYS, name, ".mp4")).parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as partial:
                count = encoding.write_mp4(partial, finished, video.rate)
        else:
            count = sum(1 for _ in finished)
        for note in video.notes:
            messages.print(note)
        if count < video.packets:
            messages.print(
                f"Only {count:,} of the {video.packets:,} frames in {video.path} play: it is trimmed or damaged."
            )
        return count

    def _save_planes(self, name: str, mask: Array, confidence: Array | None) -> None:
        _save(self.path(LABELS, name), encoding.png(mask))
        if confidence is not None:
            _save(self.path(CONFIDENCE, name), encoding.probability_png(confidence))

    def _frame_files(self, name: str) -> list[Path]:
        """Those that are there already, where a video's go."""
        folders = (self.folder / part / name for part in (LABELS, CONFIDENCE))
        return [path for folder in folders for path in folder.glob("??????*.png") if path.stem.isdecimal()]

    def _members(self, classes: Classes, datasets: Sequence[Dataset]) -> list[str]:
        if self.server is None:
            return []
        self.server.check_classes(classes)
        return self.server.members([file_of(frame.image) for dataset in datasets for frame in dataset.frames])

    def _check_outside(self, datasets: Sequence[Dataset]) -> None:
        """Predictions there would pass for the dataset's own labels, or for more of its images."""
        written = [(self.folder / part).resolve() for part in PARTS]
        paired = [subfolder(self.folder, name).resolve() for name in IMAGE_FOLDERS]  # with the labels/ beside them
        for dataset in datasets:
            read = {folder.resolve() for folder in {file_of(frame.image).parent for frame in dataset.frames}}
            if any(folder.is_relative_to(images) for folder in read for images in paired):
                raise SegfastError(
                    f"Masks in {self.folder / LABELS} would be part of the input, and pass for the true labels of the "
                    "images beside them. Choose an --out elsewhere."
                )
            if not dataset.root.is_dir():
                continue
            if not dataset.is_street_benchmark:
                read.add(images if (images := subfolder(dataset.root, "images")).is_dir() else dataset.root)
            inside = any(path.is_relative_to(folder.resolve()) for folder in read for path in written)
            if inside or (self.folder.exists() and self.folder.samefile(dataset.root)):
                raise SegfastError(f"{self.folder} is part of the input. Choose an --out beside it.")

    def _check_replaceable(self, names: Sequence[str], videos: dict[str, Video], datasets: Sequence[Dataset]) -> None:
        # Where each file's mark may be. An overlay that has none is known by its mask.
        planes = [self.path(part, name) for name in names for part in (LABELS, *[CONFIDENCE] * self.confidence)]
        marks = {path: [path] for path in (*planes, *(path for name in videos for path in self._frame_files(name)))}
        if self.overlays:
            marks |= {(path := self.path(OVERLAYS, name, ".jpg")): [path, self.path(LABELS, name)] for name in names}
            marks |= {self.path(OVERLAYS, name, ".mp4"): [self.path(LABELS, f"{name}/{0:06}")] for name in videos}
            marks[self.legend] = [self.legend]
        existing = [path for path in marks if path.exists()]
        check_not_inputs(existing, datasets, "--out")
        foreign = [path for path in existing if not any(map(encoding.is_marked, marks[path]))]
        if self.archive and self.archive.exists() and not _is_our_archive(self.archive):
            foreign.append(self.archive)
        if foreign:
            raise SegfastError(f"{foreign[0]} exists, and is not an earlier prediction. Choose another --out.")


def _names_and_videos(datasets: Sequence[Dataset]) -> tuple[list[str], dict[str, Video]]:
    """The images' names, and the videos by theirs. A video keeps its suffix if a folder of the input has its name."""
    named = list(zip(output_names(datasets), (frame.image for each in datasets for frame in each.frames), strict=True))
    folders = {str(folder).casefold() for name, _ in named for folder in PurePosixPath(name).parents}
    videos = {
        name + image.suffix * (name.casefold() in folders): Video.open(image)
        for name, image in named
        if is_video(image)
    }
    return [name for name, image in named if not is_video(image)], videos


def _prepared_stills(predictor: Predictor, datasets: Sequence[Dataset]) -> list[Dataset]:
    """Less their videos. Files that were named one by one share one reading, as those of a folder do."""
    stills = [replace(each, frames=tuple(f for f in each.frames if not is_video(f.image))) for each in datasets]
    loose = tuple(frame for each in stills if each.root.is_file() for frame in each.frames)
    root = Path(os.path.commonpath([file_of(frame.image).absolute() for frame in loose]) if loose else "")
    shared = predictor.prepared(Dataset("folder", root, loose)).reading
    return [replace(each, reading=shared) if each.root.is_file() else predictor.prepared(each) for each in stills]


def _save(path: Path, contents: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial:
        partial.write_bytes(contents)


@contextmanager
def _new_archive(path: Path) -> Iterator[ZipFile]:
    with replacing(path) as partial, ZipFile(partial, "w") as archive:
        archive.comment = encoding.SOFTWARE.encode()
        yield archive


def _is_our_archive(path: Path) -> bool:
    if not is_zipfile(path):
        return False
    with ZipFile(path) as archive:
        return archive.comment == encoding.SOFTWARE.encode()

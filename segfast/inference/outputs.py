"""The folder that `predict` writes. It replaces earlier predictions there, and nothing else."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZipFile, is_zipfile

import numpy as np

from ..classes import Classes
from ..console import track
from ..data.dataset import Array, Dataset, Pixels
from ..data.listing import subfolder
from ..errors import SegfastError
from ..files import replacing
from . import encoding, pictures
from .inputs import check_not_inputs
from .names import output_names, without_repeats
from .predictor import Predictor
from .submissions import Server


@dataclass(frozen=True)
class Outputs:
    folder: Path
    overlays: bool = True
    server: Server | None = None

    @property
    def legend(self) -> Path:
        return self.folder / "legend.png"

    @property
    def archive(self) -> Path | None:
        return self.folder / f"{self.server.name.lower()}.zip" if self.server else None

    def label(self, name: str) -> Path:
        return self.folder / "labels" / f"{name}.png"

    def overlay(self, name: str) -> Path:
        return self.folder / "overlays" / f"{name}.jpg"

    def write(self, predictor: Predictor, datasets: Sequence[Dataset]) -> int:
        """Returns the number of images. All that can be refused is, before the first of them is read."""
        datasets = without_repeats(datasets)
        names, colours = output_names(datasets), pictures.palette(predictor.classes)
        members = self._members(predictor.classes, datasets)
        self._check_outside(datasets)
        self._check_replaceable(names, datasets)

        def finish(number: int, pixels: Pixels, mask: Array) -> bytes:
            _save(self.label(names[number]), encoding.png(mask))
            if self.overlays:
                _save(self.overlay(names[number]), encoding.jpeg(pictures.blend(pixels.image, mask, colours)))
            return encoding.png(self.server.convert(mask)) if self.server else b""

        self.folder.mkdir(parents=True, exist_ok=True)
        if self.overlays:
            _save(self.legend, encoding.png(np.asarray(pictures.legend(predictor.classes))))
        with _new_archive(self.archive) if self.archive else nullcontext() as archive:
            for number, submitted in enumerate(track(predictor.map(finish, datasets), "Predicting", len(names))):
                if archive:
                    archive.writestr(members[number], submitted)
        return len(names)

    def _members(self, classes: Classes, datasets: Sequence[Dataset]) -> list[str]:
        if self.server is None:
            return []
        self.server.check_classes(classes)
        return self.server.members([frame.image for dataset in datasets for frame in dataset.frames])

    def _check_outside(self, datasets: Sequence[Dataset]) -> None:
        """Predictions there would pass for the dataset's own labels, or for more of its images."""
        written = [(self.folder / part).resolve() for part in ("labels", "overlays")]
        for dataset in (each for each in datasets if each.root.is_dir()):
            read = {frame.image.parent for frame in dataset.frames}
            if dataset.layout == "folder":
                read.add(images if (images := subfolder(dataset.root, "images")).is_dir() else dataset.root)
            inside = any(path.is_relative_to(folder.resolve()) for folder in read for path in written)
            if inside or (self.folder.exists() and self.folder.samefile(dataset.root)):
                raise SegfastError(f"{self.folder} is part of the input. Choose an --out beside it.")

    def _check_replaceable(self, names: Sequence[str], datasets: Sequence[Dataset]) -> None:
        # Where each file's mark may be. An overlay that has none is known by its mask.
        marks = {self.label(name): [self.label(name)] for name in names}
        if self.overlays:
            marks |= {self.overlay(name): [self.overlay(name), self.label(name)] for name in names}
            marks[self.legend] = [self.legend]
        existing = [path for path in marks if path.exists()]
        check_not_inputs(existing, datasets, "--out")
        foreign = [path for path in existing if not any(map(encoding.is_marked, marks[path]))]
        if self.archive and self.archive.exists() and not _is_our_archive(self.archive):
            foreign.append(self.archive)
        if foreign:
            raise SegfastError(f"{foreign[0]} exists, and is not an earlier prediction. Choose another --out.")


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

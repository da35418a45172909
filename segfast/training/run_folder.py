"""A run's folder: what its files are called, whose they are, and what run it holds."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

import filelock

from ..errors import SegfastError
from ..files import clear_scratch, read_text, replacing
from ..models.weights import storage
from ..options import path, read_options
from . import record
from .earlier_runs import migrated_record
from .recipes import OPTIONS
from .record import Record


def new_folder(name: str) -> Path:
    stem = f"runs/{name}-{datetime.now():%Y%m%d-%H%M%S}"
    return next(each for index in count(1) if not (each := path(stem + f"-{index}" * (index > 1))).exists())


class RunFolder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.record = root / "run.json"
        self.frames = root / "frames.json"
        self.settings = root / "settings.yaml"
        self.metrics = root / "metrics.jsonl"
        self.scores = root / "scores.json"
        self.model = root / storage.MODEL_NAME
        self.checkpoint = root / "checkpoint.safetensors"
        self.previous_checkpoint = root / "checkpoint.previous.safetensors"
        self.tensorboard = root / "tensorboard"
        self.panels = root / "panels"
        self.curves = root / "curves.png"
        self.overlays = root / "overlays.jpg"

    def can_resume(self) -> bool:
        return self.checkpoint.exists() or self.previous_checkpoint.exists()

    def resumable(self) -> Record | None:
        """The run that is here. One with no checkpoint yet has nothing to lose, and gives way to any other."""
        self.check_holds_nothing_foreign()
        if not self.can_resume():
            return None
        content = self._read_record()
        if content.get("version") != record.VERSION:
            return migrated_record(self.settings, content.get("choices", {}))
        try:
            return Record.from_json(content)
        except (KeyError, TypeError, ValueError, AttributeError):
            raise self._damaged(self.record) from None

    def read_frames(self) -> dict[str, Any] | None:
        """None for a run from before they were recorded."""
        if self._read_record().get("version") != record.VERSION:
            return None
        try:
            return json.loads(self.frames.read_bytes())
        except (OSError, ValueError):
            raise self._damaged(self.frames) from None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system drops the lock when the process ends, however it ends."""
        self.root.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.root / ".segfast.lock")
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise SegfastError(
                f"Another process is training in {self.root}. Stop it, or choose another --out."
            ) from None
        try:
            yield
        finally:
            lock.release()

    def check_holds_nothing_foreign(self, *more_names: str) -> None:
        """Files under the names that a run writes must be a run's."""
        if self.root.exists() and not self.root.is_dir():
            raise SegfastError(f"{self.root} is a file. Name a folder with --out.")
        version = self._read_record().get("version")
        has_options = version == record.VERSION or self.settings.exists()
        if (self.model.exists() or self.can_resume()) and not (has_options and self.can_resume()):
            raise SegfastError(f"{self.root} already holds a model, and no run to resume. Choose another --out.")
        taken = [] if version == record.VERSION or self._frames_are_ours() else [self.frames]
        if not version:
            taken += [self.record, self.panels, self.curves, self.overlays]
            if not self._holds_unrecorded_run():
                taken += [self.settings, self.metrics, self.scores, *(self.root / name for name in more_names)]
        for file in filter(Path.exists, taken):
            raise SegfastError(f"{file} is not from a run, which would overwrite it. Move it, or choose another --out.")

    def begin(self, run: Record, frames: dict[str, Any], will_train: bool) -> None:
        """The record marks the later files as a run's. Results of an earlier model go, so that none is ever stale."""
        for folder in (self.root, self.panels):
            clear_scratch(folder)
        self.write_json(self.frames, {"format": record.FRAMES_FORMAT, **frames})
        self.write_json(self.record, run.as_json())
        with self.writing(self.settings) as partial:
            partial.write_text(run.as_settings(), "utf-8")
        for result in (self.overlays, self.curves, self.scores) if will_train else ():
            result.unlink(missing_ok=True)

    def write_json(self, file: Path, content: dict[str, Any]) -> None:
        with self.writing(file) as partial:
            partial.write_text(json.dumps(content, indent=2) + "\n")

    @contextmanager
    def writing(self, file: Path) -> Iterator[Path]:
        with self.if_writing_fails(), replacing(file, durable=True) as partial:
            yield partial

    @contextmanager
    def if_writing_fails(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            remedy = " to resume from the last checkpoint, which is intact" if self.can_resume() else ""
            raise SegfastError(
                f"Cannot write in {self.root}: {error.strerror or error}. Make room, then repeat the command{remedy}."
            ) from error

    def _damaged(self, file: Path) -> SegfastError:
        return SegfastError(
            f"{file} is damaged or missing. Put back a copy of it, "
            f"or start from the run's model with --init {self.model} and another --out."
        )

    def _read_record(self) -> dict[str, Any]:
        """Empty if there is none, or if the file is something else."""
        content = None
        with suppress(FileNotFoundError, NotADirectoryError, ValueError):
            content = json.loads(read_text(self.record))
        if not isinstance(content, dict) or content.get("format") != record.FORMAT:
            return {}
        if content.get("version") not in range(1, record.VERSION + 1):
            raise SegfastError(f"{self.record} was written by a later segfast. Upgrade to resume it.")
        return content

    def _frames_are_ours(self) -> bool:
        """They are written before the record that needs them, and a kill may come between the two."""
        with suppress(OSError, ValueError, AttributeError):
            return json.loads(self.frames.read_bytes()).get("format") == record.FRAMES_FORMAT
        return False

    def _holds_unrecorded_run(self) -> bool:
        """The first release kept no record. Before its first checkpoint, its settings name their own folder."""
        with suppress(FileNotFoundError, SegfastError):
            return self.can_resume() or (
                self.metrics.exists() and read_options(OPTIONS, self.settings).get("out") == self.root
            )
        return False

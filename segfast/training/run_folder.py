"""A run's folder: what its files are called, whose it is, and what run it holds."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import filelock
import yaml

from ..errors import SegfastError
from ..files import clear_scratch, read_text, replacing
from ..models.weights import storage
from ..options import read_options
from .choices import Choices
from .settings import Settings

RECORD_FORMAT, RECORD_VERSION = "segfast-run", 1
# A run may resume with other values of these, since they leave its maths alone.
MAY_CHANGE = (
    *("out", "val", "device", "workers", "cache", "deterministic", "order"),
    *("log_every", "save_every", "val_every", "picture_every"),
)


class RunFolder:
    """As a context, it gives up its lock on leaving."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.record = root / "run.json"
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
        self._lock: filelock.BaseFileLock | None = None

    def __enter__(self) -> "RunFolder":
        return self

    def __exit__(self, *error: object) -> None:
        if self._lock:
            self._lock.release()
            self._lock = None

    def can_resume(self) -> bool:
        return self.checkpoint.exists() or self.previous_checkpoint.exists()

    def reserve(self, settings: Settings, ranks: int) -> None:
        """Refuse early, with the settings as far as they are decided, and without making the folder."""
        self._check_free_for(
            settings, ranks, undecided=[name for name in vars(settings) if vars(settings)[name] is None]
        )
        if self.root.exists():
            self.lock()

    def take(self, settings: Settings, ranks: int) -> None:
        self.lock()
        self._check_free_for(settings, ranks, undecided=[])

    def lock(self) -> None:
        """The system drops the lock when the process ends, however it ends."""
        if self._lock is None:
            self.root.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(self.root / ".segfast.lock")
            try:
                lock.acquire(blocking=False)
            except filelock.Timeout:
                raise SegfastError(
                    f"Another process is training in {self.root}. Stop it, or choose another --out."
                ) from None
            self._lock = lock

    def check_holds_nothing_foreign(self, *more_names: str) -> None:
        """Files under the names that a run writes must be a run's."""
        if self.root.exists() and not self.root.is_dir():
            raise SegfastError(f"{self.root} is a file. Name a folder with --out.")
        if (self.model.exists() or self.can_resume()) and not (self.settings.exists() and self.can_resume()):
            raise SegfastError(f"{self.root} already holds a model, and no run to resume. Choose another --out.")
        if self._read_record():
            return
        taken = [self.record, self.panels, self.curves, self.overlays]
        if not self._holds_unrecorded_run():
            taken += [self.settings, self.metrics, self.scores, *(self.root / name for name in more_names)]
        for path in filter(Path.exists, taken):
            raise SegfastError(f"{path} is not from a run, which would overwrite it. Move it, or choose another --out.")

    def kept_choices(self) -> dict[str, Any]:
        return self._read_record().get("choices", {"ranks": 1}) if self.can_resume() else {}

    def begin(self, settings: Settings, choices: Choices) -> None:
        """The record comes first: it is what marks the other files as a run's."""
        for folder in (self.root, self.panels):
            clear_scratch(folder)
        self.write_json(self.record, {"format": RECORD_FORMAT, "version": RECORD_VERSION, "choices": asdict(choices)})
        values = {name: str(value) if isinstance(value, Path) else value for name, value in vars(settings).items()}
        with self.writing(self.settings) as partial:
            partial.write_text(yaml.safe_dump(values, sort_keys=False))

    def write_json(self, path: Path, content: dict[str, Any]) -> None:
        with self.writing(path) as partial:
            partial.write_text(json.dumps(content, indent=2) + "\n")

    @contextmanager
    def writing(self, path: Path) -> Iterator[Path]:
        with self.if_writing_fails(), replacing(path, durable=True) as partial:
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

    def _check_free_for(self, settings: Settings, ranks: int, undecided: list[str]) -> None:
        """A run with no checkpoint yet has nothing to lose, and gives way to any other."""
        self.check_holds_nothing_foreign()
        if not self.can_resume():
            return
        earlier = Settings(**read_options(Settings, self.settings))
        difference = earlier.difference(settings, ignoring=[*MAY_CHANGE, *undecided])
        if not difference and (earlier_ranks := self.kept_choices()["ranks"]) != ranks:
            difference = f"{earlier_ranks} process{'es' * (earlier_ranks > 1)}, not {ranks}"
        if difference:
            raise SegfastError(
                f"{self.root} holds a run with {difference}. Choose another --out, or repeat its settings to resume it."
            )

    def _read_record(self) -> dict[str, Any]:
        """Empty if there is none, or if the file is something else."""
        record = None
        with suppress(FileNotFoundError, ValueError):
            record = json.loads(read_text(self.record))
        if not isinstance(record, dict) or record.get("format") != RECORD_FORMAT:
            return {}
        if record["version"] > RECORD_VERSION:
            raise SegfastError(f"{self.record} was written by a later segfast. Upgrade to resume it.")
        return record

    def _holds_unrecorded_run(self) -> bool:
        """The first release kept no record. Before its first checkpoint, its settings name their own folder."""
        with suppress(FileNotFoundError, SegfastError):
            return self.can_resume() or (
                self.metrics.exists() and read_options(Settings, self.settings).get("out") == self.root
            )
        return False

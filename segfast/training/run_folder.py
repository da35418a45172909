"""A run's folder: its settings, metrics, model, checkpoint and scores."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
import yaml

from ..errors import SegfastError
from ..files import replacing
from ..models import storage
from ..options import read_options
from .settings import Settings
from .stepper import Stepper

# A run may resume with other values of these, since they leave its maths alone.
MAY_CHANGE = ("out", "val", "device", "workers", "cache", "log_every", "save_every", "deterministic")


class RunFolder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.settings = root / "settings.yaml"
        self.metrics = root / "metrics.jsonl"
        self.model = root / storage.MODEL_NAME
        self.checkpoint = root / "checkpoint.safetensors"

    def holds_weights(self) -> bool:
        return self.model.exists() or self.checkpoint.exists()

    def check_free_for(self, settings: Settings, only_given: bool = False) -> None:
        """Weights in the folder must be from this very run. `only_given` skips what is not yet decided."""
        if not self.holds_weights():
            return
        if not (self.settings.exists() and self.checkpoint.exists()):
            raise SegfastError(f"{self.root} already holds a model, and no run to resume. Choose another --out.")
        earlier = Settings(**read_options(Settings, self.settings))
        for name, value in asdict(settings).items():
            if name not in MAY_CHANGE and value != getattr(earlier, name) and not (only_given and value is None):
                raise SegfastError(
                    f"{self.root} holds a run with --{name.replace('_', '-')} {getattr(earlier, name)}, not {value}. "
                    "Choose another --out, or repeat its settings to resume it."
                )

    def begin(self, settings: Settings, stepper: Stepper) -> int:
        """Restore the checkpoint if there is one, and return the number of steps already taken."""
        self.check_free_for(settings)
        self.root.mkdir(parents=True, exist_ok=True)
        done, lines = 0, []
        if self.checkpoint.exists():
            state = storage.read_training_state(self.checkpoint)
            config, student = storage.read(self.checkpoint)
            if config != stepper.method.student.config:
                raise SegfastError(
                    f"{self.root} holds a run with other classes or another model. Choose another --out."
                )
            stepper.restore(student, state)
            done = int(state["step"])
            storage.save(stepper.method.student, self.model)  # in case the run stopped between the two files
        if done and self.metrics.exists():
            whole_lines = self.metrics.read_text().split("\n")[:-1]
            lines = [line + "\n" for line in whole_lines if json.loads(line)["step"] <= done]
        values = {name: str(value) if isinstance(value, Path) else value for name, value in asdict(settings).items()}
        for path, text in ((self.metrics, "".join(lines)), (self.settings, yaml.safe_dump(values, sort_keys=False))):
            with replacing(path) as partial:
                partial.write_text(text)
        return done

    def log(self, line: dict[str, Any]) -> None:
        with self.metrics.open("a") as file:
            file.write(json.dumps(line) + "\n")

    def write_scores(self, scores: dict[str, Any]) -> None:
        (self.root / "scores.json").write_text(json.dumps(scores, indent=2) + "\n")

    def save(self, stepper: Stepper, done: int) -> None:
        storage.save(stepper.method.student, self.checkpoint, stepper.state() | {"step": torch.tensor(done)})
        storage.save(stepper.method.student, self.model)

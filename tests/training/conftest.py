from functools import partial
from itertools import count

import pytest
import torch

from segfast.models.weights import storage
from segfast.training.stepper import Stepper
from tests.support.builders import own_folder, tiny_model, train
from tests.support.children import Child
from tests.support.mishaps import few_scenes


@pytest.fixture
def data(tmp_path):
    """A bright labelled source, and a dark target whose labels are only in `val`."""
    return {
        "source": own_folder(tmp_path / "source"),
        "target": own_folder(tmp_path / "target", labels=False, brightness=0.4),
        "val": own_folder(tmp_path / "val", brightness=0.4),
    }


@pytest.fixture
def command(tmp_path, data):
    """A recipe's options, on `data` unless it is the demo."""

    def options(recipe, **more):
        if recipe == "demo":
            return {"recipe": "misfit", "adapt_steps": more.get("steps")} | more
        if recipe != "misfit-adapt":
            return {"recipe": recipe, **data} | more
        storage.save(tiny_model(fusion="key-swap", classes=3), tmp_path / "trained.safetensors")
        return {"recipe": recipe, **data, "source": None, "init": tmp_path / "trained.safetensors"} | more

    return options


@pytest.fixture
def repeatable(monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def logs(tmp_path):
    return (tmp_path / f"{index}.log" for index in count())


@pytest.fixture
def train_apart(logs):
    """`train` in a process of its own, to which `mishaps` happen. Gives its exit code and what it printed."""

    def run(*mishaps, **options):
        with Child(partial(train, **options), next(logs), (few_scenes, *mishaps)) as child:
            return child.finish()

    return run


@pytest.fixture
def interrupt(monkeypatch):
    """Train up to `step`, and leave as a crash would."""

    def until(step, **options):
        take = Stepper.__call__

        def crashing(self, index, batch):
            if index == step:
                raise KeyboardInterrupt
            return take(self, index, batch)

        with monkeypatch.context() as patch:
            patch.setattr(Stepper, "__call__", crashing)
            with pytest.raises(SystemExit, match="130"):
                train(**options)

    return until

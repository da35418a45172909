"""Reading run folders, and comparing them."""

import json

import torch
from safetensors.torch import load_file

from segfast.models.weights import storage

MEASURED = ("step_seconds", "peak_memory_gib")


def metrics(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def saved_step(run):
    return int(storage.read_training_state(run / "checkpoint.safetensors")["step"])


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def zero_after_a_tenth(path):
    """As a broken copy leaves a file: at its full length, with its header whole."""
    content = path.read_bytes()
    kept = max(len(content) // 10, 8 + int.from_bytes(content[:8], "little") + 64)
    path.write_bytes(content[:kept].ljust(len(content), b"\0"))


def assert_same_weights(first, second):
    for name in ("checkpoint.safetensors", "model.safetensors"):
        torch.testing.assert_close(load_file(first / name), load_file(second / name), atol=0, rtol=0)


def assert_same_run(first, second):
    """Bit for bit, with the same files and the same lines, in the runs inside them too."""
    assert _names(first) == _names(second)
    for path in first.rglob("metrics.jsonl"):
        runs = path.parent, second / path.parent.relative_to(first)
        assert_same_weights(*runs)
        assert _computed(runs[0]) == _computed(runs[1])


def _computed(run):
    return [{name: value for name, value in line.items() if name not in MEASURED} for line in metrics(run)]


def _names(run):
    return {path.relative_to(run) for path in run.rglob("*") if path.parent.name != "tensorboard"}

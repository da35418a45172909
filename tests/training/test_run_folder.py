"""What a run keeps in its folder, and what it leaves alone."""

import json
import os
import threading

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from segfast import files, runtime
from segfast.training import checkpoints
from segfast.training.logs import RunLog, read_lines
from segfast.training.run_folder import RunFolder
from segfast.training.stepper import Stepper
from tests.support.builders import train
from tests.support.runs import assert_same_run, assert_same_weights, contents, metrics, saved_step


@pytest.mark.parametrize(("at_first", "precision"), [(True, "bf16"), (False, "fp32")])
def test_the_automatic_precision_is_kept(tmp_path, monkeypatch, data, interrupt, at_first, precision):
    options = {"recipe": "supervised", **data, "steps": 4, "save_every": 2}
    monkeypatch.setattr(runtime, "_has_bf16", lambda device: at_first)
    whole = train(**options, out=tmp_path / "whole")
    interrupt(3, **options, out=tmp_path / "moved")
    monkeypatch.setattr(runtime, "_has_bf16", lambda device: not at_first)
    assert_same_run(whole, train(**options, out=tmp_path / "moved"))
    assert json.loads((tmp_path / "moved" / "run.json").read_text())["choices"]["precision"] == precision


def test_a_run_with_no_checkpoint_gives_way(tmp_path, data, interrupt):
    interrupt(2, **data, out=tmp_path / "run", batch_size=3, picture_every=1)
    assert_same_run(train(**data, out=tmp_path / "fresh"), train(**data, out=tmp_path / "run"))


def test_a_later_record_is_refused(tmp_path, data):
    record = train(**data, out=tmp_path / "run") / "run.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"version": 3}))
    with pytest.raises(SystemExit, match="later segfast"):
        train(**data, out=tmp_path / "run")


@pytest.mark.parametrize(
    ("recipe", "name"),
    [
        *(("memcdt", name) for name in ("settings.yaml", "metrics.jsonl", "scores.json", "run.json", "curves.png")),
        *(("memcdt", name) for name in ("overlays.jpg", "panels/step-000003.jpg", "checkpoint.safetensors")),
        *(("misfit", name) for name in ("scores.json", "pretrain/settings.yaml", "pretrain")),
        *(("demo", name) for name in ("predictions.png", "scenes/source/images/000.png", "settings.yaml")),
    ],
)
def test_a_users_file_is_never_overwritten(tmp_path, command, recipe, name):
    mine = tmp_path / "mine" / name
    mine.parent.mkdir(parents=True)
    mine.write_text("seed: 0\n")
    with pytest.raises(SystemExit, match="--out"):
        train(**command(recipe, steps=2), out=tmp_path / "mine")
    assert {path: text for path, text in contents(tmp_path / "mine").items() if path.suffix != ".lock"} == {
        mine: b"seed: 0\n"
    }


@pytest.mark.parametrize("out", ["target/images/runs/first", "source", "source/run"])
def test_a_run_inside_its_dataset_is_no_part_of_it(tmp_path, data, out):
    options = data | {"target": data["target"] / "images", "steps": 1, "out": tmp_path / out}
    frames = (train(**options) / "frames.json").read_bytes()
    assert (train(**options) / "frames.json").read_bytes() == frames


@pytest.mark.parametrize("out", ["target/images", "source/images"])
def test_a_run_is_never_written_among_its_frames(tmp_path, data, out):
    with pytest.raises(SystemExit, match="holds images of the dataset"):
        train(**data | {"target": data["target"] / "images"}, out=tmp_path / out)
    assert len(list((tmp_path / out).iterdir())) == 4


def test_other_files_may_share_the_folder(tmp_path, data):
    (tmp_path / "run" / "tensorboard").mkdir(parents=True)
    (tmp_path / "run" / "notes.txt").write_text("mine")
    assert saved_step(train(**data, out=tmp_path / "run")) == 3
    assert (tmp_path / "run" / "notes.txt").read_text() == "mine"


def test_a_checkpoint_holds_its_own_step_though_training_goes_on(tmp_path, monkeypatch, data, interrupt):
    options = {**data, "steps": 6, "save_every": 2}
    interrupt(2, **options, out=tmp_path / "prompt")
    taken, take, write = threading.Event(), Stepper.__call__, checkpoints.Saver._write

    def noting(self, index, batch):
        results = take(self, index, batch)
        if index == 2:
            taken.set()
        return results

    monkeypatch.setattr(Stepper, "__call__", noting)
    monkeypatch.setattr(checkpoints.Saver, "_write", lambda *arguments: taken.wait(60) and write(*arguments))
    interrupt(3, **options, out=tmp_path / "slow")
    assert_same_weights(tmp_path / "prompt", tmp_path / "slow")


def test_weights_that_overflow_reach_no_checkpoint(tmp_path, monkeypatch, data):
    take = Stepper.__call__

    def overflowing(self, index, batch):
        results = take(self, index, batch)
        if index == 3:
            self.method.student.head.classifier.bias.data[0] = torch.inf
        return results

    monkeypatch.setattr(Stepper, "__call__", overflowing)
    with pytest.raises(SystemExit, match=r"step 4: head\.classifier\.bias became NaN or infinite"):
        train(**data, out=tmp_path / "run", steps=8, save_every=2)
    assert saved_step(tmp_path / "run") == 2


def test_a_durable_file_is_on_the_disk_before_it_has_its_name(tmp_path, monkeypatch):
    path, synced = tmp_path / "file", []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append((os.fstat(descriptor).st_ino, path.exists())))
    with files.replacing(path, durable=True) as partial:
        partial.write_text("whole")
    assert synced == [(path.stat().st_ino, False), (tmp_path.stat().st_ino, True)]
    assert list(tmp_path.iterdir()) == [path]


@given(done=st.integers(0, 6), kept_bytes=st.integers(0, 26), debris=st.sampled_from([b"", b"\0" * 9, b"\xff\n"]))
def test_metrics_cut_anywhere_after_the_checkpoint_are_mended(tmp_path_factory, done, kept_bytes, debris):
    folder = RunFolder(tmp_path_factory.mktemp("run"))
    lines = [{"step": step, "loss": 1 / step} for step in range(1, 9)]
    texts = [json.dumps(line).encode() + b"\n" for line in lines]
    folder.metrics.write_bytes(b"".join(texts[:7]) + texts[7][:kept_bytes] + debris)
    RunLog(folder, done).log(done + 1, {"loss": 1 / (done + 1)})
    assert metrics(folder.root) == read_lines(folder.metrics) == lines[: done + 1]

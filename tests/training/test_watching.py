"""Metrics, validation and pictures."""

import io
import json

import numpy as np
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from segfast.classes import Classes
from segfast.inference.pictures import CAPTION_HEIGHT, palette
from segfast.training import checkpoints, figures, progress, trainer
from segfast.training.stepper import Stepper
from tests.support.builders import NAMES, own_folder, segfast, train
from tests.support.marks import quick_for
from tests.support.runs import assert_same_weights, metrics


@pytest.mark.parametrize(
    ("recipe", "precision"),
    quick_for([("memcdt", "bf16"), ("daformer", "fp32"), ("misfit", "fp16")], ("memcdt", "bf16")),
)
def test_watching_changes_no_bit(tmp_path, command, recipe, precision):
    options = command(recipe, steps=4, precision=precision)
    watched = train(**options, out=tmp_path / "watched", val_every=1, picture_every=1, save_every=1)
    unwatched = train(**options | {"val": None}, out=tmp_path / "unwatched", picture_every=0, log_every=9)
    assert_same_weights(watched, unwatched)
    assert [len(list((run / "panels").iterdir())) for run in (watched, unwatched)] == [4, 1]


def test_validation_joins_its_steps_line_and_the_last_model_is_reported(tmp_path, capsys, data):
    run = train(**data, out=tmp_path / "run", steps=7, log_every=2, val_every=3)
    lines = metrics(run)
    assert [line["step"] for line in lines] == [2, 3, 4, 6, 7]
    assert [line["step"] for line in lines if "val_miou" in line] == [3, 6, 7]
    assert all({"loss", "cross_domain", "confident_share", "step_seconds"} < set(line) for line in lines)
    assert all(0.1 < line["peak_memory_gib"] < 100 for line in lines)
    capsys.readouterr()
    segfast("evaluate", run, data["val"], json=True, device="cpu")
    evaluated = json.loads(capsys.readouterr().out)
    assert json.loads((run / "scores.json").read_text()) == evaluated
    assert lines[-1]["val_miou"] == evaluated["miou"]
    assert {name: lines[-1][f"val_iou/{name}"] for name in NAMES} == evaluated["iou"]


def test_step_seconds_counts_steps_alone(tmp_path, monkeypatch, data):
    clock = [0.0]

    def lasting(seconds, owner, name):
        work = getattr(owner, name)

        def timed(*arguments):
            clock[0] += seconds
            return work(*arguments)

        monkeypatch.setattr(owner, name, timed)

    monkeypatch.setattr(progress, "time", type("Clock", (), {"perf_counter": lambda: clock[0]}))
    lasting(2, Stepper, "__call__")
    for owner, name in ((trainer, "validate"), (Stepper, "pictures"), (checkpoints.Saver, "save")):
        lasting(100, owner, name)
    run = train(**data, out=tmp_path / "run", steps=9, log_every=4, val_every=5, picture_every=3, save_every=2)
    assert [line["step_seconds"] for line in metrics(run)] == [2, 2, 2, 2]


def test_tensorboard_shows_each_step_once_after_a_crash(tmp_path, monkeypatch, data):
    options, take = {**data, "steps": 6, "save_every": 2, "picture_every": 3, "val_every": 3}, Stepper.__call__
    with monkeypatch.context() as patch:
        patch.setattr(Stepper, "__call__", lambda self, step, batch: take(self, step, batch) if step < 3 else 1 / 0)
        with pytest.raises(ZeroDivisionError):
            train(**options, out=tmp_path / "run")
    run = train(**options, out=tmp_path / "run")
    board = EventAccumulator(str(run / "tensorboard")).Reload()
    for name in metrics(run)[-1].keys() - {"step"}:
        logged = [(line["step"], np.float32(line[name])) for line in metrics(run) if name in line]
        assert [(event.step, event.value) for event in board.Scalars(name)] == logged
    assert [event.step for event in board.Images("panel")] == [3, 6]
    shown = Image.open(io.BytesIO(board.Images("panel")[0].encoded_image_string))
    assert shown.size == Image.open(run / "panels" / "step-000003.jpg").size


def test_a_panel_has_a_column_for_each_picture():
    classes = Classes.numbered(3)
    image = torch.tensor([10, 20, 30], dtype=torch.uint8).view(1, 3, 1, 1).expand(6, 3, 128, 128)
    labels = torch.tensor([2, 255, 0, 0, 0, 0], dtype=torch.uint8).view(6, 1, 1).expand(6, 128, 128)
    sheet = np.asarray(figures.panel({"image": image, "pseudo_label": labels}, classes))[CAPTION_HEIGHT:]
    assert sheet.shape == (4 * 128, 2 * 128, 3)
    assert [sheet[place].tolist() for place in ((0, 0), (0, 128), (128, 128))] == [
        [10, 20, 30],
        palette(classes)[2].tolist(),
        [0, 0, 0],
    ]


@pytest.mark.parametrize(("with_val", "columns"), [(True, 3), (False, 2)])
@pytest.mark.usefixtures("real_figures")
def test_a_run_ends_with_curves_and_overlays(tmp_path, data, with_val, columns):
    run = train(**data | ({} if with_val else {"val": None}), out=tmp_path / "run")
    assert Image.open(run / "overlays.jpg").size == (columns * 512, CAPTION_HEIGHT + 4 * 384)
    drawn = np.asarray(Image.open(run / "curves.png"))
    assert drawn.shape == (3 * 260, 3 * 400, 3)  # eight numbers, and the score
    last_plots = [(drawn[-260:, left : left + 400].std(2) > 20).any() for left in (0, 420, 820)]
    assert last_plots == [True, True, with_val]


@pytest.mark.usefixtures("real_figures")
def test_an_overlay_of_a_vast_frame_shows_its_middle(tmp_path):
    source = own_folder(tmp_path / "wide", frames=1, size=(40, 4000))
    run = train(recipe="misfit-pretrain", source=source, style="none", steps=1, out=tmp_path / "run")
    assert Image.open(run / "overlays.jpg").size == (3 * 512, CAPTION_HEIGHT + 512 * 40 // 1280)

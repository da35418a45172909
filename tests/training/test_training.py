import json
import re
import shutil

import numpy as np
import pytest
import torch

import segfast as library
from segfast import runtime
from segfast.errors import SegfastError
from segfast.methods.daformer import Daformer
from segfast.methods.supervised import Supervised
from segfast.models.weights import storage
from segfast.options import read_options
from segfast.training.config import OptimiserConfig
from segfast.training.optimiser import lr_factor
from segfast.training.recipes import OPTIONS, RECIPES
from segfast.training.stepper import Stepper
from tests.support.builders import NAMES, own_folder, segfast, tiny_model, train, trainer_for, write
from tests.support.marks import long_for, quick_for
from tests.support.runs import assert_same_run, metrics


@pytest.mark.parametrize(
    "recipe", quick_for([name for name in RECIPES if name != "misfit-adapt"], "adapt", "memcdt", "misfit")
)
@pytest.mark.parametrize(
    ("fused", "batch_size", "crop"), [(True, 1, 64), pytest.param(None, 3, 33, marks=pytest.mark.long)]
)
@pytest.mark.usefixtures("real_figures")
def test_each_recipe_leaves_a_run_folder_and_a_table(tmp_path, capsys, data, recipe, fused, batch_size, crop):
    run = train(recipe=recipe, **data, out=tmp_path / "run", fused=fused, batch_size=batch_size, crop=crop)
    assert [line["step"] for line in metrics(run)] == [1, 2, 3]
    assert all(line["loss"] > 0 and line["step_seconds"] > 0 for line in metrics(run))
    assert library.load(run).config.classes.names == NAMES
    assert (run / "model.safetensors").stat().st_mode == (run / "scores.json").stat().st_mode
    printed = capsys.readouterr()
    assert all(word in printed.out for word in (*NAMES, "mIoU"))
    assert "steps/s" in printed.err
    assert ("Running in PyTorch" in printed.err) == bool(fused)


@pytest.mark.long
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_fused_and_plain_both_learn(tmp_path, data, device):
    data = dict.fromkeys(data, data["source"])
    for fused in (True, None):
        run = train(recipe="memcdt", **data, out=tmp_path / str(fused), fused=fused, steps=60, lr=5e-3, device=device)
        assert json.loads((run / "scores.json").read_text())["miou"] > 70


@pytest.mark.parametrize(
    ("recipe", "precision"),
    long_for([("memcdt", "fp32"), ("supervised", "fp16"), ("misfit", "bf16")], ("misfit", "bf16")),
)
def test_a_restart_changes_nothing(tmp_path, monkeypatch, data, recipe, precision):
    options = {"recipe": recipe, **data, "steps": 6, "save_every": 3, "precision": precision}
    whole = train(**options, out=tmp_path / "whole")

    taken, step = [], Stepper.__call__

    def interrupted(self, index, batch):
        taken.append(index)
        if taken.count(4) % 2 and index == 4:
            raise KeyboardInterrupt
        return step(self, index, batch)

    monkeypatch.setattr(Stepper, "__call__", interrupted)
    for _ in range(2 if recipe == "misfit" else 1):
        with pytest.raises(SystemExit, match="130"):
            train(**options, out=tmp_path / "halves")
    assert_same_run(whole, train(**options, out=tmp_path / "halves"))
    assert taken[:8] == [0, 1, 2, 3, 4, 3, 4, 5]


def test_a_runs_settings_repeat_it_with_any_number_of_workers(tmp_path, data):
    first = train(**data, out=tmp_path / "first", lr=6e-5)
    segfast("train", config=first / "settings.yaml", out=tmp_path / "second", workers=1)
    assert_same_run(first, tmp_path / "second")


def test_another_run_is_never_overwritten(tmp_path, data):
    run = train(**data, out=tmp_path / "run")
    before = (run / "model.safetensors").read_bytes()
    with pytest.raises(SystemExit, match="--seed 0, not 1"):
        train(**data, out=run, seed=1)
    (data["source"] / "classes.txt").write_text("ground\nsky\ncrate")
    with pytest.raises(SystemExit, match="other classes"):
        train(**data, out=run)
    (run / "checkpoint.safetensors").unlink()
    with pytest.raises(SystemExit, match="already holds a model"):
        train(**data, out=run)
    assert (run / "model.safetensors").read_bytes() == before


def test_target_labels_present_scrambled_or_absent(tmp_path, data):
    absent = train(**data, out=tmp_path / "absent")
    shutil.copytree(data["val"] / "labels", data["target"] / "labels")
    assert_same_run(absent, train(**data, out=tmp_path / "present"))
    for path in (data["target"] / "labels").iterdir():
        path.write_text("scrambled")
    assert_same_run(absent, train(**data, out=tmp_path / "scrambled"))


@pytest.mark.parametrize("culprit", ["cross_domain", "gradients"])
def test_a_non_finite_step_stops_the_run_and_keeps_the_last_checkpoint(tmp_path, monkeypatch, data, culprit):
    step, calls = Daformer.step, []

    def spoiled(self, batch, backward):
        calls.append(None)
        if len(calls) != 3:
            return step(self, batch, backward)
        if culprit == "gradients":
            return step(self, batch, lambda loss, **options: backward(loss * torch.inf, **options))
        return step(self, batch, backward) | {culprit: torch.tensor(torch.inf)}

    monkeypatch.setattr(Daformer, "step", spoiled)
    with pytest.raises(SystemExit, match=f"by step 4: {culprit} became NaN"):
        train(**data, out=tmp_path / "run", steps=8, save_every=2, log_every=100)
    assert storage.read_training_state(tmp_path / "run" / "checkpoint.safetensors")["step"] == 2
    assert all(value.isfinite().all() for value in library.load(tmp_path / "run").parameters())


def test_an_absent_class_is_named(tmp_path, capsys, data):
    (tmp_path / "four.txt").write_text("\n".join([*NAMES, "[red]tram[/]"]))
    train(**data, out=tmp_path / "run", classes=tmp_path / "four.txt")
    printed = capsys.readouterr()
    assert "not learnt: [red]tram[/]" in printed.err
    assert "[red]tram[/]" in printed.out


def test_bad_scoring_data_stops_the_run_before_it_starts(tmp_path, data):
    write(data["val"] / "labels" / "3.png", np.full((48, 64), 9, np.uint8))
    with pytest.raises(SystemExit, match=r"3\.png holds the value 9"):
        train(**data, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("init", "things", "is_on"), [("run", True, True), ("run", False, False), ("random", True, False)]
)
def test_the_feature_distance_needs_trained_weights_and_things(tmp_path, data, init, things, is_on):
    (data["source"] / "classes.txt").write_text("\n".join(NAMES) + " thing" * things)
    init = train(recipe="supervised", **data, out=tmp_path / "first") if init == "run" else init
    assert ("feature_distance" in metrics(train(**data, init=init, out=tmp_path / "run"))[0]) == is_on


@pytest.mark.parametrize("classes", [3, 5])
def test_a_trained_classifier_is_kept_only_for_the_same_classes(tmp_path, data, classes):
    given = tiny_model(classes=classes)
    storage.save(given, tmp_path / "model.safetensors")
    student = trainer_for(recipe="memcdt", **data, init=tmp_path).method.student
    torch.testing.assert_close(student.encoder.state_dict(), given.encoder.state_dict())
    assert torch.equal(student.head.fuse.conv.weight, given.head.fuse.conv.weight)
    assert torch.equal(student.head.classifier.weight, given.head.classifier.weight[:3]) == (classes == 3)


def test_the_papers_schedule():
    factors = [lr_factor(step, OptimiserConfig()) for step in (0, 750, 1500, 20_000, 39_999)]
    assert factors == pytest.approx([1e-6, 0.5 * (1 - 750 / 40_000), 1 - 1500 / 40_000, 0.5, 1 / 40_000], rel=1e-5)


def test_rates_and_decay_of_each_part():
    method = Supervised(tiny_model())
    stepper = Stepper(method, runtime.Runtime(torch.device("cpu")), OptimiserConfig())
    for name, module in method.student.named_modules():
        expected = (
            (6e-4, 0.01) if name.startswith("head") else (6e-5, 0 if isinstance(module, torch.nn.LayerNorm) else 0.01)
        )
        for full_name, _ in module.named_parameters(name, recurse=False):
            assert stepper.optimiser.groups[full_name] == pytest.approx(expected)


def test_a_gpu_before_sm_80_takes_fp16(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: type("Turing", (), {"major": 7}))
    assert runtime.for_training("cuda", "auto", fused=True).precision == "fp16"
    assert runtime.for_training("cuda", "auto", fused=False).precision == "fp32"
    with pytest.raises(SegfastError, match="bf16 needs a GPU from sm_80"):
        runtime.for_training("cuda", "bf16", fused=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": None}, "memcdt needs --target"),
        ({"source": None, "recipe": "memcdt"}, "memcdt needs --source"),
        ({"steps": 0}, "--steps must be a whole number from 1 up"),
        ({"lr": "nan"}, "--lr must be a number"),
        ({"encoder": "b9"}, "--encoder must be one of"),
        ({"device": "tpu"}, "no device 'tpu'"),
        ({"fusion": "cross"}, "colour only"),
        ({"top_share": 0.3}, "belongs to misfit-adapt"),
        ({"recipe": "misfit-adapt"}, "--init"),
        ({"recipe": "misfit-pretrain", "target": None}, "needs --target. The style"),
    ],
)
def test_settings_that_make_no_sense(tmp_path, data, options, message):
    with pytest.raises(SystemExit, match=message):
        train(**data | options, out=tmp_path / "run")


def test_a_settings_file_as_people_write_it(tmp_path):
    (tmp_path / "a.yaml").write_text(
        "\ufeff# mine\r\nlr: 6e-5\r\nbatch-size: '04'\r\nfused: Yes\r\ninit:\r\nsteps: 40_000"
    )
    assert read_options(OPTIONS, tmp_path / "a.yaml") == {"lr": 6e-5, "batch_size": 4, "fused": True, "steps": 40_000}


@pytest.mark.parametrize(
    ("text", "message"),
    [("step: 3", "Did you mean steps"), ("seed: 1\nseed: 2", "line 2"), ("lr: 0,01", "'0,01'"), ("- a", "name: value")],
)
def test_a_settings_file_that_is_unclear(tmp_path, text, message):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(SegfastError, match=message):
        read_options(OPTIONS, tmp_path / "a.yaml")


def test_a_folder_with_no_class_list(tmp_path):
    source = own_folder(tmp_path / "source")
    (source / "classes.txt").unlink()
    run = train(recipe="supervised", source=source, val=source, out=tmp_path / "run")
    assert library.load(run).config.classes.names == ("class_0", "class_1", "class_2")


@pytest.mark.parametrize("recipe", ["memcdt", "misfit"])
def test_the_demo(tmp_path, capsys, monkeypatch, recipe):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("segfast.data.scenes.SPLITS", {"source": (6, False), "target": (6, True), "val": (6, True)})
    segfast("train", fused=True, recipe=recipe, steps=4)
    (run,) = (tmp_path / "runs").iterdir()
    assert re.search(r"Without adaptation: [\d.]+ mIoU.*\nWith adaptation: [\d.]+ mIoU", capsys.readouterr().out)
    assert (run / "predictions.png").exists()
    assert metrics(run / "source-only")[-1]["step"] == (8 if recipe == "misfit" else 4)

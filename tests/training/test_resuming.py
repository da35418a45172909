"""A repeated command gives the run that it describes, or says why it cannot."""

import json
import shutil

import numpy as np
import pytest
import yaml

from segfast import fit
from segfast.methods.config import DaformerConfig
from segfast.training import student
from tests.support.builders import own_folder, scene, segfast, small, train, write
from tests.support.marks import long_for
from tests.support.runs import assert_same_weights, contents, metrics, zero_after_a_tenth

HALVES = {"steps": 4, "save_every": 2}


def test_a_zeroed_checkpoint_replaces_nothing_and_a_zeroed_model_is_made_again(tmp_path, data):
    run = train(**data, out=tmp_path / "run")
    sound = shutil.copytree(run, tmp_path / "sound")
    zero_after_a_tenth(run / "model.safetensors")
    with pytest.raises(SystemExit, match="is damaged"):
        segfast("evaluate", run, data["val"])
    assert_same_weights(train(**data, out=run), sound)

    zero_after_a_tenth(run / "checkpoint.safetensors")
    before = contents(run)
    with pytest.raises(SystemExit, match=r"checkpoint\.safetensors is cut short or damaged"):
        train(**data, out=run)
    assert contents(run) == before


@pytest.mark.parametrize("recipe", long_for(["memcdt", "misfit"], "misfit"))
def test_other_data_is_refused_by_name_and_the_same_data_elsewhere_resumes(tmp_path, data, interrupt, recipe):
    whole, run = train(recipe=recipe, **data, **HALVES, out=tmp_path / "whole"), tmp_path / "run"
    interrupt(3, recipe=recipe, **data, **HALVES, out=run)
    copies = {role: shutil.copytree(folder, tmp_path / f"{role} copy") for role, folder in data.items()}
    assert_same_weights(train(recipe=recipe, **copies, **HALVES, out=run), whole)

    write(copies["source"] / "labels" / "1.png", scene(8)[1])
    for part, plane in zip(("images", "labels", "depth"), scene(9), strict=True):
        write(copies["source"] / part / "new.png", plane)
    before = contents(run)
    with pytest.raises(SystemExit, match=r"--source: 1 added \(new\); 1 changed \(1\)\..*another --out"):
        train(recipe=recipe, **copies, **HALVES, out=run)
    with pytest.raises(SystemExit, match="1 of --target, not 2"):
        train(recipe=recipe, **data | {"target": [data["target"]] * 2}, **HALVES, out=run)
    assert contents(run) == before


@pytest.mark.parametrize(("name", "value"), [("steps", 2), ("confidence", 0.5), ("class_weights", [1, 2, 3])])
def test_a_runs_own_settings_edited_are_refused_by_name(tmp_path, data, name, value):
    settings = train(**data, out=tmp_path / "run") / "settings.yaml"
    settings.write_text(yaml.safe_dump(yaml.safe_load(settings.read_text()) | {name: value}))
    with pytest.raises(SystemExit, match=f"holds a run with --{name.replace('_', '-')} "):
        segfast("train", config=settings)


def test_an_option_that_is_no_longer_given_is_a_change(tmp_path, data):
    train(**data, out=tmp_path / "run", seed=1)
    with pytest.raises(SystemExit, match="--seed 1, not 0"):
        train(**data, out=tmp_path / "run")


def test_no_later_default_changes_a_run(tmp_path, monkeypatch, data, interrupt):
    whole = train(**data, **HALVES, out=tmp_path / "whole")
    interrupt(3, **data, **HALVES, out=tmp_path / "run")
    monkeypatch.setitem(student.FROM_RANDOM, "lr", 0.1)
    monkeypatch.setattr(DaformerConfig.__dataclass_fields__["mix_share"], "default", 1.0)
    assert_same_weights(train(**data, **HALVES, out=tmp_path / "run"), whole)
    assert metrics(train(**data, **HALVES, out=tmp_path / "new"))[0]["target"] != metrics(whole)[0]["target"]


@pytest.mark.long
def test_a_moved_misfit_run_resumes_without_its_source(tmp_path, capsys, data, interrupt):
    options = {"recipe": "misfit", **data, "steps": 2, "adapt_steps": 4, "save_every": 2}
    whole = train(**options, out=tmp_path / "whole")
    interrupt(3, **options, out=tmp_path / "run")
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    shutil.rmtree(data["source"])
    with pytest.raises(SystemExit, match="--steps 2, not 3"):
        train(**options | {"steps": 3}, out=moved)
    assert_same_weights(train(**options, out=moved), whole)
    assert "--source is gone" in capsys.readouterr().err


@pytest.mark.long
def test_a_fine_tune_resumes_when_its_init_is_gone_but_not_when_it_is_another(tmp_path, monkeypatch, data, interrupt):
    monkeypatch.chdir(tmp_path)
    init, options = train(**data, out=tmp_path / "init", steps=1), {**data, **HALVES, "init": "init"}
    whole = train(**options, out=tmp_path / "whole")
    interrupt(3, **options, out=tmp_path / "run")
    shutil.rmtree(init)
    assert_same_weights(train(**options, out=tmp_path / "run"), whole)
    train(**data, out=init, steps=1, seed=1)
    with pytest.raises(SystemExit, match="another --init"):
        train(**options, out=tmp_path / "run")


def test_a_run_resumes_when_its_style_file_is_gone(tmp_path, data, interrupt):
    segfast("style", data["target"], out=tmp_path / "dusk.style", crop=32)
    options = {"recipe": "misfit-pretrain", "source": data["source"], "style": tmp_path / "dusk.style", **HALVES}
    whole = train(**options, out=tmp_path / "whole")
    interrupt(3, **options, out=tmp_path / "run")
    options["style"].unlink()
    assert_same_weights(train(**options, out=tmp_path / "run"), whole)


def test_retraining_leaves_no_stale_result(tmp_path, data, interrupt):
    run = train(**data, out=tmp_path / "run")
    for path in run.glob("*.safetensors"):
        path.unlink()
    interrupt(1, **data | {"val": None}, out=run)
    assert not {"scores.json", "curves.png", "overlays.jpg"} & {path.name for path in run.iterdir()}
    assert not (train(**data | {"val": None}, out=run) / "scores.json").exists()


def scored(run):
    return json.loads((run / "scores.json").read_text())["frames"]


def trained(run):
    return len(json.loads((run / "frames.json").read_text())["trained"])


@pytest.fixture
def twelve(tmp_path):
    return own_folder(tmp_path / "twelve", frames=12)


@pytest.mark.parametrize("recipe", ["memcdt", "misfit"])
def test_one_folder_in_both_roles_gives_up_a_tenth(tmp_path, data, twelve, recipe):
    copy = shutil.copytree(twelve, tmp_path / "copy")
    run = train(recipe=recipe, source=twelve, target=data["target"], val=copy, out=tmp_path / "run", steps=1)
    assert (trained(run), scored(run)) == (10, 2)
    for index in (0, 8):  # the first and the eleventh, as their names sort
        write(copy / "labels" / f"{index}.png", np.ones((48, 64), np.uint8))
    train(recipe=recipe, source=twelve, target=data["target"], val=copy, out=run, steps=1)
    assert json.loads((run / "scores.json").read_text())["iou"]["ground"] in (None, 0)


def test_frames_that_are_shared_stay_on_one_side(tmp_path, data, twelve):
    few = data["source"]  # the first four of the twelve
    run = train(recipe="supervised", source=twelve, val=few, out=tmp_path / "held out", steps=1)
    assert (trained(run), scored(run)) == (8, 4)
    run = train(recipe="supervised", source=[data["val"], few], val=twelve, out=tmp_path / "second source", steps=1)
    assert (trained(run), scored(run)) == (8, 8)
    run = train(recipe="misfit-adapt", init=run, target=data["target"], val=twelve, out=tmp_path / "later", steps=1)
    assert scored(run) == 8


def test_a_returned_model_brings_along_what_it_was_trained_on(tmp_path, data, twelve):
    first = fit(**small(recipe="supervised", source=data["source"], out=tmp_path / "first", steps=1))
    later = {"recipe": "supervised", "source": data["val"], "val": twelve, "out": tmp_path / "later", "steps": 1}
    assert scored(fit(**small(**later, init=first.model)).folder) == 8


def test_a_val_that_is_added_on_resuming_never_scores_what_was_trained_on(tmp_path, data, twelve):
    run = train(recipe="supervised", source=data["source"], out=tmp_path / "run", steps=1)
    with pytest.raises(SystemExit, match=r"Every frame of .* is trained on"):
        train(recipe="supervised", source=data["source"], val=data["source"], out=run, steps=1)
    assert scored(train(recipe="supervised", source=data["source"], val=twelve, out=run, steps=1)) == 8

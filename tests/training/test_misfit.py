import json
import re
import shlex
import shutil
import sys

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file

import segfast as library
from segfast.data.sampling import Batches
from segfast.models.weights import storage
from segfast.training.styles import DomainStyle
from tests.support.builders import (
    cityscapes,
    own_folder,
    segfast,
    selma,
    synthia,
    tiny_model,
    train,
    trainer_for,
    write,
)
from tests.support.processes import ROOT

opened = []
sys.addaudithook(lambda event, arguments: opened.append(str(arguments[0])) if event == "open" and opened else None)


def last_line(run):
    return json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])


def weights(run):
    return load_file(run / "model.safetensors")


@pytest.mark.parametrize("recipe", ["supervised", "misfit-pretrain"])
@pytest.mark.parametrize("crop", [32, 128])
def test_a_bright_source_takes_a_dark_targets_brightness(tmp_path, recipe, crop):
    source, target = own_folder(tmp_path / "source"), own_folder(tmp_path / "target")
    for index in range(4):
        write(target / "images" / f"{index}.png", np.full((48, 64, 3), 30, np.uint8))
        write(target / "depth" / f"{index}.png", np.full((48, 64), 10_000, np.uint16))
    data = {"source": source, "target": target}
    trainer = trainer_for(
        recipe=recipe, **data, fused=True, encoder="mit_tiny", init="random", crop=crop, style="target"
    )
    batch = Batches(trainer.data.crops(trainer.sampling), trainer.method.all_draws(crop), 4, seed=0)[0]
    pixels, depth = trainer.method.augmented(batch)
    torch.testing.assert_close(pixels.mean((2, 3)), torch.full((4, 3), 30.0), atol=1e-3, rtol=0)
    if recipe == "misfit-pretrain":
        assert trainer.method.student.config.near == 2  # the source's nearest depth
        whole = batch["source_inside"].flatten(1).all(1)
        torch.testing.assert_close(depth[whole].mean((1, 2, 3)), torch.full((int(whole.sum()),), 0.2))


def test_a_style_file_stands_in_for_the_target(tmp_path, data):
    direct = train(recipe="misfit-pretrain", **data, out=tmp_path / "direct")
    segfast("style", data["target"], out=tmp_path / "dusk.style", crop=32)
    shutil.rmtree(data["target"])
    handed_over = train(
        recipe="misfit-pretrain", source=data["source"], style=tmp_path / "dusk.style", out=tmp_path / "run"
    )
    torch.testing.assert_close(weights(handed_over), weights(direct), atol=0, rtol=0)
    assert (tmp_path / "dusk.style").stat().st_size < 1000


@pytest.mark.parametrize(
    ("made", "used", "message"),
    [
        ({"crop": 64}, {}, "made with --crop 64, but this run has 32"),
        ({}, {"beta": 0.1}, "made with --beta 0.01"),
        ({}, {"depth_beta": 0.2}, "made with --depth-beta 0.09"),
        ({"near": 9}, {}, "made with --near 9.0, but this run has 2.0"),
        ({"near": 2.5}, {"near": 2}, "made with --near 2.5"),
        ({"no_depth": True}, {}, "has no depth"),
    ],
)
def test_a_style_file_that_does_not_fit_is_refused(tmp_path, data, made, used, message):
    segfast("style", data["target"], **{"out": tmp_path / "a.style", "crop": 32} | made)
    with pytest.raises(SystemExit, match=message):
        train(recipe="misfit-pretrain", source=data["source"], style=tmp_path / "a.style", out=tmp_path / "run", **used)


def test_a_styles_near_is_taken_when_it_is_close_to_the_sources(tmp_path, data):
    segfast("style", data["target"], out=tmp_path / "a.style", crop=32, near=2.5)
    run = train(recipe="misfit-pretrain", source=data["source"], style=tmp_path / "a.style", out=tmp_path / "run")
    assert library.load(run).config.near == DomainStyle.read(tmp_path / "a.style").near == 2.5


@pytest.mark.parametrize("init", ["", "model.safetensors", "checkpoint.safetensors"])
def test_adaptation_opens_no_source_and_no_target_label(tmp_path, data, init):
    pretrained = train(recipe="misfit-pretrain", **data, out=tmp_path / "pretrained")
    shutil.rmtree(data["source"])
    opened.append("recording")
    run = train(recipe="misfit-adapt", init=pretrained / init, target=data["val"], out=tmp_path / "run")
    paths = opened[:]
    opened.clear()
    assert any("val/depth" in path for path in paths)
    assert not [path for path in paths if path.startswith((str(data["source"]), str(data["val"] / "labels")))]
    assert library.load(run).config == library.load(pretrained).config
    assert last_line(run)["entropy"] > 0
    assert not torch.equal(*(weights(each)["head.classifier.weight"] for each in (run, pretrained)))


def test_misfit_is_its_two_stages_in_turn(tmp_path, data):
    both = train(recipe="misfit", **data, out=tmp_path / "both", adapt_steps=2, batch_size=None)
    first = train(recipe="misfit-pretrain", **data, out=tmp_path / "first", batch_size=4)
    second = train(
        recipe="misfit-adapt", init=first, target=data["target"], out=tmp_path / "second", steps=2, batch_size=2
    )
    torch.testing.assert_close(weights(both), weights(second), atol=0, rtol=0)


def test_any_segformer_adapts_on_bare_images(tmp_path, data):
    config = transformers.SegformerConfig(depths=[1, 1, 1, 1], num_labels=3)
    transformers.SegformerForSemanticSegmentation(config).save_pretrained(tmp_path / "theirs")
    run = train(recipe="misfit-adapt", init=tmp_path / "theirs", target=data["target"] / "images", out=tmp_path / "run")
    assert "entropy" not in last_line(run)
    assert last_line(run)["counted_share"] == pytest.approx(0.66, abs=0.01)


def test_an_rgbd_model_starts_from_rgb_weights(tmp_path, data):
    given = tiny_model(classes=3)
    storage.save(given, tmp_path / "model.safetensors")
    student = trainer_for(recipe="misfit-pretrain", **data, init=tmp_path, crop=32).method.student
    assert student.config.takes_depth
    torch.testing.assert_close(student.state_dict(), given.state_dict())


@pytest.mark.parametrize("style", ["target", "none"])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda depth: (depth / "2.png").unlink(), r"no depth file.*target/depth/2\.png"),
        (lambda depth: (depth / "unit.txt").unlink(), "--depth-unit"),
        (lambda depth: (depth / "unit.txt").write_text("m"), "Is the unit right"),
    ],
)
def test_bad_target_depth_stops_both_stages_before_they_start(tmp_path, data, style, spoil, message):
    spoil(data["target"] / "depth")
    with pytest.raises(SystemExit, match=message):
        train(recipe="misfit", **data, out=tmp_path / "run", style=style)
    assert not (tmp_path / "run").exists()


def test_a_frame_with_no_valid_depth(tmp_path, data):
    for role in data.values():
        write(role / "depth" / "0.png", np.zeros((48, 64), np.uint16))
    assert np.isfinite(last_line(train(recipe="misfit", **data, out=tmp_path / "run", steps=4, batch_size=1))["loss"])


def test_predictions_follow_the_depth_but_not_its_container(tmp_path, data):
    storage.save(tiny_model(fusion="key-swap", classes=3), tmp_path / "model.safetensors")

    def masks(name, **options):
        segfast("predict", tmp_path, data["target"], out=tmp_path / name, **options)
        return np.stack([Image.open(path) for path in sorted((tmp_path / name / "labels").iterdir())])

    depths = {path: np.array(Image.open(path)) for path in (data["target"] / "depth").glob("*.png")}
    for path, millimetres in depths.items():
        millimetres[:3] = 0
        write(path, millimetres)
    expected = masks("millimetres")

    (data["target"] / "depth" / "unit.txt").unlink()
    for path, millimetres in depths.items():
        metres = millimetres / np.float32(1000)
        metres[0], metres[1] = np.nan, np.inf
        write(path.with_suffix(".npy"), metres)
        path.unlink()
    np.testing.assert_array_equal(masks("metres", depth_unit="m"), expected)
    assert (masks("farther", depth_unit="5") != expected).any()


def test_selma_to_cityscapes(tmp_path):
    city = cityscapes(tmp_path / "city")
    run = train(recipe="misfit", source=selma(tmp_path / "selma"), target=city, val=city, out=tmp_path / "run")
    assert library.load(run).config.near == 3.75
    assert json.loads((run / "scores.json").read_text())["pixels"] == 2 * 32 * 64


@pytest.mark.long
def test_every_documented_row_of_the_papers_tables_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    synthia(tmp_path / "synthia"), cityscapes(tmp_path / "cityscapes")
    page = (ROOT / "docs" / "misfit.md").read_text("utf-8")
    shared = re.search(r'DATA="(.*)"', page)[1]
    commands = re.findall(r"`segfast (train \$DATA [^`]*)`", page)
    assert len(commands) == 9
    described = set()
    for command in commands:
        words = shlex.split(command.replace("$DATA", shared))
        small = {} if "misfit-adapt" in words else {"encoder": "mit_tiny", "init": "random", "head_width": 16}
        segfast(*words, steps=1, crop=32, **small)
        run = tmp_path / words[words.index("--out") + 1]
        described.add(weights(run)["head.classifier.weight"].numpy().tobytes() + str(last_line(run)["loss"]).encode())
    assert len(described) == len(list(tmp_path.glob("*/scores.json"))) == 9

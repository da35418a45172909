"""`segfast compare`."""

import json
import shutil
from statistics import mean, stdev

import numpy as np
import pytest
import torch
from PIL import Image

import segfast as api
from segfast.classes import Classes
from segfast.models.weights import storage
from segfast_kernels import reference
from tests.support import pages
from tests.support.builders import NAMES, own_folder, segfast, tiny_model, train, write
from tests.support.checkpoints import model_on, small_model


@pytest.fixture(autouse=True)
def _in_a_users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, model in (("a", tiny_model(classes=3)), ("b", model_on("vit", scale=2))):
        api.save(model, name)


def compared(capsys, *words, **options):
    capsys.readouterr()
    segfast("compare", *words, json=True, device="cpu", precision="fp32", **options)
    return json.loads(capsys.readouterr().out)


def test_the_figures_are_those_of_each_models_own_logits(tmp_path, capsys):
    folder = own_folder(tmp_path / "data", frames=11, labels=False)
    report = compared(capsys, "a", "b", "a", folder)
    files = sorted((folder / "images").iterdir(), key=lambda file: int(file.stem))
    images = torch.from_numpy(np.stack([Image.open(file) for file in files])).permute(0, 3, 1, 2)
    models = [api.load(name) for name in "aba"]
    answers = [reference.upsampled_confidence(model(model.normalise(images)), (48, 64)) for model in models]
    for figures, (mask, confidence) in zip(report["models"], answers, strict=True):
        expected = {
            "confidence": confidence.mean(),
            "confident_share": (confidence >= 0.968).float().mean(),
            "changed_share": (mask != answers[0][0]).float().mean(),
        }
        assert {name: figures[name] for name in expected} == pytest.approx(
            {name: each.item() for name, each in expected.items()}, abs=1e-4
        )
        shares = mask.flatten().bincount(minlength=3) / mask.numel()
        assert list(figures["shares"].values()) == pytest.approx(shares.tolist(), abs=1e-4)
        assert figures["miou"] is None
    changed = (answers[0][0] != answers[1][0]).float().mean((1, 2))
    assert changed.min() < changed.max()
    most = {each["frame"]: each["changed_share"] for each in report["most_changed"]}
    assert list(most.values()) == pytest.approx(changed.topk(8).values.tolist(), abs=1e-3)
    assert most == pytest.approx({name: changed[int(name)].item() for name in most}, abs=1e-3)
    assert Image.open("data-compare.png").height > 8 * 192


def test_scores_are_evaluates_even_beside_a_model_with_depth(tmp_path, capsys):
    folder = own_folder(tmp_path / "data")
    api.save(tiny_model(classes=3, fusion="key-swap"), "rgbd")
    for figures in compared(capsys, "a", "rgbd", folder, flip=True)["models"]:
        scores = api.evaluate(figures["model"], folder, flip=True, device="cpu", precision="fp32")
        assert figures["miou"] == scores.miou()


def test_only_runs_that_differ_by_seed_alone_are_averaged(tmp_path, capsys):
    folder, other = own_folder(tmp_path / "data"), own_folder(tmp_path / "other", frames=3)
    runs = {
        "s0": {},
        "s1": {"seed": 1, "log_every": 2},
        "lr": {"seed": 2, "lr": 0.01},
        "few": {"seed": 3, "source": other},
    }
    for out, options in runs.items():
        train(**{"recipe": "supervised", "source": folder, "out": out, "steps": 1} | options)
    shutil.copytree("s0", "copy")
    report = compared(
        capsys, "a", "s0", "s1/model.safetensors", "lr", "few", "copy", "s1/checkpoint.safetensors", folder
    )
    mious = [each["miou"] for each in report["models"][1:3]]
    group = {"models": ["s0", "s1/model.safetensors"], "seeds": [0, 1]}
    assert report["seed_groups"] == [group | {"miou_mean": mean(mious), "miou_std": stdev(mious)}]
    segfast("compare", "s0", "s1", folder)
    assert f"{mean(mious):.1f} ±" in capsys.readouterr().out


def test_the_tables_keep_names_as_text_and_claim_nothing_without_labels(tmp_path, capsys):
    storage.save(small_model(names=("[bold]é", "道路", "box")), tmp_path / "模型")
    for index, size in enumerate([(20, 30), (70, 25)]):
        write(tmp_path / "photos" / f"{index}.jpg", np.full((*size, 3), 90 * index, np.uint8))
    for _ in range(2):  # its own sheet is replaced
        segfast("compare", "模型", "b", "photos")
    printed = capsys.readouterr().out
    assert "[bold]é" in printed and "Without labels" in printed and "mIoU" not in printed


def test_refusals(tmp_path):
    folder = own_folder(tmp_path / "data")
    api.save(small_model(names=NAMES), "named")
    api.save(small_model(names=Classes(NAMES[::-1])), "reordered")
    api.save(small_model(names=("cat", "dog", "bird")), "others")
    (tmp_path / "mine.png").write_text("mine")
    for words, options, reason in (
        (("named", "reordered", folder), {}, "named and reordered have different classes"),
        (("others", "a", folder), {}, "data have different classes"),
        (("a", "b", folder), {"out": "mine.png"}, "not an earlier contact sheet"),
        (("a", "b", folder), {"out": folder / "x.png"}, "inside the dataset"),
        (("a", "b", "nowhere"), {}, "does not exist"),
    ):
        with pytest.raises(SystemExit, match=reason):
            segfast("compare", *words, **options)


def test_the_manuals_commands_run(tmp_path):
    for run, model in (("day", "a"), ("dusk", "b")):
        api.save(api.load(model), tmp_path / "runs" / run / "model.safetensors")
    own_folder(tmp_path / "dusk", labels=False)
    own_folder(tmp_path / "dusk_val")
    for _, code in pages.blocks("docs/compare.md"):
        for words in pages.commands(code):
            segfast(*words)
    assert {file.name for file in tmp_path.glob("*.png")} == {"dusk-compare.png", "changes.png"}

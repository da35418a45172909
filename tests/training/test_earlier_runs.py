"""Runs that earlier releases left half done. The losses are those of their unbroken twins under that release."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml

from tests.support.builders import segfast
from tests.support.runs import contents, metrics, zero_after_a_tenth

STORED = Path(__file__).parents[1].resolve() / "stored"
MEMCDT_LOSSES = [2.65152836, 2.64355350, 2.40380859, 2.61860895, 2.38163710]
MISFIT_LOSSES = [1.35671568, 1.18749952, 1.24200058, 1.10998297]


@pytest.fixture
def stored(tmp_path, data):
    """Each was stopped after step 3, with a checkpoint of step 2."""

    def copy(name, to="run"):
        run = shutil.copytree(STORED / name, tmp_path / to)
        for file in run.rglob("settings.yaml"):
            file.write_text(file.read_text().replace("/ROOT", str(tmp_path)).replace("/STORED", str(STORED)))
        return run

    return copy


def losses(run):
    return [line["loss"] for line in metrics(run)]


@pytest.mark.parametrize("name", ["v1_run", "0.2.0_memcdt"])
@pytest.mark.parametrize("has_checkpoint", [True, False])
def test_a_run_carries_on_from_its_settings(stored, name, has_checkpoint):
    run = stored(name)
    earlier = metrics(run)
    for path in () if has_checkpoint else run.glob("*.safetensors"):
        path.unlink()
    segfast("train", config=run / "settings.yaml", out=run, rare_class_share=None if has_checkpoint else 1)
    assert (metrics(run)[:2] == earlier[:2]) == has_checkpoint
    assert losses(run) == pytest.approx(MEMCDT_LOSSES, rel=1e-5)


def test_a_run_keeps_its_recipe_and_is_then_held_to_its_data(stored, data):
    run, folders = stored("0.2.0_memcdt"), {role: data[role] for role in ("source", "target")}
    segfast("train", **folders, out=run, log_every=1)
    assert losses(run) == pytest.approx(MEMCDT_LOSSES, rel=1e-5)
    (data["target"] / "images" / "3.png").unlink()
    with pytest.raises(SystemExit, match=r"1 removed \(3\)"):
        segfast("train", **folders, out=run)


def test_a_run_reads_wide_images_with_a_fourth_band_as_its_release_did(stored, data):
    for path in (data["target"] / "images").iterdir():
        bgr = cv2.imread(path).astype(np.uint16)
        cv2.imwrite(path, 256 * np.dstack([bgr, bgr[..., 0]]) + 200)
    run, folders = stored("0.2.0_memcdt"), {role: data[role] for role in ("source", "target")}
    segfast("train", **folders, out=run, log_every=1, bands="1,2,3")
    assert losses(run) == pytest.approx(MEMCDT_LOSSES, rel=1e-5)


def test_a_moved_misfit_run_carries_on(stored, data):
    run = stored("0.2.0_misfit", to="elsewhere")
    given = {"init": STORED / "v1" / "model.safetensors", "crop": 32, "batch_size": 2, "lr": 1e-3, "steps": 5}
    given |= {"adapt_steps": 4, "fused": True, "precision": "fp32", "log_every": 1, "device": "cpu"}
    segfast("train", recipe="misfit", source=data["source"], target=data["target"], out=run, **given)
    assert losses(run) == pytest.approx(MISFIT_LOSSES, rel=1e-5)


@pytest.mark.parametrize(("release", "scaling"), [("0.1.0", 2), ("0.2.0", 1)])
def test_a_short_run_scales_its_crops_as_its_release_did(stored, release, scaling):
    run = stored("0.2.0_misfit") / "pretrain"
    settings = yaml.safe_load((run / "settings.yaml").read_text())
    if release == "0.1.0":
        (run / "run.json").unlink()
        settings = {name: settings[name] for name in yaml.safe_load((STORED / "v1_run" / "settings.yaml").read_text())}
        (run / "settings.yaml").write_text(yaml.safe_dump(settings))
    segfast("train", config=run / "settings.yaml", out=run)
    assert yaml.safe_load((run / "settings.yaml").read_text())["scaling"] == scaling


def test_a_zeroed_checkpoint_with_no_checksum_replaces_nothing(stored):
    run = stored("0.2.0_memcdt")
    zero_after_a_tenth(run / "checkpoint.safetensors")
    before = contents(run)
    with pytest.raises(SystemExit, match="damaged"):
        segfast("train", config=run / "settings.yaml", out=run)
    assert contents(run) == before


def test_settings_that_were_edited_to_fewer_steps_than_were_taken(stored):
    settings = stored("0.2.0_memcdt") / "settings.yaml"
    settings.write_text(settings.read_text().replace("steps: 5", "steps: 1"))
    with pytest.raises(SystemExit, match="2 steps taken, not --steps 1"):
        segfast("train", config=settings, out=settings.parent)

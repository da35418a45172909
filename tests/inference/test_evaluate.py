import json
import tracemalloc
import zipfile
from dataclasses import replace
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from PIL import Image

from segfast import Predictor
from segfast.data.layouts import open_dataset
from segfast.data.request import Request
from segfast.inference import threads
from segfast.inference.scores import score
from segfast.models.weights import storage
from tests.support.builders import cityscapes, own_folder, scene, segfast, tiny_model, train, write


def evaluate(capsys, *words, **options):
    capsys.readouterr()
    segfast("evaluate", *words, json=True, **options)
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("views", [{}, {"short_side": 40}, {"window": 32, "flip": True}], ids=str)
def test_scores_are_those_that_cityscapes_own_scripts_give_the_submission(tmp_path, capsys, street_model, views):
    official = pytest.importorskip("cityscapesscripts.evaluation.evalPixelLevelSemanticLabeling")
    random, truths = np.random.default_rng(0), []
    for index in range(3):
        stem = f"val/lindau/lindau_{index:06}_000019"
        image = random.integers(256, size=(8, 16, 3), dtype=np.uint8).repeat(8, 0).repeat(8, 1)
        ids = random.integers(31, size=(64, 128), dtype=np.uint8)  # ignored ids too, but no train or two-wheeler
        write(tmp_path / "data/leftImg8bit" / f"{stem}_leftImg8bit.png", image)
        truths.append(str(write(tmp_path / "data/gtFine" / f"{stem}_gtFine_labelIds.png", ids)))
    segfast(
        "predict", street_model, tmp_path / "data", out=tmp_path / "out", submission="cityscapes", split="val", **views
    )
    with zipfile.ZipFile(tmp_path / "out/cityscapes.zip") as archive:
        archive.extractall(tmp_path / "results")

    settings = official.CArgs()
    vars(settings).update(vars(official.args), evalInstLevelScore=False, JSONOutput=False, quiet=True)
    settings.predictionPath = str(tmp_path / "results")
    theirs = official.evaluateImgLists([official.getPrediction(settings, truth) for truth in truths], truths, settings)

    ours = evaluate(capsys, street_model, tmp_path / "data", **views)
    expected = {name: theirs["classScores"][name] for name in ours["iou"]}
    assert sum(iou > 0 for iou in expected.values()) >= 3 and np.isnan(list(expected.values())).any()
    assert ours["iou"] == pytest.approx({name: None if np.isnan(iou) else 100 * iou for name, iou in expected.items()})
    assert ours["miou"] == pytest.approx(100 * theirs["averageScoreClasses"])


def test_scores_say_what_they_were_measured_on(tmp_path, capsys, street_model):
    data = cityscapes(tmp_path / "data")
    labels = ("dataset", "split", "frames", "classes", "short_side", "window", "flip")
    found = evaluate(capsys, street_model, data)
    assert [found[key] for key in labels] == ["Cityscapes", "val", 2, 19, 512, None, False]
    found = evaluate(capsys, street_model, data, split="train", short_side=16, window=32, flip=True)
    assert [found[key] for key in labels] == ["Cityscapes", "train", 3, 19, 16, 32, True]
    assert found["pixels"] == 3 * 32 * 64
    segfast("evaluate", street_model, data)
    assert "Cityscapes val, 2 frames, whole images" in " ".join(capsys.readouterr().out.split())


def test_evaluate_repeats_the_score_that_ended_the_run(tmp_path, capsys):
    source, dark = own_folder(tmp_path / "source"), own_folder(tmp_path / "dark", brightness=0.4)
    run = train(recipe="misfit", source=source, target=dark, val=dark, out=tmp_path / "run", short_side=40)
    assert evaluate(capsys, run, dark, device="cpu") == json.loads((run / "scores.json").read_text())


def test_memory_is_flat_over_a_thousand_images(tmp_path, monkeypatch, model):
    monkeypatch.setattr(threads, "MAX_WAITING", 4)
    dataset = open_dataset(own_folder(tmp_path / "data", frames=1), Request("val", labels=True))
    predictor = Predictor.load(model, short_side=8)

    def peak(frames):
        tracemalloc.start()
        try:
            assert score(predictor, replace(dataset, frames=dataset.frames * frames)).counts.sum() == frames * 48 * 64
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    few = peak(100)
    assert peak(1000) - few < 900 * scene(0)[0].nbytes / 3


def test_the_plot_and_the_table_show_names_as_they_are_written(tmp_path, capsys, monkeypatch, model):
    names = ["$5 to $10", r"$\nonsense{$ [bold]", "<b>_&"]
    (own_folder(tmp_path / "$a$ [red]") / "classes.txt").write_text("\n".join(names))
    monkeypatch.setitem(matplotlib.rcParams, "text.usetex", True)
    segfast("evaluate", model, tmp_path / "$a$ [red]", plot=tmp_path / "new" / "plot.svg")
    texts = [node.text for node in ElementTree.parse(tmp_path / "new" / "plot.svg").iterfind(".//{*}text")]
    assert [texts.count(name) for name in names] == [2, 2, 2]
    assert "$a$ [red], 4 frames, whole images" in texts
    table = capsys.readouterr().out
    assert all(name in table for name in (*names, "$a$ [red]"))


def test_the_plot_replaces_no_input(tmp_path, model):
    data = own_folder(tmp_path / "data")
    with pytest.raises(SystemExit, match="would be overwritten"):
        segfast("evaluate", model, data, plot=data / "labels" / "0.png")
    np.testing.assert_array_equal(Image.open(data / "labels" / "0.png"), scene(0)[1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"plot": "plot.txt"}, "must end in"),
        ({"split": "train"}, "has no splits"),
        ({"stride": 16}, "needs a --window"),
        ({"window": 32, "stride": 33}, "needs a --window"),
        ({"window": 0}, "from 32 up"),
    ],
)
def test_options_that_cannot_be_met_are_refused(tmp_path, model, options, message):
    with pytest.raises(SystemExit, match=message):
        segfast("evaluate", model, own_folder(tmp_path / "data"), **options)


def test_a_dataset_with_other_classes_is_refused(tmp_path, model):
    (own_folder(tmp_path / "data") / "classes.txt").write_text("a\nb\nc\nd")
    with pytest.raises(SystemExit, match="3 classes against 4"):
        segfast("evaluate", model, tmp_path / "data")


def test_two_images_for_one_label_are_refused(tmp_path, model):
    write(own_folder(tmp_path / "data") / "images" / "0.jpg", scene(0)[0])
    with pytest.raises(SystemExit, match="share a stem"):
        segfast("evaluate", model, tmp_path / "data")


def test_depth_in_another_unit_is_refused(tmp_path):
    storage.save(tiny_model(classes=3, fusion="key-swap"), tmp_path / "model.safetensors")
    (own_folder(tmp_path / "data") / "depth" / "unit.txt").write_text("m")
    with pytest.raises(SystemExit, match="Is the unit right"):
        segfast("evaluate", tmp_path, tmp_path / "data")

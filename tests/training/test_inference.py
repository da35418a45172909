import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from segfast.classes import CITYSCAPES, Classes
from segfast.inference import predictor
from segfast.inference.scores import Scores, confusion
from segfast.models import storage
from tests.support.builders import own_folder, scene, segfast, tiny_model, train, write


@pytest.fixture
def model(tmp_path):
    storage.save(tiny_model(classes=3, short_side=200), tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


@given(seed=st.integers(0, 999), classes=st.integers(2, 255))
def test_iou_is_intersection_over_union_on_labelled_pixels(seed, classes):
    random = np.random.default_rng(seed)
    label, mask = random.integers(classes, size=(2, 20, 20), dtype=np.uint8)
    label[:3] = 255
    expected = []
    for class_id in range(classes):
        truth, predicted = label[3:] == class_id, mask[3:] == class_id
        expected.append(
            100 * (truth & predicted).sum() / (truth | predicted).sum() if (truth | predicted).any() else None
        )
    assert Scores(Classes.numbered(classes), confusion(label, mask)).iou() == pytest.approx(expected)


def test_a_large_mask_is_counted_exactly():
    mask = np.ones((5000, 5000), np.uint8)
    assert Scores(Classes.numbered(2), confusion(mask, mask)).as_json() == {
        "miou": 100,
        "iou": {"class_0": None, "class_1": 100},
        "pixels": 25_000_000,
    }


def test_sixteen_perfect_classes():
    counts = np.zeros((256, 256), np.int64)
    for class_id in range(19):
        counts[class_id, {9: 14, 14: 16, 16: 9}.get(class_id, class_id)] = 10
    scores = Scores(CITYSCAPES, counts)
    assert [round(scores.as_json()[key], 1) for key in ("miou", "miou_16", "miou_13")] == [84.2, 100, 100]
    rows = dict(zip(*(column.cells for column in scores.as_table().columns), strict=True))
    assert (rows["mIoU, 19 classes"], rows["mIoU, SYNTHIA's 16 classes"]) == ("84.2", "100.0")


def test_masks_have_the_inputs_size_and_are_the_ones_that_are_scored(tmp_path, capsys, model):
    sizes = {"a": (1080, 1920), "b": (481, 637), "c": (20, 20)}
    for name, size in sizes.items():
        write(tmp_path / "data" / "images" / f"{name}.png", scene(0, size)[0])
    segfast("predict", model, tmp_path / "data" / "images", out=tmp_path / "out")
    for name, size in sizes.items():
        assert Image.open(tmp_path / "out" / "labels" / f"{name}.png").size == size[::-1]
        assert Image.open(tmp_path / "out" / "overlays" / f"{name}.jpg").size == size[::-1]
    (tmp_path / "out" / "labels").rename(tmp_path / "data" / "labels")
    segfast("evaluate", model, tmp_path / "data", json=True)
    assert json.loads(capsys.readouterr().out)["miou"] == 100


def test_a_mask_found_a_few_classes_at_a_time(monkeypatch):
    logits = torch.randn(1, 7, 5, 6)
    whole = predictor._upsampled_argmax(logits, (20, 24))
    monkeypatch.setattr(predictor, "MAX_UPSAMPLED_VALUES", 1000)
    assert torch.equal(predictor._upsampled_argmax(logits, (20, 24)), whole)


def test_evaluate_repeats_the_score_that_ended_the_run(tmp_path, capsys, data):
    run = train(recipe="misfit", **data, out=tmp_path / "run", short_side=40)
    capsys.readouterr()
    segfast("evaluate", run, data["val"], json=True, device="cpu")
    assert json.loads(capsys.readouterr().out) == json.loads((run / "scores.json").read_text())


def test_a_dataset_with_other_classes_is_refused(tmp_path, model):
    (own_folder(tmp_path / "data") / "classes.txt").write_text("a\nb\nc\nd")
    with pytest.raises(SystemExit, match="3 classes against 4"):
        segfast("evaluate", model, tmp_path / "data")


@pytest.mark.parametrize("classes", [1, 256])
def test_a_model_whose_outputs_are_no_mask_is_refused(tmp_path, classes):
    storage.save(tiny_model(classes=classes), tmp_path / "model.safetensors")
    with pytest.raises(SystemExit, match=f"{classes} outputs"):
        segfast("predict", tmp_path, own_folder(tmp_path / "data"), out=tmp_path / "out")


def test_predict_replaces_its_own_masks_and_no_ones_labels(tmp_path, model):
    data = own_folder(tmp_path / "data")
    for _ in range(2):
        segfast("predict", model, data / "images" / "0.png", out=tmp_path / "out")
    with pytest.raises(SystemExit, match="not an earlier prediction"):
        segfast("predict", model, data / "images", out=data)
    for out in (data, data / "images" / "out"):
        with pytest.raises(SystemExit, match="part of the input"):
            segfast("predict", model, data, out=out)
    np.testing.assert_array_equal(Image.open(data / "labels" / "0.png"), scene(0)[1])

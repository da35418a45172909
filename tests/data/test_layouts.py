"""Each tool's export, read as it is."""

import json
import re
import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import segfast as library
from segfast.data.excerpts import file_of
from segfast.data.layouts import contents, open_dataset
from segfast.data.request import Request
from segfast.data.survey import survey
from segfast.errors import SegfastError
from segfast.inference.inputs import open_input
from tests.support import exports
from tests.support.builders import cityscapes, scene, segfast, train, write
from tests.support.exports import NAMES, SPLITS, masks, photograph, text

OWN = "your own folder"
LABELLED = Request("train", labels=True)
HEADED = ((0, "project"), (1, "sky"), (2, "box"))
EXPORTS = {
    "labelme": ("labelme", exports.labelme),
    "labelme, images inside": ("labelme", partial(exports.labelme, embedded=True)),
    "COCO": ("COCO", exports.coco),
    "COCO, one folder": ("COCO", partial(exports.coco, images="images", annotations="{split}.json")),
    "COCO, from Windows": ("COCO", partial(exports.coco, images="JPEGImages", name="C:\\JPEGImages\\{index}.jpg")),
    "COCO, from Roboflow": (
        "COCO",
        partial(exports.coco, images="{split}", annotations="{split}/_annotations.coco.json", categories=HEADED),
    ),
    "VOC": ("Pascal VOC", exports.voc),
    "CVAT": ("CVAT", exports.cvat),
    "Roboflow": ("Roboflow", exports.roboflow),
    **{
        labels: (name, partial(masks, images=images, labels=labels))
        for name, images, labels in (
            ("mmsegmentation", "img_dir/{split}/{index}.jpg", "ann_dir/{split}/{index}.png"),
            ("mmsegmentation", "images/{split}/{index}.jpg", "annotations/{split}/{index}.png"),
            (OWN, "{split}/images/{index}.jpg", "{split}/masks/{index}.png"),
            (OWN, "Images/{valid}/{index}.jpg", "Masks/{valid}/{index}_mask.png"),
            (OWN, "images/{split}/a_{index}.jpg", "labels/{split}/a_{index}_L.png"),
            (OWN, "images/{split}/day/left/{index}.jpg", "labels/{split}/day/left/{index}.png"),
            (OWN, "{split}/{index}.png", "{split}/{index}-gt.png"),
        )
    },
}
each_export = pytest.mark.parametrize(("layout", "build"), EXPORTS.values(), ids=EXPORTS)


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def names_of(dataset):
    return [file_of(frame.image).name for frame in dataset.frames]


@each_export
def test_each_role_takes_its_split(tmp_path, layout, build):
    root = build(tmp_path / "data")
    for split, indices in SPLITS.items():
        dataset = open_dataset(root, Request(split, labels=True))
        assert [name.strip("_") for name in dataset.classes.names] == list(NAMES)
        assert (dataset.split, len(dataset), dataset.notes) == (split, len(indices), ())
        for place, index in enumerate(indices):
            image, label, _ = dataset.read(place)
            np.testing.assert_array_equal(label, scene(index)[1])
            assert np.abs(image - scene(index)[0].astype(int)).mean() < 10  # JPEG
        assert names_of(open_dataset(root, Request(split))) == names_of(dataset)
    assert len(open_input(root, Request("val"), None)) == 5  # as `predict` has it


@each_export
def test_check_says_what_it_recognised(tmp_path, capsys, layout, build):
    segfast("check", build(tmp_path / "data"))
    printed = capsys.readouterr().out
    lines = (f"{layout} train, 3 images, labels", f"{layout} val, 2 images, labels", "Labels are read", "No faults.")
    assert [line for line in lines if line not in printed] == []


def test_a_model_trained_on_one_export_scores_the_same_on_the_others(tmp_path):
    source = exports.coco(tmp_path / "source", categories=((1, "box"), (2, "sky")))
    run = train(source=source, target=source, val=source, out=tmp_path / "run")
    scores = json.loads((run / "scores.json").read_text())
    assert (scores["split"], scores["frames"], list(scores["iou"])) == ("val", 2, ["background", "box", "sky"])
    for build in (exports.labelme, exports.voc, exports.roboflow):
        assert library.evaluate(run, build(tmp_path / build.__name__), device="cpu").as_json()["iou"] == scores["iou"]


@pytest.mark.parametrize(("build", "name"), [(exports.coco, "instances_train2017.json"), (exports.labelme, "1.json")])
def test_a_changed_annotation_reaches_the_cache_and_the_record(tmp_path, build, name):
    root, request = build(tmp_path / "data"), replace(LABELLED, cache=tmp_path / "cache")
    before = survey(open_dataset(root, request), keep_pixels=True)
    document = json.loads((path := next(root.rglob(name))).read_text())
    document["shapes"].pop() if "shapes" in document else document["annotations"].pop(2)
    text(path, document)
    after = survey(open_dataset(root, request), keep_pixels=True)
    assert [old == new for old, new in zip(before.contents, after.contents, strict=True)] == [True, False, True]
    assert (after.label_counts[:, 2] > 0).tolist() == [True, False, True]


def test_a_test_split_is_scored_where_there_is_no_val_split_and_checked_without_labels(tmp_path, capsys):
    root = exports.roboflow(tmp_path / "data")
    photograph(root / "test/9.jpg", 9)
    segfast("check", root)
    assert "Roboflow test, 1 images, no labels" in capsys.readouterr().out
    shutil.rmtree(root / "test")
    (root / "valid").rename(root / "test")
    dataset = open_dataset(root, Request("val", labels=True))
    assert (dataset.split, len(dataset)) == ("test", 2)


@pytest.mark.parametrize("build", [exports.labelme, exports.voc, exports.roboflow])
def test_the_folder_above_an_export_is_refused(tmp_path, build):
    build(tmp_path / "unpacked")
    with pytest.raises(SegfastError, match=r"holds one.*unpacked\."):
        open_dataset(tmp_path, LABELLED)


def test_one_folder_called_train_is_no_split(tmp_path):
    for index, name in enumerate(("bus", "train")):
        photograph(tmp_path / name / "a.jpg", index)
    assert len(open_dataset(tmp_path, Request("val"))) == 2


def test_voc_without_lists_has_its_own_classes_and_passes_over_unlabelled_images(tmp_path):
    shutil.rmtree(exports.voc(tmp_path) / "ImageSets")
    (tmp_path / "class_names.txt").unlink()
    photograph(tmp_path / "JPEGImages/detection.jpg", 9)
    dataset = open_dataset(tmp_path, LABELLED)
    assert (len(dataset), dataset.classes.names[15], dataset.classes.colours[15]) == (5, "person", (192, 128, 128))
    assert "detection.jpg" in dataset.notes[0]
    np.testing.assert_array_equal(dataset.read(0).label, scene(0)[1])


def test_a_mask_for_each_class_is_not_taken_for_the_label(tmp_path):
    for name in ("a_cat", "a_dog", "b_cat"):
        photograph(tmp_path / f"images/{name[0]}.jpg", 0)
        write(tmp_path / f"masks/{name}.png", scene(0)[1])
    with pytest.raises(SegfastError, match=r"a\.jpg has no label file"):
        open_dataset(tmp_path, LABELLED)


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{}.jpg", "ann_dir/{}.png"),
        ("images/{}.jpg", "images/{}_mask.png"),
        ("images/mask/{}.jpg", "images/gt/{}.png"),
        ("{}.jpg", "{}_mask.jpg"),
        ("ulm_{}_leftImg8bit.png", "ulm_{}_gtFine_color.png"),
        ("ulm_{}_leftImg8bit.png", "ulm_{}_gtFine_instanceIds.png"),
        ("shots/{}.png", "wahrheit/{}.png"),
        ("a/{}/left/x.png", "a/{}/v2/x.png"),
        ("{}.jpg", "{}.png"),
        ("img{}.png", "truth{}.png"),
        ("{}.tif", "{}_1.tif"),
    ],
)
@pytest.mark.parametrize("paint", [np.arange(3, dtype=np.uint8), exports.COLOURS], ids=["ids", "colours"])
def test_masks_are_never_photographs(tmp_path, image, mask, paint):
    expected = [photograph(tmp_path / image.format(index), index) for index in range(5)]
    for index in range(5):
        write(tmp_path / mask.format(index), paint[scene(index)[1] * (index > 0)])  # the first is empty
    for dataset in (open_dataset(tmp_path, Request("train")), open_input(tmp_path, Request("val"), None)):
        assert [frame.image for frame in dataset.frames] == expected
        assert re.fullmatch(rf"Passed over, as they are masks.*{re.escape(mask.format(4))}\.", dataset.notes[0])


def test_a_folder_of_masks_alone_is_refused(tmp_path):
    for index in range(3):
        write(tmp_path / f"{index}.png", scene(index)[1])
    with pytest.raises(SegfastError, match="holds masks"):
        open_dataset(tmp_path, Request("train"))


def test_plain_photographs_are_no_masks(tmp_path):
    photograph(tmp_path / "day.png", 0)
    write(tmp_path / "lens_cap.png", np.zeros((48, 64), np.uint8))
    write(tmp_path / "night.png", np.random.default_rng(0).integers(3, size=(48, 64), dtype=np.uint8))
    write(tmp_path / "cells.png", np.pad(scene(0, (24, 24))[0][..., 0], 60))
    photograph(tmp_path / "with_mask.jpg", 1)
    assert len(open_dataset(tmp_path, Request("train"))) == 5


def test_a_lone_cityscapes_image_gets_a_report(tmp_path, capsys):
    photograph(tmp_path / "lone/leftImg8bit/ulm_000000_000019_leftImg8bit.png", 0)
    segfast("check", tmp_path / "lone")
    assert "Cityscapes, 1 images, no labels" in capsys.readouterr().out
    for path in list(cityscapes(tmp_path / "empty").rglob("*_leftImg8bit.png")):
        path.unlink()
    with pytest.raises(SystemExit, match="has 1 fault"):
        segfast("check", tmp_path / "empty")


def test_too_many_files_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(contents, "MAX_FILES", 4)
    with pytest.raises(SegfastError, match="limit of 4 files"):
        open_dataset(exports.voc(tmp_path), LABELLED)

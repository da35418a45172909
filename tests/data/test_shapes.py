"""Labels that are drawn: labelme's shapes, and COCO's polygons and run lengths."""

import base64
import codecs
import json
import pickle
from contextlib import suppress
from dataclasses import replace
from itertools import groupby

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from segfast.classes import Classes
from segfast.data.layouts import labelme, open_dataset
from segfast.data.request import Request
from segfast.data.survey import survey
from segfast.errors import SegfastError
from tests.support import exports
from tests.support.builders import scene, write
from tests.support.exports import NAMES, SIZE, coco_document, labelme_file, photograph, text

LABELLED = Request("train", labels=True)
scalars = st.none() | st.integers() | st.floats() | st.text("ab0o", max_size=4)
anything = st.recursive(scalars, lambda inner: st.lists(inner, max_size=7), max_leaves=8)


@pytest.fixture
def rle():
    return pytest.importorskip("pycocotools.mask")


def drawn(tmp_path, *shapes):
    return labelme.read_shapes(Classes(NAMES), labelme_file(tmp_path / "a.json", shapes))


def one_coco_image(root, change=lambda document: None):
    photograph(root / "a.jpg", 0)
    change(document := coco_document({0: "a.jpg"}))
    text(root / "annotations.json", document)
    return open_dataset(root, LABELLED)


def outlined_as(segmentation):
    return lambda document: document["annotations"][0].update(segmentation=segmentation)


@pytest.mark.parametrize(
    ("kind", "points", "inside", "outside"),
    [
        ("rectangle", [[30, 20], [10, 5]], (10, 20), (31, 20)),
        ("circle", [[20, 20], [23, 24]], (25, 20), (25, 25)),
        ("line", [[0, 20], [60, 20]], (30, 24), (30, 27)),
        ("linestrip", [[0, 5], [40, 5], [40, 40]], (43, 30), (20, 20)),
        ("point", [[20.5, 20.5]], (24, 20), (27, 20)),
        (None, [[-9, -9], [40, 0], [0, 40]], (5, 30), (30, 30)),
    ],
)
def test_each_of_labelmes_shapes(tmp_path, kind, points, inside, outside):
    label = drawn(tmp_path, ("box", kind, points))
    assert (label[inside[::-1]], label[outside[::-1]]) == (2, 0)


def test_a_painted_mask_and_later_shapes_cover_earlier_ones(tmp_path):
    painted = base64.b64encode(write(tmp_path / "m.png", np.eye(2, dtype=np.uint8)).read_bytes()).decode()
    label = drawn(
        tmp_path,
        ("Sky", "rectangle", [[0, 0], [2, 1]]),
        ("box", "mask", [[1, 0], [2, 1]], ("mask", painted)),
        ("__ignore__", "rectangle", [[0, 1], [0, 1]]),
    )
    assert label[:2, :4].tolist() == [[1, 2, 1, 0], [255, 1, 2, 0]]


def test_labelme_without_a_list_and_with_images_that_are_renamed_or_unlabelled(tmp_path):
    (exports.labelme(tmp_path) / "labels.txt").unlink()
    labelme_file(tmp_path / "val/3.json", [("Tree", "point", [[5, 5]])])
    (tmp_path / "train/1.json").rename(tmp_path / "train/other.json")
    photograph(tmp_path / "train/later.jpg", 9)
    dataset = open_dataset(tmp_path, LABELLED)
    assert (dataset.classes.names, len(dataset)) == (("background", "box", "sky", "Tree"), 3)
    assert "later.jpg" in dataset.notes[0]
    np.testing.assert_array_equal(dataset.read(1).label, np.array([0, 2, 1])[scene(1)[1]])


def test_a_shape_that_the_list_lacks_is_a_fault(tmp_path):
    text(exports.labelme(tmp_path) / "labels.txt", "sky\nboxes")
    with pytest.raises(SegfastError, match=r"0\.json has a shape called 'box'"):
        survey(open_dataset(tmp_path, LABELLED))


def test_what_no_shape_covers_is_ignored_for_a_model_without_a_background(tmp_path):
    dataset = open_dataset(
        exports.labelme(tmp_path), replace(LABELLED, assumed_classes=Classes(("box", "road", "sky")))
    )
    np.testing.assert_array_equal(dataset.read(0).label, np.array([255, 2, 0])[scene(0)[1]])


@given(st.sampled_from(["label", "points", "shape_type", "imageHeight", "shapes"]), anything)
def test_any_labelme_file_is_drawn_or_refused(tmp_path, field, value):
    document = json.loads(labelme_file(tmp_path / "a.json", [("box", "circle", [[1, 2], [3, 4]])]).read_text())
    (document if field in document else document["shapes"][0])[field] = value
    with suppress(SegfastError):
        assert set(np.unique(labelme.read_shapes(Classes(NAMES), text(tmp_path / "a.json", document)))) <= {0, 2}


@given(arrays(bool, (6, 8)), st.booleans())
def test_run_lengths_give_back_their_mask(tmp_path, rle, blocks, compressed):
    mask = blocks.repeat(8, 0).repeat(8, 1)
    counts = [0] * int(mask[0, 0]) + [len(list(run)) for _, run in groupby(mask.T.flat)]
    counts = rle.encode(np.asfortranarray(mask))["counts"].decode() if compressed else counts
    only = {"image_id": 0, "category_id": "7", "iscrowd": 1, "segmentation": {"size": SIZE, "counts": counts}}
    dataset = one_coco_image(tmp_path, lambda document: document.update(annotations=[only]))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(dataset)).read(0).label, 2 * mask)  # as for a worker


@given(anything | st.fixed_dictionaries({"size": st.just(SIZE), "counts": anything}))
def test_any_outline_is_drawn_or_refused(tmp_path, rle, segmentation):
    with suppress(SegfastError):
        assert set(np.unique(one_coco_image(tmp_path, outlined_as(segmentation)).read(0).label)) <= {0, 1, 2}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (outlined_as([]), "a box, but no outline"),
        (outlined_as([[0, 0, 9, 0, 1e12, 9]]), "pixels out"),
        (outlined_as({"size": SIZE, "counts": [3, 4]}), "do not add up"),
        (outlined_as({"size": SIZE, "counts": "34"}), "do not add up"),
        (outlined_as({"size": SIZE[::-1], "counts": [48 * 64]}), "do not add up"),
        (lambda document: document["categories"].pop(), "category 7, which it does not list"),
        (lambda document: document["images"][0].update(file_name="b.jpg"), r"\(b\.jpg\) matches no image"),
        (lambda document: document["images"][0].update(height=10**7), "limit of 8192×8192"),
        (lambda document: document["images"][0].pop("width"), "missing required field `width`"),
        (lambda document: document["images"].append(document["images"][0] | {"id": 5}), "both label"),
    ],
)
def test_a_faulty_coco_file_is_refused(tmp_path, rle, change, message):
    with pytest.raises(SegfastError, match=message):
        survey(one_coco_image(tmp_path, change))


def test_coco_with_a_byte_order_mark_a_listed_background_and_a_limit(tmp_path, monkeypatch, rle):
    one_coco_image(tmp_path, lambda document: document["categories"].append({"id": 12, "name": "Background"}))
    path = tmp_path / "annotations.json"
    path.write_bytes(codecs.BOM_UTF8 + path.read_bytes())
    dataset = open_dataset(tmp_path, LABELLED)
    assert dataset.classes.names == ("sky", "box", "Background")
    np.testing.assert_array_equal(dataset.read(0).label, np.array([2, 0, 1])[scene(0)[1]])
    monkeypatch.setattr("segfast.data.layouts.coco_files.MAX_BYTES", 100)
    with pytest.raises(SegfastError, match="the limit for such a file"):
        open_dataset(tmp_path, LABELLED)

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from segfast.classes import CITYSCAPES, Classes
from segfast.inference.scores import Scores, confusion


def rows(scores):
    return dict(zip(*(column.cells for column in scores.as_table().columns), strict=True))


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


@pytest.mark.parametrize("side", [5000, 4099], ids=["pitfall", "odd and past float32"])
def test_a_large_mask_is_counted_exactly(side):
    mask = np.ones((side, side), np.uint8)
    found = Scores(Classes.numbered(2), confusion(mask, mask)).as_json()
    assert (found["miou"], found["iou"], found["pixels"]) == (100, {"class_0": None, "class_1": 100}, side * side)


def test_sixteen_perfect_classes():
    counts = np.zeros((256, 256), np.int64)
    for class_id in range(19):
        counts[class_id, {9: 14, 14: 16, 16: 9}.get(class_id, class_id)] = 10
    scores = Scores(CITYSCAPES, counts)
    assert [round(scores.as_json()[key], 1) for key in ("miou", "miou_16", "miou_13")] == [84.2, 100, 100]
    assert (rows(scores)["mIoU, 19 classes"], rows(scores)["mIoU, SYNTHIA's 16 classes"]) == ("84.2", "100.0")


def test_a_mean_over_fewer_classes_says_so():
    counts = np.zeros((256, 256), np.int64)
    counts[[0, 3, 9], [0, 3, 9]] = 1
    assert [name for name in rows(Scores(CITYSCAPES, counts)) if name.startswith("mIoU")] == [
        "mIoU, 3 of 19 classes",
        "mIoU, 2 of SYNTHIA's 16 classes",
        "mIoU, 1 of SYNTHIA's 13 classes",
    ]

"""One reading for all of a dataset's masks, and classes that are matched by name."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import segfast as library
from segfast.classes import Classes
from segfast.data import label_readers
from segfast.data.layouts import open_dataset
from segfast.data.layouts.voc import voc_colour
from segfast.data.request import Request
from segfast.data.survey import survey
from segfast.errors import SegfastError
from tests.support.builders import NAMES, own_folder, scene, trainer_for, write
from tests.support.checkpoints import small_model
from tests.support.exports import text, with_palette

VOC = [voc_colour(value) for value in range(256)]
LABELLED = Request("train", labels=True)


def read(root, lines, *rows, save=write, request=LABELLED):
    """Each row is a label of one line. Returns them as they are read."""
    for index, row in enumerate(rows):
        write(root / f"images/{index}.png", np.full((1, len(row), 3), index, np.uint8))
        save(root / f"labels/{index}.png", np.array([row], np.uint8))
    if lines:
        text(root / "classes.txt", lines.replace("; ", "\n"))
    dataset = survey(open_dataset(root, request)).dataset
    return [dataset.read(index).label[0].tolist() for index in range(len(rows))]


def in_voc_palette(path, indices):
    return with_palette(path, indices, VOC)


def optimised(colours):
    def save(path, ids):
        used, indices = np.unique(ids, return_inverse=True)
        return with_palette(path, indices.reshape(ids.shape).astype(np.uint8), np.array(colours)[used])

    return save


def test_a_palette_with_other_colours_has_one_reading_or_is_a_fault(tmp_path):
    rows = [0, 1, 1], [0, 1, 2], [0, 3, 255]
    lines = "background 0,0,0; cat 9,9,200; dog 128,0,0; cow 1,200,1"  # dog has the colour of index 1
    assert read(tmp_path, lines, *rows, save=in_voc_palette) == list(rows)
    lines = "background 0,0,0; cat 0,128,0; dog 128,0,0; cow 1,200,1"
    with pytest.raises(SegfastError, match=r"2\.png holds the colour 128,128,0"):
        read(tmp_path, lines, *rows, save=in_voc_palette)


def test_palettes_that_differ_need_the_lists_colours(tmp_path):
    rows, save = ([0, 1], [0, 2]), optimised([(0, 0, 0), (255, 0, 0), (0, 0, 255)])
    with pytest.raises(SegfastError, match=r"1\.png shows index 1 as \(0, 0, 255\)"):
        read(tmp_path, "a; b; c", *rows, save=save)
    assert read(tmp_path, "a 0,0,0; b 255,0,0; c 0,0,255", *rows, save=save) == list(rows)


@given(
    st.lists(st.tuples(*[st.integers(0, 255)] * 3), min_size=4, max_size=4, unique=True),
    st.lists(st.lists(st.integers(0, 3), min_size=1, max_size=5), max_size=3),
    st.booleans(),
)
def test_colour_masks_give_back_their_ids(tmp_path_factory, colours, rows, is_optimised):
    lines = "; ".join(f"{name} {colour}" for name, colour in zip("abcd", colours, strict=True))
    save = optimised(colours) if is_optimised else lambda path, ids: write(path, np.array(colours, np.uint8)[ids])
    assert read(tmp_path_factory.mktemp("data"), lines, [1, 3], *rows, save=save) == [[1, 3], *rows]


def test_a_file_outside_the_sample_is_held_to_the_reading(tmp_path, monkeypatch):
    monkeypatch.setattr(label_readers, "SAMPLED_FILES", 1)
    with pytest.raises(SegfastError, match=r"1\.png holds the colour 1,1,1"):
        read(tmp_path, "a 0,0,0; b 255,255,255", [0, 255], [0, 1])


@pytest.mark.parametrize("flat", [[0], [0, 0, 0], [255, 0, 0]])
def test_a_mask_in_the_alpha_channel(tmp_path, flat):
    def save(path, alpha):
        return write(path, np.dstack([*(np.full_like(alpha, value) for value in flat), alpha]))

    assert read(tmp_path, "", [0, 255], [255, 255], [0, 0], save=save) == [[0, 1], [1, 1], [0, 0]]
    with pytest.raises(SegfastError, match="in the alpha channel"):
        read(tmp_path, "a 0,0,0; b 255,0,0; c 9,9,9", [0, 1, 2], [0, 255], [0, 0], save=save)


def test_labels_of_one_class_are_neither_learnt_nor_scored(tmp_path):
    with pytest.raises(SegfastError, match="only one class, 'ground'"):
        read(tmp_path, "; ".join(NAMES), [0] * 32, [0] * 32)
    with pytest.raises(SegfastError, match="only one class, 'ground'"):
        library.evaluate(small_model(names=NAMES), tmp_path, device="cpu")


@pytest.mark.parametrize(
    ("lines", "row", "expected"),
    [
        ("__ignore__; a; b", [0, 1, 255], [0, 1, 255]),
        ("ignore; a; b", [0, 1], [0, 1]),
        ("ignore; a; b", [0, 1, 2], [255, 0, 1]),
        ("a; b; ignore", [0, 1, 2], [0, 1, 255]),
        ("ignore 0; a; b; c", [0, 1, 2, 255], [255, 0, 1, 255]),
        ("0 a; 255 b", [0, 255], [0, 1]),
        ("7 a; 26 b; 0 ignore; 4 ignore", [0, 4, 7, 26], [255, 255, 0, 1]),
    ],
)
def test_any_value_can_be_a_class_or_ignored(tmp_path, lines, row, expected):
    assert read(tmp_path, lines, row) == [expected]


def test_an_ignore_line_that_the_labels_leave_open_is_refused_or_follows_the_source(tmp_path):
    with pytest.raises(SegfastError, match="Write `ignore 0` if it does"):
        read(tmp_path, "ignore; a; b; c; d", [0, 1, 2])
    source = Classes(tuple("abcd"), values=(1, 2, 3, 4), ignored_values=(0,))
    assert read(tmp_path, "", [0, 1, 3], request=replace(LABELLED, assumed_classes=source)) == [[255, 0, 2]]


def reversed_folder(root):
    own_folder(root, depth=False)
    for index in range(4):
        write(root / f"labels/{index}.png", 2 - scene(index)[1])
    return text(root / "classes.txt", "Box\nSKY\n_ground_").parent


def test_scores_match_classes_by_name(tmp_path):
    model, other = small_model(names=NAMES), reversed_folder(tmp_path / "other")
    expected = library.evaluate(model, own_folder(tmp_path / "plain"), device="cpu")
    items = [(scene(index)[0], 2 - scene(index)[1]) for index in range(4)]
    for found in (library.evaluate(model, other, device="cpu"), library.evaluate(model, items, classes=NAMES[::-1])):
        assert found.classes.names == NAMES
        np.testing.assert_array_equal(found.counts, expected.counts)


@pytest.mark.parametrize(
    ("lines", "classes", "message"),
    [
        ("Box; Sky; lawn", None, "'box' is class 2 in one and 0 in the other"),
        ("cat; dog; bird", None, "'ground' against 'cat'"),
        ("Box; Sky; Ground", NAMES, r"--classes contradicts .*classes\.txt: 'Box' is class 0 there, and 2"),
    ],
)
def test_a_contradiction_is_refused(tmp_path, lines, classes, message):
    text(own_folder(tmp_path) / "classes.txt", lines.replace("; ", "\n"))
    with pytest.raises(SegfastError, match=message):
        library.evaluate(small_model(names=NAMES), tmp_path, classes=classes, device="cpu")


def test_sources_and_val_are_matched_by_name(tmp_path):
    plain, other = own_folder(tmp_path / "plain"), reversed_folder(tmp_path / "other")
    write(other / "images/0.png", scene(9)[0])
    options = {"recipe": "supervised", "encoder": "mit_tiny", "init": "random", "crop": 32, "cache": tmp_path / "cache"}
    data = trainer_for(source=[plain, other], **options).data
    np.testing.assert_array_equal(data.sources[0].label_counts, data.sources[1].label_counts)
    data = trainer_for(source=plain, val=other, **options).data
    np.testing.assert_array_equal(data.val.label_counts[0], data.sources[0].label_counts[0])

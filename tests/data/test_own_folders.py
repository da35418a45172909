import unicodedata
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from segfast.classes import Classes
from segfast.data import depth, images
from segfast.data.label_readers import choose_reader
from segfast.data.layouts import open_dataset
from segfast.data.request import Request
from segfast.data.sampling import Crops
from segfast.data.survey import survey
from segfast.errors import SegfastError
from segfast.reading import TOP_BYTE, Reading
from tests.support.builders import NAMES, batch_of, own_folder, scene, write

IDS = np.array([[0, 1, 2, 255]], np.uint8)
COLOURS = np.array([(128, 64, 128), (0, 0, 142), (255, 0, 0), (0, 0, 0)], np.uint8)
PLAIN = Classes(NAMES)
COLOURED = Classes(NAMES, tuple(map(tuple, COLOURS[:3].tolist())), ignored_colours=((0, 0, 0),))
EVERYTHING = Request("train", labels=True, depth=True)


def read_own_label(classes, path):
    return choose_reader([path], classes).read(path)


def palette_file(path, indices, colours):
    image = Image.fromarray(indices)
    image.putpalette(np.asarray(colours, np.uint8).tobytes())
    image.save(path)
    return path


@pytest.mark.parametrize("classes", [None, PLAIN, COLOURED])
@pytest.mark.parametrize("kind", ["grey", "wide", "palette", "black palette"])
def test_ids_are_kept(tmp_path, classes, kind):
    path = tmp_path / "label.png"
    if "palette" in kind:
        palette_file(path, IDS, np.random.default_rng(0).integers(1 if "black" in kind else 256, size=(256, 3)))
    else:
        write(path, IDS.astype(np.uint16 if kind == "wide" else np.uint8))
    np.testing.assert_array_equal(read_own_label(classes, path), IDS)


def test_ids_saved_as_rgb(tmp_path):
    np.testing.assert_array_equal(read_own_label(PLAIN, write(tmp_path / "a.png", np.dstack([IDS] * 3))), IDS)


def test_colours_are_mapped_when_the_list_gives_them(tmp_path):
    files = [
        write(tmp_path / "rgb.png", COLOURS[None]),
        write(tmp_path / "rgba.png", np.dstack([COLOURS[None], IDS * 0 + 255])),
        palette_file(tmp_path / "optimised.png", np.array([[3, 2, 1, 0]], np.uint8), COLOURS[::-1]),
    ]
    for path in files:
        np.testing.assert_array_equal(read_own_label(COLOURED, path), IDS)


@pytest.mark.parametrize(
    "mask", [np.array([[0, 255]], np.uint8), np.array([[0, 1]], np.uint8), np.array([[0, 1]], bool)]
)
def test_two_classes_in_black_and_white(tmp_path, mask):
    classes = Classes(("background", "crack"), ((0, 0, 0), (255, 255, 255)))
    assert read_own_label(classes, write(tmp_path / "a.png", mask)).tolist() == [[0, 1]]


@pytest.mark.parametrize(
    ("classes", "values", "message"),
    [
        (PLAIN, COLOURS[None], r"colours such as \(128, 64, 128\).*name R,G,B"),
        (COLOURED, COLOURS[None] // 2, "colour 127,0,0.*ignore 127,0,0"),
        (PLAIN, np.array([[0, 3]], np.uint8), "value 3, but class ids run from 0 to 2"),
        (None, np.array([[0, 257]], np.uint16), "value 257"),
    ],
)
def test_other_labels_are_refused_with_file_value_and_remedy(tmp_path, classes, values, message):
    with pytest.raises(SegfastError, match=f"label.png holds .*{message}"):
        read_own_label(classes, write(tmp_path / "label.png", values))


@pytest.mark.parametrize(
    ("values", "message"), [((0, 255), "only 0 and 255"), ((255, 255), "is ignored"), ((0, 128), "do not look like")]
)
def test_labels_that_only_the_whole_set_shows_to_be_wrong(tmp_path, values, message):
    write(tmp_path / "images" / "a.png", np.zeros((1, 2, 3), np.uint8))
    write(tmp_path / "labels" / "a.png", np.array([values], np.uint8))
    dataset = open_dataset(tmp_path, Request("train", labels=True))
    with pytest.raises(SegfastError, match=message):
        survey(dataset)


def test_files_pair_by_stem_and_clutter_is_passed_over(tmp_path):
    image, label, _ = scene(0)
    for stem in ("a.1", "drive/b"):
        write(tmp_path / "images" / f"{stem}.JPG", image)
        write(tmp_path / "labels" / f"{stem}.png", label)
    for clutter in ("._a.1.JPG", "Thumbs.db", ".ipynb_checkpoints/c.png", "__MACOSX/d.png"):
        (tmp_path / "images" / clutter).parent.mkdir(exist_ok=True)
        (tmp_path / "images" / clutter).write_text("not an image")
    dataset = open_dataset(tmp_path, Request("train", labels=True))
    assert [frame.name for frame in dataset.frames] == ["a.1", "drive/b"]
    assert len(survey(dataset).classes) == 3
    assert len(open_dataset(tmp_path / "images", Request("train"))) == 2


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda root: (root / "labels/1.png").unlink(), r"1\.png has no label file.*add .*labels/1\.png"),
        (lambda root: (root / "depth/2.png").unlink(), r"no depth file.*add .*depth/2\.png"),
        (lambda root: (root / "depth/unit.txt").unlink(), r"unit of .*0\.png cannot be told.*--depth-unit"),
        (lambda root: (root / "depth/unit.txt").write_text("feet"), "'feet' is no depth unit"),
        (lambda root: write(root / "images/1.jpg", scene(1)[0]), "share a stem"),
        (lambda root: (root / "images/1.png").write_text("<html>"), r"1\.png cannot be read"),
        (
            lambda root: (root / "images/1.png").write_bytes((root / "images/1.png").read_bytes()[:900]),
            "cannot be read",
        ),
        (lambda root: write(root / "labels/3.png", IDS), r"3\.png is 4×1, but its image is 64×48"),
        (lambda root: write(root / "depth/3.png", np.ones((48, 48), np.uint16)), "Align depth"),
        (lambda root: write(root / "depth/3.png", scene(3)[1]), r"3\.png is an 8-bit"),
        (lambda root: (root / "images").rename(root / "shots"), "no images/"),
    ],
)
def test_a_faulty_folder_is_refused_before_use(tmp_path, spoil, message):
    spoil(own_folder(tmp_path))
    with pytest.raises(SegfastError, match=message):
        survey(open_dataset(tmp_path, EVERYTHING))


@given(st.lists(st.integers(1, 65535), min_size=2, max_size=20))
def test_depth_is_the_same_in_every_container(tmp_path, readings):
    millimetres = np.array([[*readings, 0, 0, 0, 0]] * 2, np.uint16)
    metres = millimetres / 1000
    metres[:, -3:] = np.nan, np.inf, -1
    expected = np.where(millimetres > 0, metres, np.nan)
    for name, values, unit in (
        ("a.png", millimetres, "mm"),
        ("a.tif", millimetres, "0.001"),
        ("b.tif", metres.astype(np.float32), "m"),
        ("a.npy", metres, "M\r\n"),
        ("b.npy", 100 * metres[..., None].astype(np.float32), "cm"),
    ):
        found = depth.read_own_depth(depth.parse_unit(unit, ""), write(tmp_path / name, values))
        assert found.dtype == np.float32
        np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_photographs_as_cameras_and_editors_save_them(tmp_path):
    image = scene(0)[0]
    exif = Image.Exif()
    exif[0x0112] = 6  # stored on its side
    Image.fromarray(np.rot90(image)).save(tmp_path / "turned.png", exif=exif)
    np.testing.assert_array_equal(images.read_image(tmp_path / "turned.png"), image)
    np.testing.assert_array_equal(
        images.read_image(write(tmp_path / "a.png", np.dstack([image, image[..., 0]]))), image
    )
    grey = images.read_image(
        write(tmp_path / "b.png", image[..., 0].astype(np.uint16) * 257), Reading(value_range=TOP_BYTE)
    )
    np.testing.assert_array_equal(grey, image[..., :1].repeat(3, -1))


def test_an_image_past_the_limit(tmp_path):
    Image.new("1", (8193, 8192)).save(tmp_path / "a.png")
    with pytest.raises(SegfastError, match="limit of 8192×8192"):
        images.read_image(tmp_path / "a.png")


@pytest.mark.parametrize(
    ("suffix", "mode"),
    [
        *((suffix, "RGB") for suffix in images.IMAGE_SUFFIXES if suffix in Image.registered_extensions()),
        *((".png", mode) for mode in ("RGBA", "P", "L", "LA", "1")),
        *((".tif", mode) for mode in ("CMYK", "YCbCr", "P")),
        (".jpg", "CMYK"),
        (".jpg", "L"),
    ],
)
def test_each_format_and_mode(tmp_path, suffix, mode):
    grey = mode in ("L", "LA", "1")
    image = np.array([(255, 255, 255), (0, 0, 0)] if grey else [(204, 51, 0), (0, 102, 255)], np.uint8)[None]
    image = image.repeat(32, 0).repeat(32, 1)
    Image.fromarray(image).convert(mode).save(tmp_path / f"a{suffix}")
    found = open_dataset(tmp_path, Request("train")).read(0).image
    np.testing.assert_allclose(found[16, 16::32], image[16, 16::32], atol=4)  # some formats are lossy


@pytest.mark.parametrize("suffix", [".png", ".tif", ".pgm"])
def test_sixteen_bit_photographs(tmp_path, suffix):
    grey = scene(0)[0][..., 0]
    np.testing.assert_array_equal(
        images.read_image(write(tmp_path / f"a{suffix}", grey * np.uint16(257)), Reading(value_range=TOP_BYTE))[..., 1],
        grey,
    )


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("orientation", [3, 6, 8])
def test_labels_and_depth_are_turned_by_their_own_tags(tmp_path, suffix, orientation):
    exif, (image, label, millimetres) = Image.Exif(), scene(0)
    exif[0x0112] = orientation
    for folder, array in (("images", image), ("labels", label), ("depth", millimetres)):
        (tmp_path / folder).mkdir()
        stored = np.rot90(array, {3: 2, 6: 1, 8: 3}[orientation])
        Image.fromarray(stored).save(tmp_path / folder / f"a{suffix}", exif=exif)
    found = open_dataset(tmp_path, replace(EVERYTHING, depth_unit="m")).read(0)
    for plane, expected in zip(found, (image, label, millimetres), strict=True):
        np.testing.assert_array_equal(plane, expected)


@given(st.text(st.characters(exclude_categories=["C"], exclude_characters="/"), min_size=1, max_size=20))
def test_any_file_name(tmp_path_factory, text):
    root, stem = tmp_path_factory.mktemp("names"), f"é{text}"
    write(root / "Images" / f"{unicodedata.normalize('NFD', stem)}.png", scene(0)[0])
    write(root / "Labels" / f"{unicodedata.normalize('NFC', stem)}.png", scene(0)[1])
    found = survey(open_dataset(root, Request("train", labels=True, cache=root / "cache")))
    assert found.label_counts.sum() == 48 * 64 and not found.notes


def test_frames_of_mixed_sizes_make_one_batch(tmp_path):
    for index, size in enumerate([(20, 20), (48, 64), (101, 37)]):
        for folder, array in zip(("images", "labels"), scene(index, size), strict=False):
            write(tmp_path / folder / f"{index}.png", array)
    batch = batch_of(Crops(open_dataset(tmp_path, Request("train", labels=True)), "source", 40), 0, 0, 3)
    assert sorted(batch["source_inside"].sum((1, 2)).tolist()) == [400, 40 * 37, 1600]


def test_links_are_followed_but_not_in_circles(tmp_path):
    (root := own_folder(tmp_path / "a") / "images").joinpath("up").symlink_to(root)
    (root / "more").symlink_to(own_folder(tmp_path / "b") / "images")
    assert len(open_dataset(root, Request("train"))) == 8


def test_a_folder_of_datasets_is_not_taken_for_photographs(tmp_path):
    own_folder(tmp_path / "splits" / "train")
    with pytest.raises(SegfastError, match=r"holds one.*splits/train"):
        open_dataset(tmp_path, Request("train"))


@pytest.mark.parametrize(
    "name", ["images/0.jpg", "images/0.tif", "labels/0.png", "labels/0.tif", "depth/0.png", "depth/0.tif"]
)
def test_a_truncated_file_of_any_kind(tmp_path, name):
    folder = name.partition("/")[0]
    array = dict(zip(("images", "labels", "depth"), scene(0), strict=True))[folder]
    (own_folder(tmp_path) / folder / "0.png").unlink()
    data = write(tmp_path / name, array).read_bytes()
    (tmp_path / name).write_bytes(data[: len(data) * 2 // 3])
    with pytest.raises(SegfastError, match=f"{name} cannot be read"):
        survey(open_dataset(tmp_path, EVERYTHING))

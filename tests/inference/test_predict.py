import json
import unicodedata
import zipfile
from pathlib import PurePosixPath

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from segfast import Predictor
from segfast.classes import CITYSCAPES, Classes
from segfast.inference import encoding, pictures
from segfast.inference.names import distinct
from segfast.inference.submissions import SERVERS
from segfast.models.weights import storage
from tests.support.builders import own_folder, scene, segfast, tiny_model, write


def files(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_masks_have_the_inputs_size_and_are_the_ones_that_are_scored(tmp_path, capsys, model):
    sizes = {"a": (1080, 1920), "b": (481, 637), "c": (20, 20), "d": (1, 3)}
    for name, size in sizes.items():
        write(tmp_path / "data" / "images" / f"{name}.png", cv2.resize(scene(0)[0], size[::-1]))
    segfast("predict", model, tmp_path / "data" / "images", out=tmp_path / "out")
    for name, size in sizes.items():
        assert cv2.imread(tmp_path / "out" / "labels" / f"{name}.png", cv2.IMREAD_UNCHANGED).shape == size
        assert Image.open(tmp_path / "out" / "overlays" / f"{name}.jpg").size == size[::-1]
    (tmp_path / "out" / "labels").rename(tmp_path / "data" / "labels")
    segfast("evaluate", model, tmp_path / "data", json=True)
    assert json.loads(capsys.readouterr().out)["miou"] == 100


def test_an_overlay_is_half_image_and_half_colour_and_the_legend_has_every_colour(tmp_path, street_model):
    image, mask = np.full((32, 32, 3), (200, 100, 0), np.uint8), np.full((32, 32), 13)
    assert pictures.overlay(image, mask, CITYSCAPES).getpixel((0, 0)) == (100, 50, 71)
    path = write(tmp_path / "a.png", scene(0, (128, 128))[0])
    segfast("predict", street_model, path, out=tmp_path / "out")
    expected = Predictor.load(street_model).overlay(path, np.array(Image.open(tmp_path / "out/labels/a.png")))
    assert np.median(cv2.absdiff(np.array(Image.open(tmp_path / "out/overlays/a.jpg")), np.array(expected))) <= 3
    assert {colour for _, colour in Image.open(tmp_path / "out/legend.png").getcolors(9999)} >= {*CITYSCAPES.colours}


def test_a_legend_holds_255_classes():
    classes = Classes.numbered(255)
    shown = {colour for _, colour in pictures.legend(classes).getcolors(9999)}
    assert shown >= set(map(tuple, pictures.palette(classes).tolist()))


def test_a_strip_too_long_for_jpeg_still_gets_an_overlay():
    assert cv2.imdecode(np.frombuffer(encoding.jpeg(np.zeros((2, 70_000, 3), np.uint8)), np.uint8), 1).shape[1] > 65_000


def test_each_of_several_inputs_gets_an_output_of_its_own(tmp_path, model):
    outputs = {
        "day/a.png": "day/a",
        "day/sub/a.png": "day/sub/a",
        "dusk/a.png": "dusk/a",
        "b.jpg": "b.jpg",
        "b.png": "b.png",
        "B.bmp": "B.bmp",
        "c.v2.png": "c.v2",
    }
    for index, name in enumerate(outputs):
        write(tmp_path / "in" / name, scene(index, (20 + index, 24))[0])
    (tmp_path / "in" / "link.png").symlink_to(write(tmp_path / "blob.png", scene(0)[0]))
    outputs["link.png"] = "link"
    given = ("day", "dusk", "b.jpg", "b.png", "B.bmp", "c.v2.png", "link.png", "day/a.png", "day")
    segfast("predict", model, *(tmp_path / "in" / name for name in given), out=tmp_path / "out", no_overlays=True)
    assert set(files(tmp_path / "out")) == {f"labels/{name}.png" for name in outputs.values()}
    predictor = Predictor.load(model)
    for image, name in outputs.items():
        np.testing.assert_array_equal(
            Image.open(tmp_path / f"out/labels/{name}.png"), predictor(tmp_path / "in" / image)
        )


def test_a_folder_may_hold_namesakes_and_what_is_passed_over_is_named(tmp_path, capsys, model):
    sizes = {"a.jpg": (20, 30), "a.png": (21, 30), "sub/a.png": (22, 30)}
    for name, size in sizes.items():
        write(tmp_path / "in" / name, scene(0, size)[0])
    (tmp_path / "in" / "b.heic").touch()
    segfast("predict", model, tmp_path / "in", out=tmp_path / "out")
    labels = tmp_path / "out" / "labels"
    assert {name: Image.open(labels / name).height for name in files(labels)} == {
        "a.jpg.png": 20,
        "a.png.png": 21,
        "sub/a.png": 22,
    }
    assert "b.heic" in capsys.readouterr().err


PARTS = st.sampled_from(["a", "A", "a.png", "a.JPG", "a.png~2", "a.png.png", "\u00e9", "e\u0301"])


@settings(max_examples=300)
@given(st.lists(st.tuples(st.lists(PARTS, min_size=1, max_size=2).map("/".join), st.sampled_from([".png", ".jpg"]))))
def test_no_two_names_are_one_file_on_any_file_system(inputs):
    names = distinct(inputs)
    assert all(name.startswith(stem) for name, (stem, _) in zip(names, inputs, strict=True))
    for suffix in (".png", ".jpg"):
        paths = {PurePosixPath(unicodedata.normalize("NFC", name + suffix).lower()) for name in names}
        assert len(paths) == len(inputs) and not paths & {path.parent for path in paths}


def test_predict_replaces_its_own_files(tmp_path, model):
    data, out = own_folder(tmp_path / "data"), tmp_path / "out"
    segfast("predict", model, data, out=out)
    first = files(out)
    (out / "labels" / "0.png").unlink()
    write(out / "overlays" / "1.jpg", scene(0)[0])  # unmarked, beside its mask
    segfast("predict", model, data, out=out)
    assert files(out) == first


@pytest.mark.parametrize("name", ["labels/0.png", "overlays/0.jpg", "legend.png"])
@pytest.mark.parametrize("is_image", [True, False])
def test_predict_replaces_no_one_elses_files(tmp_path, model, name, is_image):
    path = write(tmp_path / "out" / name, scene(0)[0])
    if not is_image:
        path.write_text("notes")
    before = files(tmp_path / "out")
    with pytest.raises(SystemExit, match="not an earlier prediction"):
        segfast("predict", model, own_folder(tmp_path / "data"), out=tmp_path / "out")
    assert files(tmp_path / "out") == before


def test_no_input_is_overwritten_or_added_to(tmp_path, model):
    data, out = own_folder(tmp_path / "data"), tmp_path / "out"
    segfast("predict", model, data, out=out)
    write(tmp_path / "nested" / "sub" / "a.png", scene(0)[0])
    (tmp_path / "0.jpg").symlink_to(out / "overlays" / "0.jpg")
    before = files(tmp_path)
    for images, into in (
        (data, data),
        (data, data / "images" / "out"),
        (tmp_path / "nested", tmp_path / "nested" / "out"),
        (out / "overlays", out),
        (out / "overlays" / "0.jpg", out),
        (out / "labels" / "0.png", out),
        (out / "legend.png", out),
        (tmp_path / "0.jpg", out),
    ):
        with pytest.raises(SystemExit, match="part of the input"):
            segfast("predict", model, images, out=into)
    assert files(tmp_path) == before


def test_a_damaged_image_is_named_and_leaves_no_submission(tmp_path, street_model):
    path = write(tmp_path / "in" / "bonn_000000_000019.png", scene(0)[0])
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(SystemExit, match=r"bonn_000000_000019\.png"):
        segfast("predict", street_model, path, out=tmp_path / "out", submission="cityscapes", no_overlays=True)
    assert not files(tmp_path / "out")


@pytest.mark.parametrize("classes", [1, 256])
def test_a_model_whose_outputs_are_no_mask_is_refused(tmp_path, classes):
    storage.save(tiny_model(classes=classes), tmp_path / "model.safetensors")
    with pytest.raises(SystemExit, match=f"{classes} outputs"):
        segfast("predict", tmp_path, own_folder(tmp_path / "data"), out=tmp_path / "out")


def test_cityscapes_takes_label_ids():
    labels = pytest.importorskip("cityscapesscripts.helpers.labels")
    converted = SERVERS["cityscapes"].convert(np.arange(19, dtype=np.uint8)[None])
    assert converted.tolist() == [[labels.name2label[name].id for name in CITYSCAPES.names]]


def test_acdc_takes_class_ids_of_the_test_split_named_as_its_images(tmp_path, street_model):
    names = {
        "fog/test": "GOPR0475_frame_000247",
        "night/test": "GP010397_frame_000001",
        "fog/val": "GOPR0476_frame_000001",
    }
    for folder, name in names.items():
        write(tmp_path / "acdc/rgb_anon" / folder / name[:8] / f"{name}_rgb_anon.png", scene(0)[0])
    for _ in range(2):
        segfast("predict", street_model, tmp_path / "acdc", out=tmp_path / "out", submission="acdc")
    with zipfile.ZipFile(tmp_path / "out" / "acdc.zip") as archive:
        assert archive.namelist() == [f"labelTrainIds/{name}_rgb_anon.png" for name in list(names.values())[:2]]
        for member in archive.namelist():
            np.testing.assert_array_equal(Image.open(archive.open(member)), Predictor.load(street_model)(scene(0)[0]))


def test_a_submission_that_the_server_would_reject_is_refused(tmp_path, model, street_model):
    frame, again, photo = (
        write(tmp_path / name, scene(0)[0]) for name in ("bonn_000000_000019.png", "bonn_000000_000019_b.png", "a.png")
    )
    for words, message in (
        ((model, frame), "3 classes against 19"),
        ((street_model, photo), "would not know"),
        ((street_model, frame, again), "are one frame"),
    ):
        with pytest.raises(SystemExit, match=message):
            segfast("predict", *words, out=tmp_path / "out", submission="cityscapes")
    assert not (tmp_path / "out").exists()
    zipfile.ZipFile(tmp_path / "cityscapes.zip", "w").close()
    with pytest.raises(SystemExit, match="not an earlier prediction"):
        segfast("predict", street_model, frame, out=tmp_path, submission="cityscapes")


@pytest.mark.parametrize("given_input", ["images", "images/train", "images/train/0.png"])
def test_masks_never_become_the_labels_of_their_own_images(tmp_path, model, given_input):
    write(tmp_path / "u/images/train/0.png", scene(0)[0])
    with pytest.raises(SystemExit, match="pass for the true labels"):
        segfast("predict", model, tmp_path / "u" / given_input, out=tmp_path / "u")
    assert not (tmp_path / "u/labels").exists()

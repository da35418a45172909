import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from segfast import Options, open_data
from segfast.classes import CITYSCAPES, Classes
from segfast.data.layouts import benchmarks, open_dataset
from segfast.data.parts import parts_of
from segfast.data.request import Request
from segfast.data.sampling import Crops
from segfast.data.survey import survey
from segfast.errors import SegfastError
from tests.support.benchmark_files import acdc, gta5, gta5_label
from tests.support.builders import batch_of, cityscapes, scene, selma, synthia, write

TRAIN, VAL = (Request(split, labels=True, depth=True) for split in ("train", "val"))
LABELLED = Request("train", labels=True)
ROAD, SKY, CAR = (CITYSCAPES.names.index(name) for name in ("road", "sky", "car"))


def assert_reads(dataset, index, seed, classes, metres):
    """`classes` and `metres` are what the scene's three regions should read as."""
    pixels = dataset.read(index)
    regions = scene(seed, pixels.label.shape)[1]
    np.testing.assert_array_equal(pixels.label, np.array(classes)[regions])
    np.testing.assert_allclose(pixels.depth, np.array(metres)[regions], rtol=1e-4)


def test_cityscapes_with_and_without_camera_files(tmp_path):
    train, val = open_dataset(cityscapes(tmp_path), TRAIN), open_dataset(tmp_path, VAL)
    assert (train.layout, len(train), len(val), val.frames[0].name) == (
        "Cityscapes",
        3,
        2,
        "lindau_000000_000019_leftImg8bit",
    )
    assert_reads(train, 1, 1, (ROAD, SKY, CAR), (47.358, np.inf, np.nan))

    camera = tmp_path / "camera/train/aachen/aachen_000001_000019_camera.json"
    camera.parent.mkdir(parents=True)
    camera.write_text(json.dumps({"extrinsic": {"baseline": 0.222126}, "intrinsic": {"fx": 2268.36}}))
    for kind in ("leftImg8bit", "gtFine", "disparity", "camera"):
        (tmp_path / f"{kind}_trainvaltest").mkdir()
        (tmp_path / kind).rename(tmp_path / f"{kind}_trainvaltest" / kind)
    assert_reads(open_dataset(tmp_path, TRAIN), 1, 1, (ROAD, SKY, CAR), (50.386, np.inf, np.nan))


@pytest.mark.parametrize(("folder", "depth_folder"), [(".", "Depth"), ("RAND_CITYSCAPES", "Depth/Depth")])
def test_synthia(tmp_path, folder, depth_folder):
    synthia(tmp_path / folder, depth_folder)
    dataset = open_dataset(tmp_path, TRAIN)
    assert (dataset.layout, len(dataset)) == ("SYNTHIA", 3)
    assert_reads(dataset, 2, 2, (ROAD, SKY, 255), (4, 30, 2))


@pytest.mark.parametrize("folder", [".", "CV"])
def test_selma(tmp_path, folder):
    selma(tmp_path / folder)
    dataset = open_dataset(tmp_path, TRAIN)
    assert (dataset.layout, len(dataset)) == ("SELMA", 4)
    metres = (1000 * (1 + 2 * 256 + 3 * 65536) / (2**24 - 1), 1000, 1000 * 65536 / (2**24 - 1))
    assert_reads(dataset, 0, 1, (ROAD, SKY, CAR), metres)
    assert_reads(dataset, 1, 0, (ROAD, SKY, CAR), metres)


def test_a_waypoint_stays_on_one_side_of_the_split(tmp_path):
    selma(tmp_path, waypoints=[str(10**19 + index) for index in range(12)])
    data = open_data(Options(source=tmp_path, val=tmp_path))
    train, val = data.sources[0].dataset, data.val.dataset
    assert (len(train), len(val)) == (20, 4)
    assert not {frame.place for frame in train.frames} & {frame.place for frame in val.frames}


@pytest.mark.parametrize("table", [benchmarks.CITYSCAPES_IDS, benchmarks.SYNTHIA_IDS, benchmarks.SELMA_IDS])
def test_each_table_reaches_every_class_and_ignores_void(table):
    assert set(table.tolist()) == {*range(19), 255}
    assert table[0] == table[255] == 255


def test_only_what_is_asked_for_must_be_there(tmp_path):
    cityscapes(tmp_path)
    shutil.rmtree(tmp_path / "gtFine")
    assert open_dataset(tmp_path, Request("train", depth=True)).read(0).label is None
    shutil.rmtree(tmp_path / "disparity")
    with pytest.raises(SegfastError, match=r"aachen_000000_000019_disparity\.png.*Unpack"):
        open_dataset(tmp_path, Request("train", depth=True))


def labels_of(dataset):
    return np.stack([dataset.read(index).label for index in range(len(dataset))])


def test_gta5_is_told_from_a_users_own_folder(tmp_path):
    dataset = open_dataset(gta5(tmp_path), LABELLED)
    assert (dataset.layout, dataset.split, len(dataset)) == ("GTA5", "", 3)
    expected = np.array([ROAD, SKY, CAR])[scene(1)[1]]
    expected[-1, -1] = 255
    np.testing.assert_array_equal(dataset.read(1).label, expected)

    for path in (tmp_path / "labels").iterdir():
        write(path, scene(0)[1])
    assert open_dataset(tmp_path, LABELLED).layout == "folder"


def test_gta5_without_its_labels_is_told_by_its_size(tmp_path):
    write(tmp_path / "images/00001.png", np.zeros((1052, 1914, 3), np.uint8))
    assert open_dataset(tmp_path, Request("train")).layout == "GTA5"


def test_acdc_as_it_unpacks_flattened_and_both(tmp_path):
    def read():
        datasets = [
            open_dataset(tmp_path, Request(split, labels=split != "test")) for split in ("train", "val", "test")
        ]
        assert [(found.layout, found.split, len(found)) for found in datasets] == [
            ("ACDC", "train", 4),
            ("ACDC", "val", 2),
            ("ACDC", "test", 2),
        ]
        assert [frame.name for frame in datasets[1].frames] == [
            f"{drive}_frame_000002_rgb_anon" for drive in ("GOPR0475", "GP010351")
        ]
        np.testing.assert_array_equal(datasets[0].read(1).label, np.array([ROAD, SKY, CAR])[scene(1, (36, 64))[1]])

    acdc(tmp_path)
    read()
    for folder in [*tmp_path.glob("*/*/train"), *tmp_path.glob("*/*/val")]:
        shutil.copytree(folder, folder.parent.parent / folder.name, dirs_exist_ok=True)
    read()
    for folder in [*tmp_path.glob("*/*/train"), *tmp_path.glob("*/*/val")]:
        shutil.rmtree(folder)
    read()
    for path in tmp_path.rglob("*_labelTrainIds.png"):
        path.unlink()
    for kind, archive in (("rgb_anon", "rgb_anon_trainvaltest"), ("gt", "gt_trainval")):
        (tmp_path / archive).mkdir()
        (tmp_path / kind).rename(tmp_path / archive / kind)
    read()


@pytest.mark.parametrize("build", [cityscapes, gta5, synthia])
def test_daformers_converted_labels_beside_the_originals_and_alone(tmp_path, build):
    dataset = open_dataset(build(tmp_path), LABELLED)
    expected = labels_of(dataset)
    for frame, label in zip(dataset.frames, expected, strict=True):
        write(frame.label.with_name(f"{frame.label.stem.removesuffix('_labelIds')}_labelTrainIds.png"), label)
    np.testing.assert_array_equal(labels_of(open_dataset(tmp_path, LABELLED)), expected)
    for frame in dataset.frames:
        frame.label.unlink()
    np.testing.assert_array_equal(labels_of(open_dataset(tmp_path, LABELLED)), expected)


def test_what_a_benchmark_lacks_is_named(tmp_path):
    with pytest.raises(SegfastError, match="ACDC withholds its test labels"):
        open_dataset(acdc(tmp_path), Request("test", labels=True))
    with pytest.raises(SegfastError, match="ACDC, which has no depth"):
        open_dataset(tmp_path, TRAIN)


def test_gta5s_mismatched_pairs_are_resized_and_reported(tmp_path, capsys):
    gta5(tmp_path)
    gta5_label(tmp_path / "labels/00002.png", np.array([7, 23, 26], np.uint8)[scene(1)[1]].repeat(2, 1))
    dataset = open_dataset(tmp_path, LABELLED)
    survey(dataset)
    assert "1 GTA5 labels differ in size from their images, and are resized to them: 00002." in capsys.readouterr().err
    np.testing.assert_array_equal(dataset.read(1).label, np.array([ROAD, SKY, CAR])[scene(1)[1]])
    batch = batch_of(Crops(replace(dataset, frames=dataset.frames[1:2]), "source", 32), 0, 0, 8)
    np.testing.assert_array_equal(batch["source_label"] == CAR, batch["source_image"][:, 0] > 200)


@pytest.mark.parametrize(
    ("build", "stored", "trained"),
    [
        (gta5, (1052, 1914), (720, 1280)),
        (gta5, (1052, 1957), (720, 1280)),
        (gta5, (48, 64), (48, 64)),
        (cityscapes, (1024, 2048), (512, 1024)),
        (acdc, (1080, 1920), (540, 960)),
        (synthia, (760, 1280), (760, 1280)),
        (selma, (640, 1280), (640, 1280)),
    ],
)
def test_the_papers_sizes_whatever_is_asked_for_own_data(tmp_path, build, stored, trained):
    build(tmp_path)
    dataset = open_dataset(tmp_path, replace(LABELLED, short_side=20, classes=Classes.numbered(2)))
    assert [part.shape(stored) for part in parts_of(dataset)] == [(*trained, 3), trained]
    assert dataset.classes.things == (6, 7, 11, 12, 13, 14, 15, 16, 17, 18)


def test_a_colourised_label_is_no_benchmark_label(tmp_path):
    dataset = open_dataset(selma(tmp_path), LABELLED)
    write(dataset.frames[0].label, np.array(CITYSCAPES.colours, np.uint8)[scene(0)[1]])
    with pytest.raises(SegfastError, match="colour picture of a label"):
        survey(dataset)


def test_synthias_labels_cut_to_eight_bits_are_refused(tmp_path):
    for path in (synthia(tmp_path) / "GT/LABELS").iterdir():
        write(path, np.array(Image.open(path)))
    with pytest.raises(SegfastError, match=r"Every pixel .* is ignored"):
        survey(open_dataset(tmp_path, LABELLED))

import os
import re

import numpy as np
import pytest
from PIL import Image

from tests.support.benchmark_files import acdc, gta5
from tests.support.builders import cityscapes, own_folder, scene, segfast, selma, synthia, train, write


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def spoiled(root):
    """A folder with faults of six kinds, and what the report must say of each."""
    own_folder(root, frames=8)
    (root / "labels/0.png").unlink()
    write(root / "labels/1.png", scene(1, (20, 30))[1])
    write(root / "labels/2.png", np.full((48, 64), 9, np.uint8))
    (root / "images/2.png").write_bytes((root / "images/2.png").read_bytes()[:900])
    write(root / "labels/3.png", scene(3)[1].T)
    (root / "labels/4.png").rename(root / "labels/4.jpg")
    return [
        r"images/0\.png has no label file.*add .*labels/0\.png",
        r"labels/1\.png is 30×20, but its image is 64×48\. Give both one size",
        r"labels/2\.png holds the value 9.*Add it to the class list",
        r"images/2\.png cannot be read.*Replace or remove it",
        r"labels/3\.png is 48×64.*camera's rotation",
        r"labels/4\.jpg is in no format that keeps exact values",
    ]


def test_a_sound_folder_gets_shares_and_a_sheet(tmp_path, capsys):
    root = own_folder(tmp_path / "[red]mine")
    (root / "classes.txt").write_text("ground\nsky\n[b]box thing\ntram")
    segfast("check", root)
    printed, labels = capsys.readouterr().out, np.stack([scene(index)[1] for index in range(4)])
    assert f"{root}: your own folder, 4 images, labels, depth." in printed
    assert re.search(rf"\[b\]box \(thing\) +│ +{100 * (labels == 2).mean():.3g}% │ +4 │\n.*tram +│ +absent", printed)
    assert all(text in printed for text in ("64×48 (4)", "median 4 m", "No faults."))
    sheet = np.asarray(Image.open(tmp_path / "[red]mine-check.png"))
    assert sheet.shape[1] == 4 * 258 and (sheet == scene(0)[0][-1, -1]).all(-1).any()


def test_check_lists_every_fault_and_fails(tmp_path, capsys):
    expected = spoiled(tmp_path / "data")
    for _ in ("cold", "warm"):
        with pytest.raises(SystemExit, match="has 6 faults"):
            segfast("check", tmp_path / "data")
        printed = capsys.readouterr().out
        assert [pattern for pattern in expected if not re.search(pattern, printed)] == []
    assert (tmp_path / "data-check.png").exists()


def test_training_names_the_faults_of_all_its_data_at_once(tmp_path):
    expected = spoiled(tmp_path / "source")
    target, val = own_folder(tmp_path / "target", frames=12), own_folder(tmp_path / "val")
    for index in range(11):
        Image.new("1", (8193, 8192) if index == 0 else (1, 1)).save(target / f"images/{index}.png")
        write(target / f"images/{index}.tif", scene(0)[0])
    (val / "labels/1.png").write_text("<html>")
    with pytest.raises(SystemExit, match="has 19 faults") as raised:
        train(source=tmp_path / "source", target=target, val=val, out=tmp_path / "run")
    expected += ["share a stem", "and 3 more like that", "limit of 8192×8192", r"val/labels/1\.png cannot be read"]
    assert [pattern for pattern in expected if not re.search(pattern, str(raised.value))] == []
    assert not (tmp_path / "run").exists()


def test_what_is_passed_over_is_named_and_is_no_fault(tmp_path, capsys):
    root = own_folder(tmp_path / "data", depth=False)
    (root / "images/3.png").rename(root / "images/3.HEIC")
    (root / "images/2.dng").touch()
    odd = os.fsdecode(b"caf\xe9")
    write(root / f"labels/{odd}.png", scene(0)[1])
    segfast("check", root)
    printed = capsys.readouterr().out
    assert re.search(r"format is not read: \S*3\.HEIC\. ", printed)
    assert re.search(r"no image has the same name: \S*labels/3\.png, \S*labels/caf", printed)


def test_labels_under_other_names_are_a_fault(tmp_path):
    for path in list((own_folder(tmp_path / "data") / "labels").iterdir()):
        path.rename(path.with_stem(f"frame{path.stem}"))
    with pytest.raises(SystemExit, match="has 4 faults"):
        segfast("check", tmp_path / "data")


@pytest.mark.parametrize(
    ("build", "lines"),
    [
        (cityscapes, ["Cityscapes train, 3 images, labels, depth", "Cityscapes val, 2 images, labels, depth"]),
        (acdc, ["ACDC train, 4 images, labels, no depth", "ACDC val, 2 images", "ACDC test, 2 images, no labels"]),
        (gta5, ["GTA5, 3 images, labels, no depth"]),
        (synthia, ["SYNTHIA, 3 images, labels, depth"]),
        (selma, ["SELMA, 4 images, labels, depth"]),
        (lambda root: own_folder(root) / "images", ["your own folder, 4 images, no labels, no depth"]),
    ],
)
def test_each_layout_with_what_it_has(tmp_path, capsys, build, lines):
    segfast("check", build(tmp_path / "data"))
    printed = capsys.readouterr().out
    assert all(line in printed for line in [*lines, "No faults."])


def test_the_sheet_replaces_only_a_sheet_and_stays_out_of_the_data(tmp_path, monkeypatch):
    root, sheet = own_folder(tmp_path / "data") / "images", tmp_path / "sheets/a.png"
    for _ in range(2):
        segfast("check", root, out=sheet)
    write(sheet, scene(0)[0])
    for out, message in ((sheet, "not an earlier contact sheet"), (root / "a.png", "inside the dataset")):
        with pytest.raises(SystemExit, match=message):
            segfast("check", root, out=out)
    monkeypatch.chdir(root)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    segfast("check", ".")
    assert len(list(root.iterdir())) == 4 and list(tmp_path.glob("segfast-*/images-check.png"))

import errno
import json
import os
import pickle
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import ImageFile

from segfast import console
from segfast.classes import Classes
from segfast.data.cache import contents, space
from segfast.data.cache.store import Store, cache_folder
from segfast.data.config import SamplingConfig
from segfast.data.layouts import open_dataset
from segfast.data.rare_classes import RareClasses
from segfast.data.request import Request
from segfast.data.sampling import Batches, Crops
from segfast.data.survey import survey
from tests.support.builders import NAMES, batch_of, cityscapes, own_folder, scene, segfast, small, trainer_for, write

FRAME_BYTES = 48 * 64 * 3


@pytest.fixture(autouse=True)
def disk(monkeypatch):
    """A roomy disk, whatever this machine's is."""
    usage = SimpleNamespace(free=1000 * space.GB)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    return usage


@pytest.fixture
def decoded(monkeypatch):
    """The image files whose pixels Pillow decodes."""
    paths, load = [], ImageFile.ImageFile.load

    def noting(image):
        paths.extend([Path(image.fp.name)] if image.tile else [])
        return load(image)

    monkeypatch.setattr(ImageFile.ImageFile, "load", noting)
    return paths


def started(root, cache, **request):
    dataset = open_dataset(root, Request("train", **{"labels": True, "depth": True, "cache": cache} | request))
    survey(dataset, keep_pixels=True)
    return dataset


def images_only(root, cache):
    return started(root, cache, labels=False, depth=False)


def assert_as_without_cache(dataset, side=32, scales=(0.5, 2), seed=0):
    with_cache, without = (
        batch_of(Crops(each, "source", side, scales), seed, 0, len(dataset))
        for each in (dataset, replace(dataset, cache=None))
    )
    torch.testing.assert_close(with_cache, without, rtol=0, atol=0, equal_nan=True)


def whole_entries(cache):
    return [path for path in cache.rglob("*.entry") if path.stat().st_size > FRAME_BYTES]


def age(cache, seconds):
    for store in cache.rglob("*.shelf"):
        os.utime(store, (store.stat().st_mtime - seconds,) * 2)


@given(
    seed=st.integers(0, 99),
    side=st.integers(8, 70),
    scales=st.sampled_from([(1, 1), (0.5, 2)]),
    short_side=st.sampled_from([None, 17, 40]),
)
def test_batches_are_the_same_bits_with_the_cache_on_or_off(tmp_path, seed, side, scales, short_side):
    if not (root := tmp_path / "data").exists():
        own_folder(root)
        write(root / "depth/1.png", scene(1)[2][::2, ::2] * (scene(1)[1][::2, ::2] != 1))
    assert_as_without_cache(started(root, tmp_path / "cache", short_side=short_side), side, scales, seed)


@pytest.mark.parametrize("recipe", ["memcdt", "misfit-pretrain"])
def test_a_second_start_decodes_nothing(tmp_path, decoded, recipe):
    data = {role: own_folder(tmp_path / role, brightness=1 / len(role)) for role in ("source", "target", "val")}
    model = {"encoder": "mit_tiny", "head": "segformer", "head_width": 16, "init": "random"}

    def first_batch(cache=tmp_path / "cache"):
        trainer = trainer_for(recipe=recipe, **data, **model, crop=32, cache=cache)
        return pickle.loads(pickle.dumps(Batches(trainer.data.crops(trainer.sampling), {}, 4, 0)))[0]  # as for a worker

    expected = first_batch("off")
    assert not (tmp_path / "cache").exists()
    decoded.clear()
    first_batch()
    assert len(decoded) == len(set(decoded)) > 0
    decoded.clear()
    torch.testing.assert_close(first_batch(), expected, rtol=0, atol=0)
    assert not decoded


def test_class_statistics_and_depth_come_back_exactly(tmp_path):
    dataset = started(cityscapes(tmp_path / "data"), tmp_path / "cache")
    cached, fresh = survey(dataset), survey(replace(dataset, cache=None))
    for name in ("sizes", "label_counts", "metres"):
        np.testing.assert_array_equal(getattr(cached, name), getattr(fresh, name), strict=True)
    assert RareClasses(cached, SamplingConfig(rare_class_share=1)).classes.tolist() == [0, 10, 13]


def test_a_changed_file_is_noticed_though_its_size_and_date_are_kept(tmp_path, decoded):
    root, cache = tmp_path / "data", tmp_path / "cache"
    paths = [write(root / f"{index}.bmp", scene(index)[0]) for index in range(3)]
    dataset, before = images_only(root, cache), paths[1].stat()
    time.sleep(0.02)  # past a tick of the file system's clock
    write(paths[1], scene(9)[0])
    os.utime(paths[1], ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_as_without_cache(dataset)  # even in the middle of a run

    paths[2].rename(root / "renamed.bmp")
    dataset = open_dataset(root, Request("train", cache=cache))
    decoded.clear()
    survey(dataset, keep_pixels=True)
    assert {path.name for path in decoded} == {"1.bmp", "renamed.bmp"}
    assert len(whole_entries(cache)) == 3
    assert_as_without_cache(dataset)


def test_whatever_else_decides_the_values_is_noticed(tmp_path):
    root, cache = own_folder(tmp_path / "own"), tmp_path / "cache"
    colours = ((1, 2, 3), (4, 5, 6), (7, 8, 9))
    for index in range(4):
        write(root / f"labels/{index}.png", np.array(colours, np.uint8)[scene(index)[1]])
    for order, unit in ((colours, "mm"), (colours[::-1], "cm")):
        (root / "depth/unit.txt").write_text(unit)
        assert_as_without_cache(started(root, cache, classes=Classes(NAMES, order)))

    started(streets := cityscapes(tmp_path / "streets"), cache)
    camera = streets / "camera/train/aachen/aachen_000001_000019_camera.json"
    camera.parent.mkdir(parents=True)
    camera.write_text(json.dumps({"extrinsic": {"baseline": 0.3}, "intrinsic": {"fx": 2000}}))
    assert_as_without_cache(started(streets, cache))


@pytest.mark.parametrize(
    "spoil",
    [
        *(lambda data: b"", lambda data: data[:-1], lambda data: data[::-1], lambda _: b"[]\n"),
        lambda data: data[:-1000] + b"\1\0" * 500,
        lambda data: data.replace(b"[48, 64]", b"[64, 48]"),
    ],
)
def test_a_damaged_entry_is_made_again(tmp_path, spoil):
    dataset = started(own_folder(tmp_path / "data"), cache := tmp_path / "cache")
    whole = {path: path.read_bytes() for path in cache.rglob("*.entry")}
    for path, data in whole.items():
        path.write_bytes(spoil(data))
    assert_as_without_cache(dataset)
    started(dataset.root, cache)
    assert {path: path.read_bytes() for path in cache.rglob("*.entry")} == whole


BUILDER = """
import os, shutil, sys, time, types
from pathlib import Path
from segfast.data.config import SamplingConfig
from segfast.data.layouts import open_dataset
from segfast.data.request import Request
from segfast.data.survey import survey

def written(descriptor, count=[]):
    count.append(descriptor)
    os.write(1, b"+")
    time.sleep(0.02)
    if len(count) > int(sys.argv[3]):
        os.kill(os.getpid(), 9)

os.fsync, shutil.disk_usage = written, lambda _: types.SimpleNamespace(free=10**12)
survey(open_dataset(Path(sys.argv[1]), Request("train", cache=Path(sys.argv[2]))), keep_pixels=True)
"""


def builder(root, cache, killed_after):
    return subprocess.Popen([sys.executable, "-c", BUILDER, root, cache, str(killed_after)], stdout=subprocess.PIPE)


@pytest.mark.long
def test_a_kill_loses_only_the_files_in_hand(tmp_path, decoded):
    root, cache = own_folder(tmp_path / "data", frames=60, labels=False, depth=False), tmp_path / "cache"
    with builder(root, cache, killed_after=40) as process:
        assert process.wait() != 0
    kept = len(whole_entries(cache))
    assert 0 < kept < 60 and list(cache.rglob("*.partial"))
    dataset = images_only(root, cache)
    assert len(decoded) == 60 - kept and not list(cache.rglob("*.partial"))
    assert_as_without_cache(dataset)


@pytest.mark.long
def test_processes_that_start_together_share_the_work(tmp_path):
    root, cache = own_folder(tmp_path / "data", frames=40, labels=False, depth=False), tmp_path / "cache"
    processes = [builder(root, cache, killed_after=99) for _ in range(3)]
    assert sum(len(process.communicate()[0]) for process in processes) == 40
    assert [process.returncode for process in processes] == [0, 0, 0]
    assert_as_without_cache(images_only(root, cache))


def test_a_nearly_full_disk_gets_no_pixels_until_it_has_room(tmp_path, capsys, disk, decoded):
    root, cache = own_folder(tmp_path / "data"), tmp_path / "cache"
    disk.free = space.RESERVE
    dataset = images_only(root, cache)
    assert "no room for 4 of 4 image files" in capsys.readouterr().err
    assert not whole_entries(cache)
    images_only(root, cache)
    assert len(decoded) == 4
    assert_as_without_cache(dataset)

    disk.free *= 2
    images_only(root, cache)
    assert len(whole_entries(cache)) == 4


def test_at_the_limit_idle_data_gives_way_and_data_in_use_does_not(tmp_path, monkeypatch, decoded):
    monkeypatch.setattr(space, "LIMIT", int(8.9 * FRAME_BYTES))
    cache, (old, recent, new) = tmp_path / "cache", (own_folder(tmp_path / name) for name in ("old", "recent", "new"))
    images_only(old, cache)
    age(cache, 100)
    images_only(recent, cache)
    before = whole_entries(cache)
    images_only(new, cache)
    assert len(before) == 8 and whole_entries(cache) == before

    age(cache, 2 * space.IDLE_SECONDS)
    datasets = [images_only(root, cache) for root in (new, recent)]
    assert len(whole_entries(cache)) == 8
    decoded.clear()
    for dataset in datasets:
        batch_of(Crops(dataset, "target", 32), 0, 0, 4)
    assert not decoded


def test_only_the_caches_own_unused_data_expires(tmp_path):
    images_only(own_folder(tmp_path / "old"), tmp_path)
    age(tmp_path, contents.EXPIRY_SECONDS + 1)
    mine = write(tmp_path / "decoded/mine/a.png", scene(0)[0])
    os.utime(mine.parent, (0, 0))
    images_only(own_folder(tmp_path / "new"), tmp_path)
    assert len(whole_entries(tmp_path)) == 4 and mine.exists()


def test_a_start_that_caches_nothing_still_removes_old_data_and_deleted_images(tmp_path):
    cache, (old, root) = tmp_path / "cache", (own_folder(tmp_path / name) for name in ("old", "kept"))
    images_only(old, cache)
    age(cache, contents.EXPIRY_SECONDS - 100)
    images_only(root, cache)
    age(cache, 200)
    (root / "images/0.png").unlink()
    images_only(root, cache)
    assert len(whole_entries(cache)) == 3
    assert [holding.dataset for holding in contents.holdings(cache)] == [str(root)]


def test_a_run_names_the_cache_and_a_command_lists_and_clears_it(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(console.results, "width", 300)
    cache, mine = tmp_path / "cache", write(tmp_path / "cache/decoded/mine.png", scene(0)[0])
    trainer_for(**small(recipe="supervised", source=own_folder(tmp_path / "private"), cache=cache))
    size = f"{sum(path.stat().st_size for path in cache.glob('*/*.shelf/*')) / 1000:.1f} kB"
    assert f"{cache} holds {size}" in capsys.readouterr().err
    segfast("cache", cache=cache)
    assert any(str(tmp_path / "private") in line and size in line for line in capsys.readouterr().out.splitlines())
    segfast("cache", cache=cache, clear=True)
    assert size in capsys.readouterr().out
    assert not list(cache.rglob("*.shelf")) and mine.exists()


def test_a_quota_that_is_hit_is_given_back(tmp_path, monkeypatch, capsys):
    cache, put = tmp_path / "cache", Store.put

    def within_quota(*arguments):
        if len(whole_entries(cache)) >= 2:
            raise OSError(errno.EDQUOT, "Disk quota exceeded")
        put(*arguments)

    monkeypatch.setattr(Store, "put", within_quota)
    dataset = images_only(own_folder(tmp_path / "data", frames=40), cache)
    assert "quota exceeded" in capsys.readouterr().err and not whole_entries(cache)
    assert_as_without_cache(dataset)


def test_a_cache_that_cannot_be_made_only_slows_the_run(tmp_path, capsys):
    (tmp_path / "file").touch()
    assert_as_without_cache(started(own_folder(tmp_path / "data"), tmp_path / "file"))
    assert capsys.readouterr().err.count("cannot be written") == 1


def test_the_cache_is_placed_and_private(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", "")
    assert cache_folder(None) == tmp_path / ".cache/segfast"
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    assert [cache_folder(setting) for setting in (None, "off", "~/a")] == [
        tmp_path / "xdg/segfast",
        None,
        tmp_path / "a",
    ]
    images_only(own_folder(tmp_path / "data"), tmp_path / "a")
    assert (tmp_path / "a/decoded").stat().st_mode & 0o077 == 0

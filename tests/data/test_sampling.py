from collections import Counter
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import interpolate

from segfast.data import sampling
from segfast.data.config import SamplingConfig
from segfast.data.dataset import Pixels
from segfast.data.geometry import Crop, resize, working_size
from segfast.data.labels import count_values
from segfast.data.layouts import open_dataset
from segfast.data.rare_classes import RareClasses
from segfast.data.request import Request
from segfast.data.sampling import Batches, Crops
from segfast.data.survey import survey
from tests.support.benchmark_files import acdc
from tests.support.builders import batch_of, cityscapes, own_folder, write

PAPERS = SamplingConfig(rare_class_share=1)


def labelled(root, labels):
    for index, label in enumerate(labels):
        write(root / "images" / f"{index:02}.png", np.full((*label.shape, 3), index, np.uint8))
        write(root / "labels" / f"{index:02}.png", label)
    return open_dataset(root, Request("train", labels=True))


@given(seed=st.integers(0, 999), scale=st.floats(0.5, 2), side=st.integers(8, 90), depth_shrink=st.sampled_from([1, 2]))
def test_label_and_depth_follow_their_image(seed, scale, side, depth_shrink):
    random = np.random.default_rng(seed)
    label = random.integers(4, size=(4, 6), dtype=np.uint8).repeat(12, 0).repeat(12, 1)
    metres = np.array([np.nan, 1, 10, np.inf], np.float32)
    frame = Pixels(np.dstack([label * 80] * 3), label, metres[label[::depth_shrink, ::depth_shrink]])
    size = working_size(label.shape, None, scale)
    arrays = Crop.draw(size, side, random).arrays(resize(frame, size), (0, 0))

    inside = arrays["inside"]
    assert inside.sum() == min(side, size[0]) * min(side, size[1])
    assert (arrays["label"][~inside] == 255).all()
    # No hole is blended into valid depth, and a pixel's class is its nearest colour but where blocks meet.
    assert np.isin(np.nan_to_num(arrays["depth"], nan=0, posinf=99), [0, 1, 10, 99]).all()
    labels = arrays["label"][inside]
    assert np.isclose(arrays["depth"][0][inside], metres[labels], equal_nan=True).mean() > (
        0.999 if depth_shrink == 1 else 0.85
    )
    assert (np.abs(arrays["image"][0][inside] / 80 - labels) < 0.5).mean() > 0.7


def test_frames_shrink_to_the_papers_size_and_never_grow():
    assert working_size((1024, 2048), 512) == (512, 1024)
    assert working_size((192, 256), 512) == (192, 256)


def test_cityscapes_bands_are_rows_of_the_frame(tmp_path):
    dataset = open_dataset(cityscapes(tmp_path, size=(1024, 2048)), Request("train"))
    whole = batch_of(Crops(dataset, "target", 512), 0, 0, 1)["target_trusted_rows"][0]
    assert whole.tolist() == [False] * 15 + [True] * 377 + [False] * 120
    assert batch_of(Crops(dataset, "target", 128), 0, 0, 16)["target_trusted_rows"].float().mean() > 0.6


@given(seed=st.integers(0, 999), scale=st.floats(0.5, 2), side=st.sampled_from([64, 511, 512, 513, 768]))
def test_the_frames_bands_and_no_other_rows_are_ignored_whatever_the_crop(seed, scale, side):
    is_clean = np.zeros((512, 8), np.uint8)
    is_clean[15:-120] = 1
    crop = Crop.draw(working_size(is_clean.shape, None, scale), side, np.random.default_rng(seed))
    arrays = crop.arrays(Pixels(np.dstack([is_clean] * 3), is_clean, None), (15 / 512, 120 / 512))
    differing = np.flatnonzero(arrays["trusted_rows"] != (arrays["label"][:, 0] == 1))
    assert np.isin((crop.top + differing + 0.5) * 512 / crop.size[0], [15, 392]).all()  # but for a centre on an edge


def test_a_users_own_rows_are_all_trusted(tmp_path):
    dataset = open_dataset(own_folder(tmp_path), Request("train"))
    assert batch_of(Crops(dataset, "target", 48), 0, 0, 4)["target_trusted_rows"].all()


def test_each_epoch_shows_every_frame_in_a_new_order(tmp_path):
    crops = Crops(labelled(tmp_path, [np.eye(8, dtype=np.uint8)] * 9), "source", 8)
    order = torch.cat([batch_of(crops, 0, step, 3)["source_image"][:, 0, 0, 0] for step in range(6)]).tolist()
    assert sorted(order[:9]) == sorted(order[9:]) == list(range(9))
    assert order[:9] != order[9:]


def test_a_batch_depends_on_seed_and_step_alone(tmp_path):
    crops = (Crops(open_dataset(own_folder(tmp_path), Request("train")), "source", 32, (0.5, 2)),)
    first, second = (Batches(crops, {"a": 3, "b": 3}, 2, seed) for seed in (0, 1))
    torch.testing.assert_close(first[7], first[7])
    assert (
        len(
            {tuple(draws.flatten().tolist()) for draws in (first[7]["a"], first[7]["b"], first[8]["a"], second[7]["a"])}
        )
        == 4
    )


def test_crops_that_one_class_fills_are_redrawn(tmp_path):
    label = np.zeros((16, 64), np.uint8)
    label[:, 32:] = 1
    crops = batch_of(Crops(labelled(tmp_path, [label]), "source", 16), 0, 0, 100)["source_label"].float().mean((1, 2))
    assert ((crops > 0.25) & (crops < 0.75)).float().mean() > 0.7  # 14% of single draws


def test_rare_classes_are_drawn_by_the_softmax_of_their_shares(tmp_path):
    label = np.zeros((100, 100), np.uint8)
    label[0], label[1:3] = 1, 2
    dataset = labelled(tmp_path, [label])
    rare, random = RareClasses(survey(dataset), PAPERS), np.random.default_rng(0)
    drawn = Counter(rare.draw(random)[1] for _ in range(2000))
    assert set(drawn) == {1, 2}
    assert drawn[1] / 2000 == pytest.approx(1 / (1 + np.exp(-1)), abs=0.03)


def test_a_class_that_is_always_tiny_still_reaches_the_crops(tmp_path):
    labels = [np.tile(np.arange(2, dtype=np.uint8), (64, 32)) for _ in range(10)]
    labels[3][30, 30], labels[6][30:32, 30:32] = 2, 2
    dataset = labelled(tmp_path, labels)
    batch = batch_of(Crops(dataset, "source", 40, rare_classes=RareClasses(survey(dataset), PAPERS)), 0, 0, 8)
    assert (batch["source_image"] == 6).all()
    assert (batch["source_label"] == 2).flatten(1).any(1).all()


@given(seed=st.integers(0, 999), scale=st.floats(0.5, 2), side=st.integers(1, 90))
def test_resizing_only_the_crop_is_cropping_the_resized_frame(seed, scale, side):
    random = np.random.default_rng(seed)
    image = random.integers(256, size=(41, 67, 3), dtype=np.uint8)
    size = working_size(image.shape[:2], None, scale)
    crop = Crop.draw(size, side, random)
    whole = interpolate(torch.from_numpy(image).permute(2, 0, 1)[None].double(), size, mode="bilinear")[0].numpy()
    window = whole[:, crop.top : crop.top + side, crop.left : crop.left + side][..., :: -1 if crop.flip else 1]
    expected = np.pad(window, [(0, 0), *((0, side - length) for length in crop.covered)], "symmetric")
    # OpenCV 4 rounds positions to 1/32 of a pixel.
    allowed = 1 if int(cv2.__version__.partition(".")[0]) >= 5 else 1 + 2 * 255 / 64
    np.testing.assert_allclose(crop.arrays(Pixels(image, None, None), (0, 0))["image"], expected, atol=allowed)


def test_acdc_keeps_the_bands_of_the_papers_crop(tmp_path):
    dataset = open_dataset(acdc(tmp_path), Request("train"))
    write(dataset.frames[0].image, np.zeros((1080, 1920, 3), np.uint8))
    rows = batch_of(Crops(replace(dataset, frames=dataset.frames[:1]), "target", 512), 0, 0, 4)["target_trusted_rows"]
    assert rows.tolist() == [[False] * 15 + [True] * 377 + [False] * 120] * 4


def test_an_epoch_is_shuffled_once_and_not_for_each_crop(tmp_path, monkeypatch):
    dataset, purposes = labelled(tmp_path, [np.eye(8, dtype=np.uint8)]), []
    monkeypatch.setattr(sampling, "random_for", lambda *key: purposes.append(key[2]) or np.random.default_rng(0))
    batch_of(Crops(replace(dataset, frames=dataset.frames * 25_000), "source", 8), 0, 0, 20)
    assert purposes.count("source order") == 1


def test_pixels_are_counted_exactly_past_float32():
    label = np.zeros((5001, 5001), np.uint8)
    label[-1, -2:] = 255
    assert count_values(label).tolist() == [5001**2 - 2, *[0] * 254, 2]


def frames_drawn(dataset, draws):
    """Under the default for a user's own data."""
    crops = Crops(dataset, "source", 8, rare_classes=RareClasses(survey(dataset), SamplingConfig(rare_class_share=0.5)))
    return Counter(batch_of(crops, 0, 0, draws)["source_image"][:, 0, 0, 0].tolist())


@pytest.mark.parametrize(
    ("size", "patch", "is_rare"), [(16, 1, False), (200, 1, False), (200, 5, False), (16, 4, True)]
)
def test_every_image_keeps_half_its_chance_and_a_stray_makes_no_rare_class(tmp_path, size, patch, is_rare):
    labels = [np.tile(np.arange(2, dtype=np.uint8), (size, size // 2)) for _ in range(20)]
    labels[7][:patch, :patch] = 2
    drawn = frames_drawn(labelled(tmp_path, labels), 2000)
    assert len(drawn) == 20 and min(drawn.values()) > 35  # half its uniform chance is 50, give or take 5
    assert drawn[7] / 2000 == pytest.approx(0.525 if is_rare else 0.05, abs=0.03)


@given(sizes=st.lists(st.integers(1, 5), min_size=2, max_size=4), batch_size=st.integers(1, 3), ranks=st.integers(1, 2))
def test_several_datasets_are_drawn_equally_and_each_in_epochs(sizes, batch_size, ranks):
    images = [[np.full((8, 8, 3), 10 * i + j, np.uint8) for j in range(size)] for i, size in enumerate(sizes)]
    crops = tuple(Crops(open_dataset(each, Request("train")), "source", 8) for each in images)
    batches = [Batches(crops, {}, batch_size, 0, rank, ranks) for rank in range(ranks)]
    drawn = Counter(
        value
        for step in range(6 * len(sizes))
        for each in batches
        for value in each[step]["source_image"][:, 0, 0, 0].tolist()
    )
    for i, size in enumerate(sizes):
        counts = [drawn[10 * i + j] for j in range(size)]
        assert sum(counts) == 6 * batch_size * ranks and max(counts) - min(counts) <= 1

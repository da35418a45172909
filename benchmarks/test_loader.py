"""The loader on two cores, from Cityscapes-sized files: crops from a warm cache against decoding each time."""

import os
import shutil
import time
from dataclasses import replace

import cv2
import numpy as np
import pytest
from torch.utils.data import DataLoader

from benchmarks.results import OURS
from benchmarks.sizes import unless_rehearsing
from benchmarks.timing import Entrant
from segfast.data.config import SamplingConfig
from segfast.data.layouts import open_dataset
from segfast.data.layouts.benchmarks import CITYSCAPES_IDS
from segfast.data.rare_classes import RareClasses
from segfast.data.request import Request
from segfast.data.sampling import Batches, Crops
from segfast.data.scenes import PAINTS, Street
from segfast.data.survey import survey
from segfast.training.loader import START_METHOD
from segfast.training.styles import STYLE_SCALES
from tests.support.builders import write

FRAMES, CORES, CROP, BATCH = unless_rehearsing(16, 2), 2, 512, 2
CONTENDERS = (OURS, "--cache off")
STREET_IDS = np.array([list(CITYSCAPES_IDS).index(index) for index in (0, 1, 2, 8, 10, 13, 11)], np.uint8)
assert len(STREET_IDS) == len(PAINTS)


@pytest.fixture(scope="module")
def cityscapes(tmp_path_factory):
    """Generated streets, with enough grain to make each image about as large a file as a real one."""
    root, random = tmp_path_factory.mktemp("cityscapes"), np.random.default_rng(0)
    for index in range(FRAMES):
        street, stem = Street(random, dusk=False), f"train/aachen/aachen_{index:06}_000019"
        image, metres = (cv2.resize(plane, (2048, 1024)) for plane in (street.image, street.metres))
        label = cv2.resize(STREET_IDS[street.label], (2048, 1024), interpolation=cv2.INTER_NEAREST)
        image += random.normal(0, 0.8, image.shape)
        disparity = 16 * np.round(16 * 473.6 / metres + random.normal(0, 0.5, metres.shape)).clip(0, 2016) + 1
        write(root / "leftImg8bit" / f"{stem}_leftImg8bit.png", image.clip(0, 255).astype(np.uint8))
        write(root / "gtFine" / f"{stem}_gtFine_labelIds.png", label)
        write(root / "disparity" / f"{stem}_disparity.png", disparity.astype(np.uint16))
    return root


@pytest.fixture(autouse=True)
def _two_cores():
    if not hasattr(os, "sched_getaffinity"):
        pytest.skip("needs to choose its cores")
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:CORES])
    yield
    os.sched_setaffinity(0, cores)


def memcdt_crops(root, cache):
    source = open_dataset(root, Request("train", labels=True, cache=cache))
    rare_classes = RareClasses(survey(source, keep_pixels=True), SamplingConfig(rare_class_share=1))
    target = replace(source, read_label=None)
    return Crops(source, "source", CROP, rare_classes=rare_classes), Crops(target, "target", CROP)


def scaled_rgbd_crops(root, cache):
    source = open_dataset(root, Request("train", labels=True, depth=True, cache=cache))
    survey(source, keep_pixels=True)
    return (Crops(source, "source", CROP, STYLE_SCALES),)


def one_thread(worker):
    cv2.setNumThreads(0)


@pytest.mark.parametrize("make_crops", [memcdt_crops, scaled_rgbd_crops])
def test_crops(race, tmp_path, cityscapes, make_crops):
    """Through worker processes, as in training, and so by the wall clock."""

    def enter(contender):
        crops = make_crops(cityscapes, tmp_path if contender == OURS else None)
        steps = unless_rehearsing(100 if contender == OURS else 8, 2)
        loader = DataLoader(
            Batches(crops, {}, BATCH, seed=0),
            None,
            sampler=range(steps),
            num_workers=CORES,
            worker_init_fn=one_thread,
            persistent_workers=True,
            multiprocessing_context=START_METHOD,
        )
        return Entrant(lambda: sum(1 for _ in loader), steps * BATCH * len(crops), clock=time.perf_counter)

    race("loader", f"one of {make_crops.__name__.replace('_', ' ')}", CONTENDERS, enter)


@pytest.mark.parametrize("start", ["first", "second"])
def test_start(race, tmp_path, cityscapes, start):
    """The check of every file before step one. At a first start it also builds the cache."""

    def enter(contender):
        cache = tmp_path / "cache" if contender == OURS else None

        def run():
            if cache and start == "first":
                shutil.rmtree(cache, ignore_errors=True)
            survey(open_dataset(cityscapes, Request("train", labels=True, depth=True, cache=cache)), keep_pixels=True)

        return Entrant(run, FRAMES, clock=time.perf_counter)

    race("loader", f"{start} start, one RGB-D frame", CONTENDERS, enter)

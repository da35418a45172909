"""The pairs of domains in docs/adaptation.md: two real ones, their reversals, and shifts made from their sources."""

import shutil
from functools import partial

import cv2
import numpy as np

LAYOUT = {"camvid": ("day", "dusk", "dusk_val"), "cells": ("site1", "site2", "site2_val")}
ROLES = ("source", "target", "val")
SOURCE_FRAMES = 180  # of a source that is split. The rest are shifted


def fog(image, random):
    """Thicker toward the top, where a street's pixels are farther away."""
    clear = np.linspace(0.25, 0.75, len(image))[:, None, None] * random.uniform(0.7, 1.2)
    return cv2.blur(image, (3, 3)) * clear + 205 * (1 - clear)


def negative(image, random):
    return 255 - image.mean(2)


def unchanged(image, random):
    return image


def real(name, data, work):
    return dict(zip(ROLES, (data / name / folder for folder in LAYOUT[name]), strict=True))


def reversal(name, data, work):
    """The few scored frames are the source. The old source gives the target, and other frames to score."""
    pair = real(name, data, work)
    return {"source": pair["val"], **_split(_frames(pair["source"]), unchanged, work, every=6)}


def shifted(name, data, work, shift):
    frames = _frames(real(name, data, work)["source"])
    source = _written(frames[:SOURCE_FRAMES], unchanged, work / "source")
    return {"source": source, **_split(frames[SOURCE_FRAMES:], shift, work, every=4)}


# Each one's dataset, and a function from the data's folder and a scratch folder to the roles' folders.
PAIRS = {
    "CamVid, day → dusk": ("camvid", real),
    "Cells, site 1 → 2": ("cells", real),
    "CamVid, dusk → day": ("camvid", reversal),
    "Cells, site 2 → 1": ("cells", reversal),
    "CamVid, day → made fog": ("camvid", partial(shifted, shift=fog)),
    "CamVid, day → other day frames": ("camvid", partial(shifted, shift=unchanged)),
    "Cells, site 1 → its grey negative": ("cells", partial(shifted, shift=negative)),
}


def options_for(pair, data, work):
    name, make = PAIRS[pair]
    return make(name, data=data, work=work / pair) | {"classes": data / name / "classes.txt"}


def _frames(folder):
    return list(zip(*(sorted((folder / part).iterdir()) for part in ("images", "labels")), strict=True))


def _split(frames, shift, work, every):
    target = _written(frames[::2], shift, work / "target", labelled=False)
    return {"target": target, "val": _written(frames[1::every], shift, work / "val")}


def _written(frames, shift, folder, labelled=True):
    random = np.random.default_rng(len(frames))
    for part in ("images", "labels")[: 1 + labelled]:
        (folder / part).mkdir(parents=True, exist_ok=True)
    for image, label in frames:
        pixels = shift(cv2.imread(image), random).clip(0, 255).round().astype(np.uint8)
        cv2.imwrite(folder / "images" / f"{image.stem}.png", pixels)
        if labelled:
            shutil.copyfile(label, folder / "labels" / label.name)
    return folder

"""Small GTA5 and ACDC folders, in their true encodings."""

import numpy as np
from PIL import Image

from segfast.classes import CITYSCAPES
from segfast.data.layouts.benchmarks import CITYSCAPES_IDS
from tests.support.builders import scene, write

CONDITIONS = {"fog": "GOPR0475", "night": "GP010351"}


def gta5_label(path, ids):
    colours = [CITYSCAPES.colours[index] if index < 19 else (0, 0, 0) for index in CITYSCAPES_IDS[:34]]
    label = Image.fromarray(ids)
    label.putpalette(np.array([*colours, (0, 0, 142)], np.uint8).tobytes())
    path.parent.mkdir(parents=True, exist_ok=True)
    label.save(path)


def gta5(root, frames=3, size=(48, 64)):
    """Road, sky and car, and one pixel of id 34."""
    for index in range(frames):
        image, label, _ = scene(index, size)
        ids = np.array([7, 23, 26], np.uint8)[label]
        ids[-1, -1] = 34
        write(root / "images" / f"{index + 1:05}.png", image)
        gta5_label(root / "labels" / f"{index + 1:05}.png", ids)
    return root


def acdc(root, size=(36, 64)):
    """Two conditions, with 2 train, 1 val and 1 test frame each, and their clear-weather references."""
    for condition, drive in CONDITIONS.items():
        for split, numbers in (("train", (0, 1)), ("val", (2,)), ("test", (3,))):
            for number in numbers:
                image, label, _ = scene(number, size)
                stem = f"{drive}/{drive}_frame_{number:06}"
                write(root / "rgb_anon" / condition / split / f"{stem}_rgb_anon.png", image)
                write(root / "rgb_anon" / condition / f"{split}_ref" / f"{stem}_rgb_ref_anon.png", image)
                if split != "test":
                    for kind, ids in (("labelTrainIds", (0, 10, 13)), ("labelIds", (7, 23, 26)), ("invIds", (0, 0, 1))):
                        path = root / "gt" / condition / split / f"{stem}_gt_{kind}.png"
                        write(path, np.array(ids, np.uint8)[label])
    return root

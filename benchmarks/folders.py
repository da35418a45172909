"""Datasets on disk, laid out as a user's own."""

import shutil

import numpy as np

from segfast.classes import IGNORE
from tests.support.builders import write

DISTINCT_FRAMES = 8  # the rest are copies, which cost as much to read


def write_folder(root, frames, job, depth=False):
    """Regions under sensor noise, which makes PNGs about as large as Cityscapes' own."""
    random = np.random.default_rng(0)
    colours = random.integers(128, size=(job.classes, 3), dtype=np.uint8)
    cells = np.ix_(np.arange(job.height) * 8 // job.height, np.arange(job.width) * 16 // job.width)
    for index in range(min(frames, DISTINCT_FRAMES)):
        label = random.integers(job.classes, size=(8, 16), dtype=np.uint8)[cells]
        write(root / f"images/{index}.png", colours[label] + random.integers(4, size=(*label.shape, 3), dtype=np.uint8))
        if depth:
            write(root / f"depth/{index}.png", 2000 + 200 * label.astype(np.uint16))
        label[-job.height // 10 :] = IGNORE
        write(root / f"labels/{index}.png", label)
    for folder in list(root.iterdir()):
        for index in range(DISTINCT_FRAMES, frames):
            shutil.copyfile(folder / f"{index % DISTINCT_FRAMES}.png", folder / f"{index}.png")
    (root / "classes.txt").write_text("\n".join(f"class {index}" for index in range(job.classes)))
    if depth:
        (root / "depth/unit.txt").write_text("mm")
    return root

"""Videos, and images with wide values or many bands."""

import cv2
import numpy as np
import tifffile

from tests.support.builders import NAMES, scene, write


def write_video(path, frames, codec="FFV1", rate=10):
    """RGB frames. The default codec is lossless, and fits in .mkv and .avi."""
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), rate, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(np.ascontiguousarray(frame[..., ::-1]))
    writer.release()
    return path


def write_tiff(path, bands, **options):
    """(H, W, bands) of any type, on one page."""
    path.parent.mkdir(parents=True, exist_ok=True)
    options = {"photometric": "minisblack", "planarconfig": "contig"} | options
    tifffile.imwrite(path, np.moveaxis(bands, 2, 0) if options["planarconfig"] == "separate" else bands, **options)
    return path


def grey_scene(seed, size=(48, 64)):
    """A grey image that uses every level, and its label."""
    image, label, _ = scene(seed, size)
    grey = image[..., 2].copy()
    grey[-4:] = np.linspace(0, 255, 4 * size[1]).round().reshape(4, -1)
    return grey, label


def grey_folder(root, encode=lambda grey: grey, suffix=".png", frames=3):
    """`encode` gets each 8-bit image as uint16."""
    for index in range(frames):
        grey, label = grey_scene(index)
        encoded = encode(grey.astype(np.uint16))
        write(root / f"images/{index}{suffix}", encoded.astype(np.uint8) if (encoded == grey).all() else encoded)
        write(root / f"labels/{index}.png", label)
    (root / "classes.txt").write_text("\n".join(NAMES))
    return root

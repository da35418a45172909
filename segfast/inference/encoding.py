"""Masks and overlays as files. OpenCV encodes them, because it releases the GIL while it does."""

from collections.abc import Iterable
from contextlib import suppress
from io import BytesIO
from itertools import chain
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, PngImagePlugin

from ..data.dataset import Array
from ..data.video import Video, opencv_name
from ..errors import SegfastError

SOFTWARE = "segfast"  # marks a file as a prediction, which a later one may replace
PNG_HEADER_BYTES = 33  # the signature and the IHDR chunk
JPEG_HEADER_BYTES = 20  # the start marker and the JFIF segment
MAX_JPEG_SIDE = 65_500
MIN_VIDEO_SIDE = 16  # one of the codec's blocks
# On masks, run lengths give files as small as a full search does, in less time.
_PNG_OPTIONS = (cv2.IMWRITE_PNG_COMPRESSION, 1, cv2.IMWRITE_PNG_STRATEGY, cv2.IMWRITE_PNG_STRATEGY_RLE)


def png(array: Array) -> bytes:
    """RGB, or for a mask grey: not a palette, so that every image library reads back the ids."""
    encoded, mark = _encoded(".png", array, _PNG_OPTIONS), BytesIO()
    PngImagePlugin.putchunk(mark, b"tEXt", f"Software\0{SOFTWARE}".encode())
    return encoded[:PNG_HEADER_BYTES] + mark.getvalue() + encoded[PNG_HEADER_BYTES:]


def probability_png(probabilities: Array) -> bytes:
    """16-bit grey, in which 65535 stands for 1."""
    return png((probabilities * 65535 + 0.5).astype(np.uint16))


def jpeg(rgb: Array) -> bytes:
    if (scale := MAX_JPEG_SIDE / max(rgb.shape)) < 1:
        rgb = cv2.resize(rgb, [max(1, int(length * scale)) for length in rgb.shape[1::-1]])
    encoded = _encoded(".jpg", rgb, (cv2.IMWRITE_JPEG_QUALITY, 90))
    comment = b"\xff\xfe" + (2 + len(SOFTWARE)).to_bytes(2) + SOFTWARE.encode()
    return encoded[:JPEG_HEADER_BYTES] + comment + encoded[JPEG_HEADER_BYTES:]


def video_frame(rgb: Array) -> Array:
    """As `write_mp4` takes it: BGR, with its last row and column repeated to the even sides that the codec needs."""
    bgr, (below, right) = (
        cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR),
        (max(side % 2, MIN_VIDEO_SIDE - side) for side in rgb.shape[:2]),
    )
    return cv2.copyMakeBorder(bgr, 0, below, 0, right, cv2.BORDER_REPLICATE) if below or right else bgr


def write_mp4(path: Path, frames: Iterable[Array], rate: float) -> int:
    """In MPEG-4 Part 2, since OpenCV's wheels have no H.264 encoder. Returns the number of frames."""
    first, count = next(frames := iter(frames)), 0
    # The codec keeps its clock in 16 bits, and aborts the process if it gets under a pixel a second.
    codec, rate = cv2.VideoWriter.fourcc(*"mp4v"), float(f"{max(rate, 1):.4g}")
    writer = cv2.VideoWriter(opencv_name(path), cv2.CAP_FFMPEG, codec, rate, first.shape[1::-1])
    if not writer.isOpened():
        raise SegfastError(f"OpenCV cannot write a video like {path.name}. Pass --no-overlays.")
    try:
        for frame in chain([first], frames):
            writer.write(frame)
            count += 1
    finally:
        writer.release()
    with suppress(SegfastError):  # the writer reports no failure
        if Video.open(path).packets == count:
            return count
    raise SegfastError(f"The overlay video {path.name} was not written whole. Is the disk full?")


def is_marked(path: Path) -> bool:
    """Whether `png` or `jpeg` wrote this file."""
    try:
        with Image.open(path) as image:
            return image.info.get("Software") == SOFTWARE or image.info.get("comment") == SOFTWARE.encode()
    except (OSError, Image.DecompressionBombError):
        return False


def _encoded(suffix: str, array: Array, options: tuple[int, ...]) -> bytes:
    done, encoded = cv2.imencode(suffix, array if array.ndim == 2 else cv2.cvtColor(array, cv2.COLOR_RGB2BGR), options)
    if not done:
        raise OSError(f"a picture of {array.shape[1]}×{array.shape[0]} cannot be saved as {suffix}")
    return encoded.tobytes()

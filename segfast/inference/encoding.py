"""Masks and overlays as files' bytes. OpenCV encodes them, because it releases the GIL while it does."""

from io import BytesIO
from pathlib import Path

import cv2
from PIL import Image, PngImagePlugin

from ..data.dataset import Array

SOFTWARE = "segfast"  # marks a file as a prediction, which a later one may replace
PNG_HEADER_BYTES = 33  # the signature and the IHDR chunk
JPEG_HEADER_BYTES = 20  # the start marker and the JFIF segment
MAX_JPEG_SIDE = 65_500
# On masks, run lengths give files as small as a full search does, in less time.
_PNG_OPTIONS = (cv2.IMWRITE_PNG_COMPRESSION, 1, cv2.IMWRITE_PNG_STRATEGY, cv2.IMWRITE_PNG_STRATEGY_RLE)


def png(array: Array) -> bytes:
    """RGB, or for a mask grey: not a palette, so that every image library reads back the ids."""
    encoded, mark = _encoded(".png", array, _PNG_OPTIONS), BytesIO()
    PngImagePlugin.putchunk(mark, b"tEXt", f"Software\0{SOFTWARE}".encode())
    return encoded[:PNG_HEADER_BYTES] + mark.getvalue() + encoded[PNG_HEADER_BYTES:]


def jpeg(rgb: Array) -> bytes:
    if (scale := MAX_JPEG_SIDE / max(rgb.shape)) < 1:
        rgb = cv2.resize(rgb, [max(1, int(length * scale)) for length in rgb.shape[1::-1]])
    encoded = _encoded(".jpg", rgb, (cv2.IMWRITE_JPEG_QUALITY, 90))
    comment = b"\xff\xfe" + (2 + len(SOFTWARE)).to_bytes(2) + SOFTWARE.encode()
    return encoded[:JPEG_HEADER_BYTES] + comment + encoded[JPEG_HEADER_BYTES:]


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

"""Depth files -> (H, W) float32 metres. A hole is NaN; infinity is a valid reading of the far distance."""

import json
from pathlib import Path

import numpy as np

from ..errors import SegfastError
from ..files import read_text
from .dataset import Array
from .images import MAX_PIXELS, first_channel, is_grey, read_values

DEPTH_SUFFIXES = (".png", ".tif", ".tiff", ".npy")
METRES_PER_UNIT = {"m": 1.0, "cm": 0.01, "mm": 0.001}

STREET_NEAR = 3.75  # metres at Cityscapes' largest disparity
CITYSCAPES_BASELINE_TIMES_FOCAL = 0.209313 * 2262.52  # its commonest rig, for when there is no camera file


def parse_unit(text: str, where: str) -> float:
    """Metres for each stored unit."""
    try:
        unit = METRES_PER_UNIT.get(text.strip().lower()) or float(text)
    except ValueError:
        unit = 0
    if not 0 < unit < np.inf:
        raise SegfastError(
            f"{where}: {text.strip()[:40]!r} is no depth unit. Write mm, cm, m, or the metres in one unit."
        )
    return unit


def check_scale(metres: Array, near: float, name: str, remedy: str) -> None:
    """A unit that is out by a thousand leaves inverse depth flat, and the depth stream blind."""
    finite = metres[np.isfinite(metres)]
    if finite.size and not near / 30 < (median := float(np.median(finite))) < near * 300:
        raise SegfastError(
            f"{name} reads as about {median:.3g} m, but the model's nearest depth is {near:.3g} m. {remedy}"
        )


def read_own_depth(metres_per_unit: float, path: Path) -> Array:
    """0, negative values, NaN and infinity are all ways in which sensors say "no reading"."""
    values = _read_array(path) if path.suffix.lower() == ".npy" else _read_wide(path)
    metres = (values * np.float64(metres_per_unit)).astype(np.float32)
    return np.where(np.isfinite(metres) & (metres > 0), metres, np.nan)


def cityscapes_camera(disparities: Path, cameras: Path, path: Path) -> Path:
    return cameras / path.relative_to(disparities).with_name(path.name.replace("_disparity.png", "_camera.json"))


def read_cityscapes_depth(disparities: Path, cameras: Path, path: Path) -> Array:
    """A stored 0 is a hole. Otherwise disparity is (stored − 1) / 256 pixels, so a stored 1 is infinitely far."""
    stored = _read_wide(path).astype(np.float32)
    product = CITYSCAPES_BASELINE_TIMES_FOCAL
    if (camera := cityscapes_camera(disparities, cameras, path)).is_file():
        try:
            calibration = json.loads(read_text(camera))
            product = float(calibration["extrinsic"]["baseline"]) * float(calibration["intrinsic"]["fx"])
        except (ValueError, KeyError, TypeError):
            raise SegfastError(
                f"{camera} gives no extrinsic.baseline and intrinsic.fx. Restore or remove it."
            ) from None
    with np.errstate(divide="ignore"):
        return np.where(stored > 0, 256 * product / (stored - 1), np.nan)


def read_synthia_depth(path: Path) -> Array:
    return read_own_depth(METRES_PER_UNIT["cm"], path)


def read_selma_depth(path: Path) -> Array:
    """24 bits of a kilometre, with blue as the top byte."""
    values = read_values(path)
    if values.ndim != 3 or values.dtype != np.uint8:
        raise SegfastError(f"{path} is not in SELMA's 24-bit colour code. Use the original DEPTHCAM files.")
    code = values @ np.array([1, 1 << 8, 1 << 16])
    return np.where(code > 0, code * (1000 / (2**24 - 1)), np.nan).astype(np.float32)


def _read_wide(path: Path) -> Array:
    values = read_values(path)
    if values.dtype == np.uint8 or not is_grey(values):
        raise SegfastError(
            f"{path} is an 8-bit or colour picture of depth, not a measurement. "
            "Export it as a 16-bit PNG or TIFF, or a float .npy."
        )
    return first_channel(values)


def _read_array(path: Path) -> Array:
    try:
        values = np.load(path, mmap_mode="r").squeeze()
    except (OSError, ValueError, EOFError, AttributeError) as error:
        raise SegfastError(f"{path} cannot be read as a NumPy array ({error}). Save it with numpy.save.") from None
    if values.ndim != 2 or values.dtype.kind not in "fiu" or not 0 < values.size <= MAX_PIXELS:
        raise SegfastError(
            f"{path} holds {values.dtype} {values.shape}. Depth is one (height, width) array of numbers."
        )
    return np.asarray(values)

"""Label files -> (H, W) uint8 class ids, with 255 for pixels to ignore."""

from pathlib import Path

import cv2
import numpy as np

from ..classes import CITYSCAPES, IGNORE, Classes, Colour
from ..errors import SegfastError
from .dataset import Array
from .excerpts import Source
from .images import first_channel, is_grey, opened, read_values

LABEL_SUFFIXES = (".png", ".bmp", ".tif", ".tiff")  # JPEG would blur ids into other ids
CONVERTED = "_labelTrainIds.png"  # ends the name of a benchmark label that holds class ids already
EXACT_IN_FLOAT32 = 2**24


def count_values(label: Array) -> Array:
    """(256,) pixels of each value. OpenCV counts several times faster than NumPy, but answers in float32."""
    rows = max(1, EXACT_IN_FLOAT32 // label.shape[1])
    bands = (label[top : top + rows] for top in range(0, len(label), rows))
    return np.array([cv2.calcHist([band], [0], None, [256], [0, 256]).ravel() for band in bands], np.int64).sum(0)


def id_table(ids_by_class: tuple[int | tuple[int, ...], ...]) -> Array:
    """A benchmark's own ids -> class ids. Every id that is not listed is ignored."""
    table = np.full(256, IGNORE, np.uint8)
    for class_id, ids in enumerate(ids_by_class):
        table[np.array(ids)] = class_id
    return table


TRAIN_IDS = id_table(tuple(range(len(CITYSCAPES))))


def read_benchmark_label(table: Array, path: Path) -> Array:
    table = TRAIN_IDS if path.name.endswith(CONVERTED) else table
    values = read_values(path)
    if values.ndim == 3 and values.dtype == np.uint8 and values[..., 2].any() and not is_grey(values):
        raise SegfastError(f"{path} is a colour picture of a label, not its ids. Use the benchmark's original file.")
    ids = first_channel(values)
    return cv2.LUT(ids, table) if ids.dtype == np.uint8 else table.take(ids.astype(np.intp), mode="clip")


def read_own_label(classes: Classes | None, path: Path) -> Array:
    values = read_values(path)
    by_colour = _ids_by_colour(classes)
    if by_colour and values.ndim == 3:
        return _from_colours(values, by_colour, path)
    if not is_grey(values):
        colour = tuple(values[(values != values[..., :1]).any(-1)][0].tolist())
        raise SegfastError(
            f"{path} holds colours such as {colour}, not class ids. "
            "Give each class's colour in the class list, as `name R,G,B`."
        )
    ids = first_channel(values)
    if by_colour and ids.dtype == np.uint8:
        ids = _recoloured(ids, by_colour, path)
    return checked_ids(ids, classes, path)


def checked_ids(ids: Array, classes: Classes | None, path: Source) -> Array:
    """As uint8, if every value is a class's id or 255."""
    count = len(classes) if classes else IGNORE
    used = np.flatnonzero(count_values(ids)) if ids.dtype == np.uint8 else np.unique(ids)
    stray = used[~np.isin(used, [*range(count), IGNORE])]
    if stray.size:
        raise SegfastError(
            f"{path} holds the value {stray[0]}, but class ids run from 0 to {count - 1}. "
            "Add it to the class list, or write 255 for pixels to ignore."
        )
    return ids.astype(np.uint8)


def _ids_by_colour(classes: Classes | None) -> dict[Colour, int]:
    if classes is None or not classes.colours:
        return {}
    return dict.fromkeys(classes.ignored_colours, IGNORE) | {colour: i for i, colour in enumerate(classes.colours)}


def _from_colours(values: Array, by_colour: dict[Colour, int], path: Path) -> Array:
    packing = np.array([1 << 32, 1 << 16, 1])
    packed, ids = values @ packing, np.full(values.shape[:2], -1, np.int16)
    for colour, class_id in by_colour.items():
        ids[packed == colour @ packing] = class_id
    if (ids < 0).any():
        colour_text = ",".join(map(str, values[ids < 0][0]))
        raise SegfastError(
            f"{path} holds the colour {colour_text}, which the class list does not give. "
            f"Add it to a class, or add the line `ignore {colour_text}`."
        )
    return ids.astype(np.uint8)


def _recoloured(ids: Array, by_colour: dict[Colour, int], path: Path) -> Array:
    """A one-channel file is a colour mask too, if everything that it shows is a listed colour.

    Optimisers turn colour masks into palette or grey files, whose values are then no class ids.
    """
    with opened(path) as image:
        palette = image.getpalette() or np.arange(256).repeat(3) * (255 if image.mode == "1" else 1)
        is_palette = image.mode.startswith("P")
    used = np.flatnonzero(count_values(ids)).tolist()
    shown = [tuple(palette[3 * value : 3 * value + 3]) for value in used]
    # Zero in a grey file is both black and the first id. It is black only where classes are told by grey.
    all_grey = all(len(set(colour)) == 1 for colour in by_colour)
    if not (is_palette or all_grey) or len(set(shown)) < len(shown) or not set(shown) <= set(by_colour):
        return ids
    table = np.zeros(256, np.uint8)
    table[used] = [by_colour[red, green, blue] for red, green, blue in shown]
    return table[ids]

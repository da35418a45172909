"""Label files -> (H, W) uint8 class ids, with 255 for pixels to ignore."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import ImageOps

from ..classes import CITYSCAPES, IGNORE, Classes, Colour
from ..errors import SegfastError
from .dataset import Array
from .excerpts import Source
from .images import first_channel, is_grey, opened, read_values

LABEL_SUFFIXES = (".png", ".bmp", ".tif", ".tiff")  # JPEG would blur ids into other ids
CONVERTED = "_labelTrainIds.png"  # ends the name of a benchmark label that holds class ids already
EXACT_IN_FLOAT32 = 2**24

Palette = tuple[Colour, ...]
_GREYS: Palette = tuple((value, value, value) for value in range(256))


class Mask(NamedTuple):
    """A label file as it is stored."""

    values: Array  # (H, W) numbers or indices into the palette, or (H, W, 3) RGB
    palette: Palette  # empty unless the file has one
    alpha: Array | None  # (H, W)
    shades: Palette  # the colour that each 8-bit value shows


def read_mask(path: Path) -> Mask:
    with opened(path) as image:
        if image.mode in ("1", "L", "P", "LA", "PA", "RGBA"):
            ImageOps.exif_transpose(image, in_place=True)
        alpha = np.asarray(image.getchannel("A")) if "A" in image.getbands() else None
        if image.mode not in ("1", "L", "P", "LA", "PA"):
            return Mask(read_values(path), (), alpha, _GREYS)
        numbers = image.getpalette() or []
        palette = tuple(zip(numbers[::3], numbers[1::3], numbers[2::3], strict=True))
        shades = (_GREYS[0], _GREYS[255]) if image.mode == "1" else palette + _GREYS[len(palette) :]
        plane = image if len(image.getbands()) == 1 else image.getchannel(0)
        return Mask(np.asarray(plane).astype(np.uint8, copy=False), palette, alpha, shades)


def count_values(label: Array) -> Array:
    """(256,) pixels of each value. OpenCV counts several times faster than NumPy, but answers in float32."""
    rows = max(1, EXACT_IN_FLOAT32 // label.shape[1])
    bands = (label[top : top + rows] for top in range(0, len(label), rows))
    return np.array([cv2.calcHist([band], [0], None, [256], [0, 256]).ravel() for band in bands], np.int64).sum(0)


def used_values(plane: Array) -> list[int]:
    return (np.flatnonzero(count_values(plane)) if plane.dtype == np.uint8 else np.unique(plane)).tolist()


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


def read_by_value(classes: Classes | None, palette: Palette, path: Path) -> Array:
    """`palette` is that of the dataset's other files. An index that shows another colour here may be another class."""
    mask = read_mask(path)
    if not is_grey(mask.values):
        colour = tuple(mask.values[(mask.values != mask.values[..., :1]).any(-1)][0].tolist())
        raise SegfastError(
            f"{path} holds colours such as {colour}, not class ids. "
            + (
                "Save it as ids, as the dataset's other labels are."
                if classes and classes.colours
                else "Give each class's colour in the class list, as `name R,G,B`."
            )
        )
    values = first_channel(mask.values)
    shared = min(len(palette), len(mask.palette), IGNORE)
    if palette[:shared] != mask.palette[:shared]:
        for index in used_values(values):
            if index < shared and mask.palette[index] != palette[index]:
                raise SegfastError(
                    f"{path} shows index {index} as {mask.palette[index]}, and other labels as {palette[index]}. "
                    "Give each class's colour in the class list, or save all labels with one palette."
                )
    return _unless_in_alpha(checked_ids(values, classes, path), mask, path)


def read_by_colour(classes: Classes, path: Path) -> Array:
    """By what a viewer shows. Optimisers turn colour masks into palette or grey files, whose values are no ids."""
    mask, by_colour = read_mask(path), classes.ids_by_colour()
    values = (mask.values >> 8).astype(np.uint8) if mask.values.dtype == np.uint16 else mask.values
    if values.dtype != np.uint8:
        raise SegfastError(
            f"{path} holds {values.dtype} numbers. Save it in colours, as the dataset's other labels are."
        )
    if values.ndim == 2:
        shown = {value: mask.shades[value] for value in used_values(values)}
    else:
        values = cv2.cvtColor(values, cv2.COLOR_RGB2RGBA).view("<u4")[..., 0] & 0xFFFFFF
        changes = values[:, 1:][values[:, 1:] != values[:, :-1]]  # far fewer to sort than all the pixels
        packed = np.union1d(values[:, 0], changes)[: len(by_colour) + 1].tolist()
        shown = {value: (value & 255, value >> 8 & 255, value >> 16) for value in packed}
    for colour in shown.values():
        if colour not in by_colour:
            text = ",".join(map(str, colour))
            raise SegfastError(
                f"{path} holds the colour {text}, which the class list does not give. "
                f"Add it to a class, or add the line `ignore {text}`."
            )
    return _unless_in_alpha(looked_up(values, {value: by_colour[shown[value]] for value in shown}), mask, path)


def read_by_alpha(path: Path) -> Array:
    """Transparent is class 0, and opaque class 1."""
    mask = read_mask(path)
    if not is_stencil(mask):
        raise SegfastError(
            f"{path} is not one colour with a mask of 0 and 255 in its alpha channel, as the dataset's other labels "
            "are. Save all labels in one way."
        )
    assert mask.alpha is not None
    return mask.alpha // 255


def is_stencil(mask: Mask) -> bool:
    """Whether only its alpha channel tells anything, and that tells two things apart."""
    if mask.alpha is None or not set(used_values(mask.alpha)) <= {0, 255}:
        return False
    return bool((mask.values == mask.values[0, 0]).all())


def checked_ids(values: Array, classes: Classes | None, source: Source) -> Array:
    """Class ids, if the list knows every value."""
    count = len(classes) if classes else IGNORE
    is_plain = values.dtype == np.uint8 and not (classes and (classes.values or classes.ignored_values))
    if is_plain and (values + 1).max() <= count:  # 255 wraps to 0. This takes a tenth as long as counting
        return values.copy()
    by_value = classes.ids_by_value() if classes else {value: value for value in range(256)}
    used = used_values(values)
    if stray := [value for value in used if value not in by_value]:
        known = "the class list does not" if classes and classes.values else f"class ids run from 0 to {count - 1}"
        raise SegfastError(
            f"{source} holds the value {stray[0]}, but {known}. "
            "Add it to the class list, or mark a value to ignore there with a line such as `ignore 0`."
        )
    return looked_up(values, {int(value): by_value[value] for value in used})


def looked_up(values: Array, ids: dict[int, int]) -> Array:
    """`ids` has every one of the values."""
    if all(value == class_id for value, class_id in ids.items()):
        return values.astype(np.uint8)
    table = np.zeros(max(255, *ids) + 1, np.uint8)  # of up to 16 MB, whose untouched pages cost nothing
    table[list(ids)] = list(ids.values())
    return cv2.LUT(values, table) if values.dtype == np.uint8 else table.take(values.astype(np.int32, copy=False))


def _unless_in_alpha(ids: Array, mask: Mask, path: Path) -> Array:
    """A class that is both transparent and opaque is two classes, which only the alpha channel tells apart."""
    if mask.alpha is not None and (lowest := mask.alpha.min()) < mask.alpha.max():
        clearest = mask.alpha == lowest
        if np.intersect1d(np.unique(ids[clearest]), np.unique(ids[~clearest])).size:
            raise SegfastError(
                f"{path} holds part of its mask in the alpha channel. Save it with no transparency, as ids or colours."
            )
    return ids

"""A few frames beside their labels and depth, to show at a glance whether they line up and mean what they should."""

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageOps, PngImagePlugin

from ..classes import IGNORE, Classes
from ..data.dataset import Array, Dataset, Pixels
from ..data.geometry import resize, working_size
from ..data.images import opened
from ..data.survey import Survey
from ..errors import SegfastError
from ..inference.pictures import contact_sheet, palette

ROWS = 8
TILE_HEIGHT = 192
LINE_HEIGHT = 14
TITLE = "segfast contact sheet"  # marks a file that a later command may replace

Line = tuple[str, tuple[int, ...] | None]  # a text, and the colour of its swatch


def destination(root: Path, given: Path | None, command: str = "check") -> Path:
    """Never inside the dataset, where the sheet would pass for one of its images."""
    out = given or Path.cwd() / f"{root.name}-{command}.png"
    if out.is_relative_to(root):
        if given:
            raise SegfastError(f"{out} is inside the dataset. Choose an --out beside it.")
        return Path(tempfile.mkdtemp(prefix="segfast-")) / out.name
    if out.suffix.lower() != ".png":
        raise SegfastError(f"The contact sheet is a PNG file. Give --out a name such as {out.with_suffix('.png')}.")
    if out.exists() and not _is_sheet(out):
        raise SegfastError(f"{out} exists, and is not an earlier contact sheet. Choose another --out.")
    return out


def write(dataset: Dataset, found: Survey, out: Path) -> bool:
    """False if no frame can be shown."""
    shown: dict[str, Pixels] = {}
    for index in _telling_frames(found) if dataset.frames else ():
        with suppress(SegfastError):  # it is among the faults
            pixels = dataset.read(index)
            shown[dataset.frames[index].name] = resize(pixels, working_size(pixels.image.shape[:2], TILE_HEIGHT))
        if len(shown) == ROWS:
            break
    if not shown:
        return False

    size = tile_size([each.image for each in shown.values()])
    classes = found.classes or Classes.numbered(IGNORE)
    near = float(np.percentile(found.metres, 1, method="lower")) if found.metres.size else 1.0
    columns = {"Image": [tile(each.image, size, [(name, None)]) for name, each in shown.items()]}
    if dataset.read_label:
        colours = palette(classes)
        columns["Label"], columns["Overlay"] = [], []
        for image, label, _ in shown.values():
            label = np.full(image.shape[:2], IGNORE) if label is None else label
            legend = [(classes.names[i], tuple(colours[i].tolist())) for i in np.unique(label) if i < len(classes)]
            columns["Label"].append(tile(colours[label], size, legend))
            columns["Overlay"].append(tile(image // 2 + colours[label] // 2, size, []))
    if dataset.read_depth:
        columns["Depth: near is bright, holes are black"] = [
            tile(_depth(each, near), size, []) for each in shown.values()
        ]
    save(columns, out)
    return True


def save(columns: dict[str, list[Array]], out: Path) -> None:
    info = PngImagePlugin.PngInfo()
    info.add_text("Title", TITLE)
    out.parent.mkdir(parents=True, exist_ok=True)
    contact_sheet(columns, zoom=1).save(out, pnginfo=info)


def tile_size(images: Sequence[Array]) -> tuple[int, int]:
    """Width and height."""
    shape = float(np.median([image.shape[1] / len(image) for image in images]))
    return round(TILE_HEIGHT * np.clip(shape, 1, 3)), TILE_HEIGHT


def _is_sheet(path: Path) -> bool:
    with suppress(SegfastError), opened(path) as image:
        return image.info.get("Title") == TITLE
    return False


def _telling_frames(found: Survey) -> list[int]:
    """Those with most of the rarest classes, then an even spread, and then its neighbours as spares."""
    counts, readable = found.label_counts[:, :IGNORE], np.flatnonzero(found.sizes[:, 0])
    totals = counts.sum(0)
    rarest = [class_id for class_id in np.argsort(totals, kind="stable") if totals[class_id]][: ROWS // 2]
    stride = max(1, len(readable) // ROWS)
    return list(dict.fromkeys(map(int, [*counts[:, rarest].argmax(0), *readable[::stride], *readable[1::stride]])))


def _depth(pixels: Pixels, near: float) -> Array:
    metres = np.full(pixels.image.shape[:2], np.nan) if pixels.depth is None else pixels.depth
    levels = (255 * np.nan_to_num(near / metres).clip(0, 1)).astype(np.uint8)
    return cv2.applyColorMap(levels, cv2.COLORMAP_VIRIDIS)[..., ::-1] * (metres > 0)[..., None]


def tile(picture: Array, size: tuple[int, int], lines: Sequence[Line]) -> Array:
    """`size` is width and height."""
    padded = ImageOps.pad(Image.fromarray(picture), size, Image.Resampling.NEAREST, color="white")
    draw, per_column = ImageDraw.Draw(padded), TILE_HEIGHT // LINE_HEIGHT
    for number, (text, colour) in enumerate(lines):
        left, top = 3 + number // per_column * size[0] // 2, 3 + number % per_column * LINE_HEIGHT
        if colour:
            draw.rectangle((left, top + 1, left + 10, top + 11), colour, outline="white")
        plain = text.encode("ascii", "replace").decode()  # Pillow's own font has little more
        draw.text((left + LINE_HEIGHT * bool(colour), top), plain, "white", stroke_width=1, stroke_fill="black")
    return np.asarray(ImageOps.expand(padded, 1, "white"))

"""Masks as pictures."""

import colorsys
import math
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ..classes import Classes
from ..data.dataset import Array
from ..errors import SegfastError

CAPTION_HEIGHT = 18
LEGEND_ROW = 24  # pixels
LEGEND_ROWS = 32  # to a column
MAX_NAME = 40


def palette(classes: Classes) -> Array:
    """(256, 3). Classes with no colours of their own get hues a golden angle apart; ignore is black."""
    spread = [colorsys.hsv_to_rgb(index * 0.382 % 1, 0.75, 255 - 60 * (index % 3)) for index in range(len(classes))]
    colours = np.zeros((256, 3), np.uint8)
    colours[: len(classes)] = classes.colours or spread
    return colours


def blend(image: Array, mask: Array, colours: Array) -> Array:
    """Half the image and half its classes' colours. `colours` is a `palette`."""
    return cv2.addWeighted(image, 0.5, cv2.applyColorMap(mask, colours[:, None]), 0.5, 0)


def overlay(image: Array, mask: Array, classes: Classes) -> Image.Image:
    """(H, W, 3) uint8 RGB under (H, W) class ids."""
    if mask.shape != image.shape[:2]:
        raise SegfastError(f"The mask is {mask.shape} and the image {image.shape[:2]}. Give both one size.")
    return Image.fromarray(blend(image, mask.astype(np.uint8, copy=False), palette(classes)))


def legend(classes: Classes) -> Image.Image:
    """Each class's colour, id and name."""
    from matplotlib import get_data_path  # its font has more alphabets than Pillow's own

    font = ImageFont.truetype(Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), LEGEND_ROW - 8)
    texts = [f"{class_id}  {short_name(name)}" for class_id, name in enumerate(classes.names)]
    width, rows = 2 * LEGEND_ROW + int(max(map(font.getlength, texts))), min(len(texts), LEGEND_ROWS)
    picture = Image.new("RGB", (width * math.ceil(len(texts) / rows), LEGEND_ROW * rows), "white")
    draw = ImageDraw.Draw(picture)
    for class_id, (text, colour) in enumerate(zip(texts, palette(classes).tolist(), strict=False)):
        left, top = class_id // rows * width, class_id % rows * LEGEND_ROW
        draw.rectangle((left + 3, top + 3, left + LEGEND_ROW - 4, top + LEGEND_ROW - 4), tuple(colour), "black")
        draw.text((left + LEGEND_ROW + 4, top + LEGEND_ROW // 2), text, "black", font, anchor="lm")
    return picture


def short_name(name: str) -> str:
    """One line that fits beside a picture."""
    line = " ".join(name.split())
    return line if len(line) <= MAX_NAME else f"{line[: MAX_NAME - 1]}…"


def contact_sheet(columns: dict[str, list[Array]], zoom: int = 2) -> Image.Image:
    """Equal-sized RGB pictures, in captioned columns."""
    grid = np.hstack([np.vstack(pictures) for pictures in columns.values()]).repeat(zoom, 0).repeat(zoom, 1)
    sheet = Image.fromarray(np.pad(grid, ((CAPTION_HEIGHT, 0), (0, 0), (0, 0)), constant_values=255))
    for index, caption in enumerate(columns):
        ImageDraw.Draw(sheet).text((4 + index * sheet.width // len(columns), 3), caption, "black")
    return sheet

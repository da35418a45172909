"""Masks as files and as pictures."""

import colorsys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, PngImagePlugin

from ..classes import Classes
from ..data.dataset import Array

SOFTWARE = "segfast"  # marks a file as a prediction, which a later one may replace
CAPTION_HEIGHT = 18


def palette(classes: Classes) -> Array:
    """(256, 3). Classes with no colours of their own get hues a golden angle apart; ignore is black."""
    spread = [colorsys.hsv_to_rgb(index * 0.382 % 1, 0.75, 255 - 60 * (index % 3)) for index in range(len(classes))]
    colours = np.zeros((256, 3), np.uint8)
    colours[: len(classes)] = classes.colours or spread
    return colours


def overlay(image: Array, mask: Array, classes: Classes) -> Image.Image:
    return Image.fromarray(image // 2 + palette(classes)[mask] // 2)


def save_mask(mask: Array, path: Path) -> None:
    """Grey, not a palette, so that every image library reads back the ids."""
    info = PngImagePlugin.PngInfo()
    info.add_text("Software", SOFTWARE)
    Image.fromarray(mask).save(path, pnginfo=info)


def is_prediction(path: Path) -> bool:
    with Image.open(path) as image:
        return image.info.get("Software") == SOFTWARE


def contact_sheet(columns: dict[str, list[Array]], zoom: int = 2) -> Image.Image:
    """Equal-sized RGB pictures, in captioned columns."""
    grid = np.hstack([np.vstack(pictures) for pictures in columns.values()]).repeat(zoom, 0).repeat(zoom, 1)
    sheet = Image.fromarray(np.pad(grid, ((CAPTION_HEIGHT, 0), (0, 0), (0, 0)), constant_values=255))
    for index, caption in enumerate(columns):
        ImageDraw.Draw(sheet).text((4 + index * sheet.width // len(columns), 3), caption, "black")
    return sheet

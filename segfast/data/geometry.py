"""Resizing, cropping and flipping a frame, with its label and depth in step."""

from dataclasses import dataclass

import cv2
import numpy as np

from ..classes import IGNORE
from .dataset import Array, Pixels

Size = tuple[int, int]  # height, width


def working_size(size: Size, short_side: int | None, scale: float = 1.0) -> Size:
    """A frame's size once it is shrunk, never enlarged, to `short_side`, and then scaled."""
    scale *= min(1, short_side / min(size)) if short_side else 1
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def resize(pixels: Pixels, size: Size) -> Pixels:
    """Labels and depth take their nearest pixel, so ids never blend, nor holes with valid depth."""
    aliases = pixels.image.shape[0] > 2 * size[0]
    return Pixels(
        _resize(pixels.image, size, cv2.INTER_AREA if aliases else cv2.INTER_LINEAR),
        *(None if plane is None else _resize(plane, size, cv2.INTER_NEAREST_EXACT) for plane in pixels[1:]),
    )


def _resize(array: Array, size: Size, interpolation: int) -> Array:
    return array if array.shape[:2] == size else cv2.resize(array, size[::-1], interpolation=interpolation)


@dataclass(frozen=True)
class Crop:
    top: int
    left: int
    side: int
    flip: bool

    @staticmethod
    def draw(size: Size, side: int, random: np.random.Generator) -> "Crop":
        top, left = (int(random.integers(max(0, length - side) + 1)) for length in size)
        return Crop(top, left, side, flip=bool(random.integers(2)))

    def window(self, array: Array) -> Array:
        """The part of a frame that the crop covers, which may be smaller than the crop."""
        return array[self.top : self.top + self.side, self.left : self.left + self.side]

    def take(self, array: Array, fill: float | None = None) -> Array:
        """(side, side, ...). Padding is `fill`, or else a mirror image, which keeps the frame's spectrum."""
        window = self.window(array)[:, :: -1 if self.flip else 1]
        padding = [(0, self.side - length) for length in window.shape[:2]] + [(0, 0)] * (window.ndim - 2)
        return np.pad(window, padding, "symmetric") if fill is None else np.pad(window, padding, constant_values=fill)

    def arrays(self, pixels: Pixels, untrusted_bands: tuple[float, float]) -> dict[str, Array]:
        height, width = pixels.image.shape[:2]
        rows = self.top + np.arange(self.side) + 0.5
        arrays = {
            "image": self.take(pixels.image).transpose(2, 0, 1),
            "inside": self.take(np.broadcast_to(True, (height, width)), fill=False),
            "trusted_rows": (rows > untrusted_bands[0] * height) & (rows < (1 - untrusted_bands[1]) * height),
        }
        if pixels.label is not None:
            arrays["label"] = self.take(pixels.label, fill=IGNORE)
        if pixels.depth is not None:
            arrays["depth"] = self.take(pixels.depth)[None]
        return arrays

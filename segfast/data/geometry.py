"""Resizing, cropping and flipping a frame, with its label and depth in step."""

from dataclasses import dataclass

import cv2
import numpy as np

from ..classes import IGNORE
from .dataset import Array, Pixels
from .dataset import Size as Size

PAPER_CROP = 512


def working_size(size: Size, short_side: int | None, scale: float = 1.0) -> Size:
    """A frame's size once it is shrunk, never enlarged, to `short_side`, and then scaled."""
    scale *= min(1, short_side / min(size)) if short_side else 1
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def resize(pixels: Pixels, size: Size) -> Pixels:
    return Pixels(
        resize_image(pixels.image, size),
        *(None if plane is None else resize_plane(plane, size) for plane in pixels[1:]),
    )


def resize_image(image: Array, size: Size) -> Array:
    aliases = image.shape[0] > 2 * size[0]
    return _resize(image, size, cv2.INTER_AREA if aliases else cv2.INTER_LINEAR)


def resize_plane(plane: Array, size: Size) -> Array:
    """Labels and depth take their nearest pixel, so ids never blend, nor holes with valid depth."""
    return _resize(plane, size, cv2.INTER_NEAREST_EXACT)


def _resize(array: Array, size: Size, interpolation: int) -> Array:
    return array if array.shape[:2] == size else cv2.resize(array, size[::-1], interpolation=interpolation)


@dataclass(frozen=True)
class Crop:
    """A square of a frame as it would be at `size`. Only what the square covers is ever resized, or even read."""

    size: Size
    top: int
    left: int
    side: int
    flip: bool

    @staticmethod
    def draw(size: Size, side: int, random: np.random.Generator) -> "Crop":
        top, left = (int(random.integers(max(0, length - side) + 1)) for length in size)
        return Crop(size, top, left, side, flip=bool(random.integers(2)))

    @property
    def covered(self) -> Size:
        """Less than the side where the frame is smaller than the crop."""
        return min(self.side, self.size[0]), min(self.side, self.size[1])

    def window(self, plane: Array) -> Array:
        """The covered part of a label or of depth, by nearest pixel."""
        if plane.shape[:2] == self.size:
            return plane[self.top : self.top + self.side, self.left : self.left + self.side]
        rows, columns = (centres.astype(np.intp) for centres in self._centres(plane))
        return plane[rows, columns[0] : columns[-1] + 1].take(columns - columns[0], axis=1)

    def blended_window(self, image: Array) -> Array:
        """The covered part of an image, bilinearly."""
        if image.shape[:2] == self.size:
            return self.window(image)
        rows, columns = (centres - 0.5 for centres in self._centres(image))
        top, left = max(0, int(rows[0])), max(0, int(columns[0]))
        down, across = np.divide(image.shape[:2], self.size)
        return cv2.warpAffine(
            image[top : int(rows[-1]) + 2, left : int(columns[-1]) + 2],
            np.array([[across, 0, columns[0] - left], [0, down, rows[0] - top]]),
            self.covered[::-1],
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )

    def arrays(self, pixels: Pixels, untrusted_bands: tuple[float, float]) -> dict[str, Array]:
        inside = np.zeros((self.side, self.side), bool)
        inside[: self.covered[0], : self.covered[1]] = True
        arrays = {
            "image": self._finished(self.blended_window(pixels.image)).transpose(2, 0, 1),
            "inside": inside,
            "trusted_rows": self._trusted_rows(untrusted_bands, is_scaled=pixels.image.shape[:2] != self.size),
        }
        if pixels.label is not None:
            arrays["label"] = self._finished(self.window(pixels.label), fill=IGNORE)
        if pixels.depth is not None:
            arrays["depth"] = self._finished(self.window(pixels.depth))[None]
        return arrays

    def _centres(self, array: Array) -> list[Array]:
        """Where the covered rows' and columns' centres lie in `array`, whose pixel i runs from i to i + 1."""
        return [
            (start + 0.5 + np.arange(count)) * stored / scaled
            for start, count, stored, scaled in zip(
                (self.top, self.left), self.covered, array.shape[:2], self.size, strict=True
            )
        ]

    def _finished(self, window: Array, fill: int | None = None) -> Array:
        """(side, side, ...). Padding is `fill`, or else a mirror image, which keeps the frame's spectrum."""
        window = cv2.flip(window, 1) if self.flip else window
        below, right = (self.side - length for length in self.covered)
        border = cv2.BORDER_REFLECT if fill is None else cv2.BORDER_CONSTANT
        return cv2.copyMakeBorder(window, 0, below, 0, right, border, value=fill or 0)

    def _trusted_rows(self, bands: tuple[float, float], is_scaled: bool) -> Array:
        """The bands lie at the frame's edges. The papers' own crop has them at its edges, which covers the frame's."""
        is_the_papers = self.side == PAPER_CROP and not is_scaled
        first, height = (0, self.covered[0]) if is_the_papers else (self.top, self.size[0])
        rows = first + np.arange(self.side) + 0.5
        return (rows > bands[0] * self.size[0]) & (rows < height - bands[1] * self.size[0])

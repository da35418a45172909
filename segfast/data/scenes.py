"""Generated streets with labels and depth, in two domains: a clean noon, and a hazy dusk seen by a poor camera."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from ..classes import CITYSCAPES
from .class_lists import CLASSES_NAME
from .dataset import Array
from .layouts.layout import UNIT_NAME
from .sampling import random_for

HEIGHT, WIDTH = 96, 128
FOCAL, CAMERA_HEIGHT, FAR = 110.0, 1.6, 600.0  # pixels, metres, metres
DUSK_GAMMA = 1.7  # darker than training's photometric distortion reaches, or there would be little to adapt to

# name: (colour at noon, colour at dusk)
PAINTS = {
    "road": ((105, 105, 110), (72, 66, 84)),
    "sidewalk": ((175, 168, 155), (128, 108, 112)),
    "building": ((170, 125, 100), (120, 78, 78)),
    "vegetation": ((60, 135, 55), (48, 78, 52)),
    "sky": ((140, 190, 240), (135, 140, 205)),
    "car": ((50, 80, 180), (52, 52, 138)),
    "person": ((210, 60, 70), (160, 48, 70)),
}
ROAD, SIDEWALK, BUILDING, VEGETATION, SKY, CAR, PERSON = range(len(PAINTS))
SPLITS = {"source": (200, False), "target": (200, True), "val": (60, True)}  # frames, and whether at dusk


class Street:
    """A pinhole view down a straight road, drawn with a depth buffer."""

    def __init__(self, random: np.random.Generator, dusk: bool) -> None:
        self.random, self.dusk = random, dusk
        self.horizon, self.centre = HEIGHT * random.uniform(0.4, 0.55), WIDTH * random.uniform(0.35, 0.65)
        self.rows, self.columns = np.mgrid[:HEIGHT, :WIDTH] + 0.5
        self.label = np.zeros((HEIGHT, WIDTH), np.uint8)
        self.metres = np.full((HEIGHT, WIDTH), np.inf)
        self.image = np.zeros((HEIGHT, WIDTH, 3))

        kerb = random.uniform(2.5, 4.5)
        self._ground(kerb)
        for side in (-1, 1):
            for distance in np.cumsum(random.uniform(5, 12, 5)) + 8:
                self._building(side * (kerb + random.uniform(6, 8)), distance)
            for distance in random.uniform(8, 25, random.integers(1, 3)):
                self._tree(side * (kerb + random.uniform(1.5, 3)), distance)
        for distance in random.uniform(6, 18, random.integers(1, 4)):
            self._car(random.uniform(1 - kerb, kerb - 1), distance)
        for distance in random.uniform(4.5, 10, random.integers(1, 4)):
            self._person(random.choice([-1, 1]) * (kerb + random.uniform(-1.5, 0.5)), distance)

    def photograph(self) -> Array:
        image = self.image
        if self.dusk:
            haze = 0.35 * (1 - np.exp(-self.metres / 30))[..., None]
            image = (image * (1 - haze) + haze * np.array([125, 115, 150])) * self.random.uniform(0.6, 0.95)
            image = 255 * (cv2.GaussianBlur(image, (3, 3), 0.6).clip(0) / 255) ** DUSK_GAMMA
        return (image + self.random.normal(0, 7 if self.dusk else 2, image.shape)).clip(0, 255).astype(np.uint8)

    def centimetres(self) -> Array:
        """Exact at noon. At dusk as from stereo: noise in disparity, and holes in patches and at edges."""
        metres = self.metres
        if self.dusk:
            disparity = 40 / metres + 0.25 * self._blotches(4) + self.random.normal(0, 0.1, metres.shape)
            edges = np.abs(np.diff(40 / metres, axis=1, append=40 / metres[:, -1:])) > 1
            metres = np.where(edges | (self._blotches(10) > 1), 0, 40 / disparity.clip(40 / FAR))
        return (100 * metres).round().astype(np.uint16)

    def _blotches(self, side: int) -> Array:
        coarse = self.random.normal(size=(HEIGHT // side, WIDTH // side))
        return cv2.resize(coarse, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)

    def _paint(self, class_id: int, shape: Array, metres: Array | float, shade: Array | float = 1.0) -> None:
        shown = shape & (metres < self.metres)
        colour = np.array(list(PAINTS.values())[class_id][self.dusk]) * self.random.uniform(0.85, 1.15, 3)
        self.label[shown] = class_id
        self.metres[shown] = np.broadcast_to(metres, shown.shape)[shown]
        self.image[shown] = np.broadcast_to(shade, shown.shape)[shown, None] * colour

    def _plane(self, offset: float, distance: float) -> tuple[Array, Array]:
        """Where each pixel meets an upright plane: metres right of `offset`, and metres above the ground."""
        right = (self.columns - self.centre) * distance / FOCAL - offset
        return right, CAMERA_HEIGHT - (self.rows - self.horizon) * distance / FOCAL

    def _ground(self, kerb: float) -> None:
        below = self.rows > self.horizon
        metres = (FOCAL * CAMERA_HEIGHT / (self.rows - self.horizon).clip(1e-3)).clip(max=FAR)
        right = (self.columns - self.centre) * metres / FOCAL
        self._paint(SKY, ~below, FAR, 0.9 + 0.2 * self.rows / self.horizon)
        self._paint(ROAD, below & (abs(right) < kerb), metres, np.where((abs(right) < 0.08) & (metres % 4 < 2), 1.9, 1))
        self._paint(SIDEWALK, below, metres, np.where(right % 0.8 < 0.12, 0.8, 1))

    def _building(self, offset: float, distance: float) -> None:
        right, up = self._plane(offset, distance)
        windows = (right % 2 < 0.9) & (up % 2.6 > 1.4)
        shape = (abs(right) < 4) & (up > 0) & (up < self.random.uniform(5, 13))
        self._paint(BUILDING, shape, distance, np.where(windows, 1.5 if self.dusk else 0.55, 1))

    def _tree(self, offset: float, distance: float) -> None:
        right, up = self._plane(offset, distance)
        leaves = self._blotches(3)
        crown = np.hypot(right, up - 3.4) < self.random.uniform(1.2, 2) + 0.15 * leaves
        self._paint(VEGETATION, crown | ((abs(right) < 0.2) & (up > 0) & (up < 3)), distance, 1 + 0.18 * leaves)

    def _car(self, offset: float, distance: float) -> None:
        right, up = self._plane(offset, distance)
        shape = (up > 0) & (up < 1.55) & (abs(right) < 1 - 0.5 * (up - 0.9).clip(0))
        self._paint(CAR, shape, distance, np.where(up < 0.25, 0.35, np.where((up > 1) & (up < 1.4), 1.45, 1)))

    def _person(self, offset: float, distance: float) -> None:
        right, up = self._plane(offset, distance)
        shape = (np.hypot(right / 0.32, (up - 0.78) / 0.8) < 1) | (np.hypot(right, up - 1.68) < 0.17)
        self._paint(PERSON, shape, distance, np.where(up < 0.75, 0.7, 1))


def write_scenes(root: Path) -> None:
    """root/source, root/target and root/val as ordinary folders. The target has no labels."""
    for split, (count, dusk) in SPLITS.items():
        for index in range(count):
            street = Street(random_for(0, index, split), dusk)
            files = {"images": street.photograph(), "depth": street.centimetres()}
            for kind, array in (files if split == "target" else files | {"labels": street.label}).items():
                (root / split / kind).mkdir(parents=True, exist_ok=True)
                Image.fromarray(array).save(root / split / kind / f"{index:03}.png", compress_level=1)
        (root / split / "depth" / UNIT_NAME).write_text("cm\n")
    colours = dict(zip(CITYSCAPES.names, CITYSCAPES.colours, strict=True))
    (root / CLASSES_NAME).write_text("".join(f"{name} {','.join(map(str, colours[name]))}\n" for name in PAINTS))

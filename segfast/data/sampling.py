"""Training batches. Each is a function of the seed and the step alone, so a run can resume anywhere."""

import zlib
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor

from ..classes import IGNORE
from .cache.reading import ShrunkFrames
from .dataset import Array, Dataset, Size
from .geometry import Crop, working_size
from .labels import count_values
from .rare_classes import RareClasses

REDRAWS = 10
DOMINANT_SHARE = 0.75


def random_for(seed: int, step: int, purpose: str) -> np.random.Generator:
    return np.random.default_rng([seed, step, zlib.crc32(purpose.encode())])


@lru_cache(maxsize=8)
def _epoch_order(seed: int, epoch: int, role: str, frames: int) -> Array:
    return random_for(seed, epoch, f"{role} order").permutation(frames)


@dataclass(frozen=True)
class Crops:
    """An endless sequence of random crops from one dataset."""

    dataset: Dataset
    role: str  # "source" or "target": prefixes the batch's keys, and keeps the roles' draws apart
    side: int
    scales: tuple[float, float] = (1, 1)
    rare_classes: RareClasses | None = None

    def batch(self, seed: int, step: int, size: int) -> dict[str, Tensor]:
        items = [self._item(seed, step * size + item) for item in range(size)]
        return {f"{self.role}_{key}": torch.from_numpy(np.stack([item[key] for item in items])) for key in items[0]}

    @cached_property
    def _frames(self) -> ShrunkFrames:
        return ShrunkFrames(self.dataset)

    def _item(self, seed: int, position: int) -> dict[str, Array]:
        random = random_for(seed, position, self.role)
        if self.rare_classes:
            index, wanted_class, wanted_pixels = self.rare_classes.draw(random)
        else:
            epoch, offset = divmod(position, len(self.dataset))
            index = int(_epoch_order(seed, epoch, self.role, len(self.dataset))[offset])
        pixels = self._frames[index]
        size = working_size(pixels.image.shape[:2], None, random.uniform(*self.scales))

        crop = self._varied_crop(pixels.label, size, random)
        if self.rare_classes and pixels.label is not None:
            for _ in range(REDRAWS):
                if np.count_nonzero(crop.window(pixels.label) == wanted_class) > wanted_pixels:
                    break
                crop = self._varied_crop(pixels.label, size, random)
        return crop.arrays(pixels, self.dataset.untrusted_bands)

    def _varied_crop(self, label: Array | None, size: Size, random: np.random.Generator) -> Crop:
        crop = Crop.draw(size, self.side, random)
        if label is not None:
            for _ in range(REDRAWS):
                counts = count_values(crop.window(label))[:IGNORE]
                if counts.max() < DOMINANT_SHARE * counts.sum():
                    break
                crop = Crop.draw(size, self.side, random)
        return crop


@dataclass(frozen=True)
class Batches(torch.utils.data.Dataset[dict[str, Tensor]]):
    """Indexed by step: crops for each role, and the uniform draws that a method asked for."""

    crops: tuple[Crops, ...]
    draws_per_item: dict[str, int]
    size: int
    seed: int
    rank: int = 0
    ranks: int = 1

    def __getitem__(self, step: int) -> dict[str, Tensor]:
        step = step * self.ranks + self.rank  # the ranks take turns along one sequence of batches
        batch = {
            name: torch.from_numpy(random_for(self.seed, step, name).random((self.size, count), np.float32))
            for name, count in self.draws_per_item.items()
        }
        for crops in self.crops:
            batch |= crops.batch(self.seed, step, self.size)
        return batch

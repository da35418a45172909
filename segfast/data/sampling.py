"""Training batches. Each is a function of the seed and the step alone, so a run can resume anywhere."""

import zlib
from collections.abc import Sequence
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


@lru_cache(maxsize=64)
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

    @cached_property
    def _frames(self) -> ShrunkFrames:
        return ShrunkFrames(self.dataset)

    def item(self, seed: int, position: int, datasets: int = 1) -> dict[str, Array]:
        """`position` is in the role's sequence, in which this is one of several `datasets` that take turns."""
        random = random_for(seed, position, self.role)
        if rare := self.rare_classes and self.rare_classes.draw(random):
            index, wanted_class, wanted_pixels = rare
        else:
            epoch, offset = divmod(position // datasets, len(self.dataset))
            index = int(_epoch_order(seed, epoch, self.role, len(self.dataset))[offset])
        pixels = self._frames[index]
        size = working_size(pixels.image.shape[:2], None, random.uniform(*self.scales))

        crop = self._varied_crop(pixels.label, size, random)
        if rare and pixels.label is not None:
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


def _batch(of_role: Sequence[Crops], seed: int, step: int, size: int) -> dict[str, Tensor]:
    """Each dataset gives one crop of every round, in an order drawn for that round."""
    role, items = of_role[0].role, []
    for position in range(step * size, (step + 1) * size):
        turns, turn = divmod(position, len(of_role))
        chosen = _epoch_order(seed, turns, f"{role} datasets", len(of_role))[turn] if len(of_role) > 1 else 0
        items.append(of_role[chosen].item(seed, position, len(of_role)))
    return {f"{role}_{key}": torch.from_numpy(np.stack([item[key] for item in items])) for key in items[0]}


@dataclass(frozen=True)
class Batches(torch.utils.data.Dataset[dict[str, Tensor]]):
    """Indexed by step: crops for each role, equally from each of its datasets, and the method's draws."""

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
        for role in dict.fromkeys(crops.role for crops in self.crops):
            batch |= _batch([crops for crops in self.crops if crops.role == role], self.seed, step, self.size)
        return batch

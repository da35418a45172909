"""DAFormer's rare class sampling: draw a class, the rarer the likelier, and then an image that shows it."""

import math

import numpy as np

from .dataset import Dataset
from .geometry import working_size
from .survey import Survey

TEMPERATURE = 0.01
IMAGE_PIXELS = 3000
CROP_PIXELS = 1500
STREET_AREA = 2048 * 1024  # on other data, both thresholds scale with the image's area against this
BEST_SHARE = 0.1  # of the images that show a class, for one that never reaches the threshold


class RareClasses:
    def __init__(self, dataset: Dataset, survey: Survey, class_count: int) -> None:
        counts = survey.label_counts[:, :class_count]
        self.present = np.flatnonzero(counts.any(0))
        weights = np.exp(-counts.sum(0)[self.present] / counts.sum() / TEMPERATURE)
        self.probabilities = weights / weights.sum()

        stored = shrunk = np.ones(len(dataset))
        if not dataset.is_street_benchmark:
            stored = survey.sizes.prod(1) / STREET_AREA
            shrunk = (
                np.array([math.prod(working_size(size, dataset.short_side)) for size in survey.sizes]) / STREET_AREA
            )
        self.crop_pixels = CROP_PIXELS * shrunk
        self.frames = {}
        for class_id in self.present:
            pixels = counts[:, class_id]
            enough = np.flatnonzero(pixels > IMAGE_PIXELS * stored)
            best = np.argsort(-pixels, kind="stable")[: math.ceil(BEST_SHARE * np.count_nonzero(pixels))]
            self.frames[class_id] = enough if enough.size else best

    def draw(self, random: np.random.Generator) -> tuple[int, int, float]:
        """A frame's index, a class, and how many of its pixels a crop should exceed."""
        class_id = random.choice(self.present, p=self.probabilities)
        index = random.choice(self.frames[class_id])
        return int(index), int(class_id), float(self.crop_pixels[index])

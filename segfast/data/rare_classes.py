"""DAFormer's rare class sampling: draw a class, the rarer the likelier, and then an image that shows it."""

import math

import numpy as np

from .config import SamplingConfig
from .geometry import working_size
from .survey import Survey

STREET_AREA = 2048 * 1024  # on other data, the thresholds scale with the image's area against this
BEST_SHARE = 0.1  # of the images that show a class, for one that never reaches the threshold
STRAY_PIXELS = 4  # so few in an image are a slip of the brush, however small the image


class RareClasses:
    """With a share of 1 this is the papers' sampler. Below that, it also passes over classes that are only strays."""

    def __init__(self, survey: Survey, config: SamplingConfig) -> None:
        dataset, counts = survey.dataset, survey.label_counts[:, :255]
        stored = shrunk = np.ones(len(dataset))
        if not dataset.is_street_benchmark:
            stored = survey.sizes.prod(1) / STREET_AREA
            shrunk = (
                np.array([math.prod(working_size(size, dataset.short_side)) for size in survey.sizes]) / STREET_AREA
            )
        self.share = config.rare_class_share
        self.crop_pixels = config.rare_class_pixels / 2 * shrunk
        thresholds = config.rare_class_pixels * stored

        # A class is a stray if all its pixels together would not pass one image's threshold, or if each lot is a speck.
        is_real = (counts.sum(0) > np.median(thresholds)) & (counts.max(0) >= STRAY_PIXELS)
        self.classes = np.flatnonzero(counts.any(0) if self.share == 1 else is_real)
        shares = counts.sum(0)[self.classes] / max(1, counts.sum())
        weights = np.exp((shares.min(initial=1) - shares) / config.rare_class_temperature)
        self.probabilities = weights / weights.sum()
        self.frames = {}
        for class_id in self.classes:
            pixels = counts[:, class_id]
            enough = np.flatnonzero(pixels > thresholds)
            best = np.argsort(-pixels, kind="stable")[: math.ceil(BEST_SHARE * np.count_nonzero(pixels))]
            self.frames[class_id] = enough if enough.size else best

    def draw(self, random: np.random.Generator) -> tuple[int, int, float] | None:
        """A frame's index, a class, and how many of its pixels a crop should exceed. None leaves the draw uniform."""
        if not self.classes.size or (self.share < 1 and random.random() >= self.share):
            return None
        class_id = random.choice(self.classes, p=self.probabilities)
        index = random.choice(self.frames[class_id])
        return int(index), int(class_id), float(self.crop_pixels[index])

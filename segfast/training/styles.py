"""A target domain's style: all that pre-training needs to know of it, and none of its images."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

import segfast_kernels as sk

from ..console import track
from ..data.dataset import Array, Dataset
from ..data.depth import STREET_NEAR
from ..data.sampling import Batches, Crops
from ..errors import SegfastError
from ..models.inputs import inverse_depth
from ..tensor_files import TensorFormat

STYLE_FORMAT = TensorFormat("segfast-style", version=1)
STYLE_CROPS = 64
STYLE_SCALES = (0.5, 2.0)  # SegFormer's
NEAR_TOLERANCE = 2.0  # the factor by which a style's `near` may differ from a measured one, and be taken


def default_near(dataset: Dataset, metres: Array) -> float:
    return STREET_NEAR if dataset.is_street_benchmark else float(f"{np.percentile(metres, 1, method='lower'):.4g}")


@dataclass(frozen=True)
class DomainStyle:
    crop: int
    beta: float
    colour: sk.Style
    depth_beta: float | None = None
    near: float | None = None
    depth: sk.Style | None = None

    @staticmethod
    def measure(
        datasets: Sequence[Dataset], crop: int, beta: float, depth_beta: float, near: float | None
    ) -> "DomainStyle":
        """The mean amplitude of crops scaled as in a long run. With `near`, of their inverse depth too."""
        crops = Batches(tuple(Crops(dataset, "target", crop, STYLE_SCALES) for dataset in datasets), {}, size=1, seed=0)
        colours, depths = [], []
        for step in track(range(STYLE_CROPS), "Measuring the style", STYLE_CROPS):
            batch = crops[step]
            colours.append(sk.amplitude_style(batch["target_image"], beta).amplitude)
            if near:
                depths.append(sk.amplitude_style(inverse_depth(batch["target_depth"], near), depth_beta).amplitude)
        colour = sk.Style(torch.stack(colours).mean(0))
        if not near:
            return DomainStyle(crop, beta, colour)
        return DomainStyle(crop, beta, colour, depth_beta, near, sk.Style(torch.stack(depths).mean(0)))

    def save(self, path: Path) -> None:
        styles = {"colour": self.colour, "depth": self.depth}
        recorded = {"crop": self.crop, "beta": self.beta, "depth_beta": self.depth_beta, "near": self.near}
        amplitudes = {name: style.amplitude for name, style in styles.items() if style}
        STYLE_FORMAT.write(path, amplitudes, {"settings": json.dumps(recorded)})

    @staticmethod
    def read(path: Path) -> "DomainStyle":
        amplitudes, metadata = STYLE_FORMAT.read(path)
        styles = {name: sk.Style(amplitude) for name, amplitude in amplitudes.items()}
        return DomainStyle(**json.loads(metadata["settings"]) | styles)

    def check_fits(self, name: str, crop: int, beta: float, depth_beta: float, near: float | None) -> None:
        """`near` is None for a model that takes colour only."""
        if near and self.depth is None:
            raise SegfastError(f"{name} has no depth. Make it again from data with depth, or train with --fusion none.")
        for setting, made, wanted, fits in (
            ("crop", self.crop, crop, crop == self.crop),
            ("beta", self.beta, beta, beta <= self.beta),
            ("depth-beta", self.depth_beta, depth_beta, not near or depth_beta <= (self.depth_beta or 0)),
            ("near", self.near, near, not near or near == self.near),
        ):
            if not fits:
                raise SegfastError(
                    f"{name} was made with --{setting} {made}, but this run has {wanted}. "
                    f"Make it again with `segfast style --{setting} {wanted}`, or train with --{setting} {made}."
                )

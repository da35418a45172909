"""What the Cityscapes and ACDC servers take: a zip of one grey PNG a frame, at the image's size."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from ..classes import CITYSCAPES, Classes
from ..data.dataset import Array
from ..data.layouts.benchmarks import CITYSCAPES_IDS
from ..errors import SegfastError


@dataclass(frozen=True)
class Server:
    name: str
    frame: str  # a pattern for the start of an image's name, by which the server knows the frame
    example: str
    folder: str  # inside the zip
    ids: Array  # (256,): what the server calls each class

    def check_classes(self, classes: Classes) -> None:
        if reason := classes.disagreement(CITYSCAPES):
            raise SegfastError(f"{self.name}'s server scores Cityscapes' classes, and the model has others: {reason}.")

    def members(self, images: Sequence[Path]) -> list[str]:
        """Each image's name in the zip."""
        by_frame: dict[str, Path] = {}
        for image in images:
            if not (frame := re.match(self.frame, image.name)):
                raise SegfastError(
                    f"{self.name}'s server would not know {image}. Keep the dataset's names, such as {self.example}."
                )
            if by_frame.setdefault(frame[0], image) != image:
                raise SegfastError(f"{by_frame[frame[0]]} and {image} are one frame to {self.name}. Leave one out.")
        return [f"{self.folder}{image.stem}.png" for image in images]

    def convert(self, mask: Array) -> Array:
        return cv2.LUT(mask, self.ids)


_CLASS_IDS = np.arange(256, dtype=np.uint8)
_LABEL_IDS = (_CLASS_IDS[:, None] == CITYSCAPES_IDS).argmax(1).astype(np.uint8)  # the inverse of that table

SERVERS = {
    "cityscapes": Server("Cityscapes", r"[a-z-]+_\d{6}_\d{6}", "berlin_000000_000019_leftImg8bit.png", "", _LABEL_IDS),
    "acdc": Server(
        "ACDC", r"G[A-Z0-9]+_frame_\d{6}_rgb_anon", "GOPR0475_frame_000247_rgb_anon.png", "labelTrainIds/", _CLASS_IDS
    ),
}

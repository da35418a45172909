"""A domain's look, as far as the amplitude swap needs it."""

from typing import NamedTuple

import torch
from torch import Tensor


class Style(NamedTuple):
    """Mean amplitude per pixel of the low frequencies of a set of images.

    `amplitude` is (channels, 2·row radius + 1, column radius + 1): vertical frequencies from −radius
    to radius, horizontal ones from 0 up. A real image's other half is the mirror of this one.
    """

    amplitude: Tensor

    def to(self, device: torch.device | str) -> "Style":
        return Style(self.amplitude.to(device))

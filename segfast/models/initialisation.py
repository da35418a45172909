"""Random starting weights."""

import math

from torch import nn


def draw_normal(layer: nn.Linear | nn.Conv2d, std: float) -> None:
    # A model about to be loaded is on the meta device, where the first normal_ spends a second on imports.
    if not layer.weight.is_meta:
        nn.init.normal_(layer.weight, std=std)
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)


def fan_out_std(conv: nn.Conv2d) -> float:
    return math.sqrt(2 / (conv.out_channels * math.prod(conv.kernel_size)))

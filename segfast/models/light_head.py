"""A light head that is sharp at boundaries, for encoders with coarse maps. Maps are (batch, height, width, channels).

Each cell of a map predicts its own four quarters. Two small convolutions of the image add the edges that lie within
a patch, and one more lets those edges decide between the neighbouring patches' classes.
"""

from collections.abc import Sequence
from types import ModuleType

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu

from .config import ModelConfig
from .initialisation import draw_normal
from .layers import LateBiasConv, Linear
from .resizing import resized

QUARTERS = 4


class ConvNormGelu(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.conv = LateBiasConv(inputs, outputs, 3, stride, 1)
        self.norm = nn.LayerNorm(outputs)

    def forward(self, x: Tensor, ops: ModuleType) -> Tensor:
        x, bias = self.conv.unfinished(x, ops)
        return gelu(ops.layer_norm(x, self.norm.weight, self.norm.bias, self.norm.eps, bias, x.dtype))


class LightHead(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        width, strides = config.head_width, config.encoder.strides
        # Maps of one stride are projected together, and so resized once.
        self.levels = [[i for i, each in enumerate(strides) if each == stride] for stride in sorted(set(strides))]
        inputs = [sum(config.encoder.widths[index] for index in level) for level in self.levels]
        self.project = nn.ModuleList(Linear(channels, QUARTERS * width) for channels in inputs)
        self.stem = ConvNormGelu(3, 16, stride=2)
        self.edges = nn.Conv2d(16, width, 3, 2, 1)
        self.norm = nn.LayerNorm(width)
        self.fuse = ConvNormGelu(width, width)
        self.classifier = nn.Conv2d(width, len(config.classes), 1)
        # Its input is normalised, so only these weights set the logits' range. From near 0, a short run stays unsure.
        draw_normal(self.classifier, std=width**-0.5)

    def forward(
        self, images: Tensor, maps: Sequence[Tensor], ops: ModuleType, scales: Sequence[Tensor | None]
    ) -> list[Tensor]:
        """Logits at stride 4 of `images`, for as many equal parts of the batch as there are dropout `scales`."""
        pixels = images.permute(0, 2, 3, 1).to(maps[0].dtype).contiguous()
        x = ops.convolution(self.stem(pixels, ops), self.edges.weight, self.edges.bias, 2, 1)
        for project, level in zip(self.project, self.levels, strict=True):
            quarters = project(torch.cat([maps[index] for index in level], -1), ops)
            x = x + resized(_unfolded(quarters).permute(0, 3, 1, 2), x.shape[1:3]).permute(0, 2, 3, 1)
        x = self.fuse(gelu(ops.layer_norm(x, self.norm.weight, self.norm.bias, self.norm.eps, dtype=x.dtype)), ops)
        if scales[0] is not None:
            x = x * torch.cat([scale for scale in scales if scale is not None]).to(x.dtype)[:, None, None]
        logits = ops.linear(x, self.classifier.weight, self.classifier.bias).permute(0, 3, 1, 2)
        return list(logits.chunk(len(scales))) if len(scales) > 1 else [logits]


def _unfolded(quarters: Tensor) -> Tensor:
    """(batch, h, w, 4 · channels) -> (batch, 2h, 2w, channels)."""
    batch, height, width, channels = quarters.shape
    halves = quarters.view(batch, height, width, 2, channels // 2).transpose(2, 3)
    return halves.reshape(batch, 2 * height, 2 * width, channels // QUARTERS)

"""The SegFormer and DAFormer heads. Maps are (batch, channels, height, width), stored channels-last."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, interpolate, linear, pad

from segfast_kernels import autocast

from .config import ModelConfig
from .initialisation import draw_normal, fan_out_std

DILATIONS = (6, 12, 18)


def resize(maps: Tensor, size: tuple[int, ...]) -> Tensor:
    return maps if maps.shape[2:] == size else interpolate(maps, size, mode="bilinear", align_corners=False)


class ConvNormRelu(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int = 1, dilation: int = 1, groups: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, 1, dilation * (kernel // 2), dilation, groups, bias=False)
        self.norm = nn.BatchNorm2d(outputs)
        draw_normal(self.conv, fan_out_std(self.conv))

    def forward(self, x: Tensor) -> Tensor:
        slow_on_cpu = x.is_cpu and self.conv.dilation[0] > 1
        return self.norm(_by_phase(self.conv, x) if slow_on_cpu else self.conv(x)).relu_()


def _by_phase(conv: nn.Conv2d, x: Tensor) -> Tensor:
    """A dilated convolution as an undilated one on each of the dilation² interleaved grids."""
    batch, channels, height, width = x.shape
    step = conv.dilation[0]
    rows, columns = -(-height // step), -(-width // step)
    extra_rows, extra_columns = rows * step - height, columns * step - width
    # Channels stay last in every copy, and so in every copy that autograd makes on the way back.
    padded = pad(x.permute(0, 2, 3, 1), (0, 0, 0, extra_columns, 0, extra_rows))
    grids = padded.reshape(batch, rows, step, columns, step, channels).permute(0, 2, 4, 1, 3, 5).flatten(0, 2)
    grids = conv2d(grids.permute(0, 3, 1, 2), conv.weight, padding=1, groups=conv.groups).permute(0, 2, 3, 1)
    woven = grids.unflatten(0, (batch, step, step)).permute(0, 3, 1, 4, 2, 5).reshape(padded.shape)
    return pad(woven, (0, 0, 0, -extra_columns, 0, -extra_rows)).permute(0, 3, 1, 2)


class Head(nn.Module):
    """Project each stage, resize to stride 4, merge, drop channels, classify. Heads differ in how they merge."""

    def __init__(self, config: ModelConfig, fold: bool) -> None:
        super().__init__()
        self.fold = fold
        self.project = nn.ModuleList(nn.Linear(width, config.head_width) for width in config.encoder.widths)
        self.classifier = nn.Conv2d(config.head_width, len(config.classes), 1)
        draw_normal(self.classifier, std=0.01)

    def forward(self, features: Sequence[Tensor], channel_scales: Tensor | None) -> Tensor:
        x = self.merge(features)
        return self.classifier(x if channel_scales is None else x * channel_scales.to(x.dtype)[..., None, None])

    def merge(self, features: Sequence[Tensor]) -> Tensor:
        raise NotImplementedError

    def stack(self, features: Sequence[Tensor]) -> Tensor:
        size = features[0].shape[1:3]
        pairs = zip(self.project, features, strict=True)
        return torch.cat([resize(project(feature).permute(0, 3, 1, 2), size) for project, feature in pairs], 1)

    def folded(self, layer: ConvNormRelu, features: Sequence[Tensor]) -> Tensor:
        """layer(stack(features)) for a 1×1 layer, without the stack.

        A per-pixel linear map commutes with resizing, so each stage's two maps become one, at its own size.
        """
        size, maps = features[0].shape[1:3], []
        mixers = layer.conv.weight.flatten(1).chunk(len(features), 1)
        for project, mixer, feature in zip(self.project, mixers, features, strict=True):
            assert isinstance(project, nn.Linear)
            with autocast.suspended(feature.device):
                weight, bias = mixer @ project.weight, mixer @ project.bias
            maps.append(resize(linear(feature, weight, bias).permute(0, 3, 1, 2), size))
        return layer.norm(sum(maps[1:], maps[0])).relu_()


class SegformerHead(Head):
    def __init__(self, config: ModelConfig, fold: bool) -> None:
        super().__init__(config, fold)
        self.fuse = ConvNormRelu(4 * config.head_width, config.head_width)

    def merge(self, features: Sequence[Tensor]) -> Tensor:
        return self.folded(self.fuse, features) if self.fold else self.fuse(self.stack(features))


class DaformerHead(Head):
    def __init__(self, config: ModelConfig, fold: bool) -> None:
        super().__init__(config, fold)
        width, stacked = config.head_width, 4 * config.head_width
        self.direct = ConvNormRelu(stacked, width)
        self.depthwise = nn.ModuleList(ConvNormRelu(stacked, stacked, 3, step, stacked) for step in DILATIONS)
        self.pointwise = nn.ModuleList(ConvNormRelu(stacked, width) for _ in DILATIONS)
        self.fuse = ConvNormRelu(stacked, width, 3)

    def merge(self, features: Sequence[Tensor]) -> Tensor:
        x = self.stack(features)
        direct = self.folded(self.direct, features) if self.fold else self.direct(x)
        dilated = [pointwise(depthwise(x)) for depthwise, pointwise in zip(self.depthwise, self.pointwise, strict=True)]
        return self.fuse(torch.cat([direct, *dilated], 1))

"""The SegFormer and DAFormer heads. Maps are (batch, channels, height, width), stored channels-last."""

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, interpolate, linear, pad

from segfast_kernels import autocast

from .config import ModelConfig

DILATIONS = (6, 12, 18)


def resize(maps: Tensor, size: tuple[int, ...]) -> Tensor:
    return maps if maps.shape[2:] == size else interpolate(maps, size, mode="bilinear", align_corners=False)


class ConvNormRelu(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int = 1, dilation: int = 1, groups: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, 1, dilation * (kernel // 2), dilation, groups, bias=False)
        self.norm = nn.BatchNorm2d(outputs)
        nn.init.kaiming_normal_(self.conv.weight, mode="fan_out", nonlinearity="relu")

    def forward(self, x: Tensor, batches: int) -> Tensor:
        slow_on_cpu = x.is_cpu and self.conv.dilation[0] > 1
        return self.norm_relu(_by_phase(self.conv, x) if slow_on_cpu else self.conv(x), batches)

    def norm_relu(self, x: Tensor, batches: int) -> Tensor:
        """Each of the equal `batches` has its own statistics, as if they had come one after another."""
        return (self.norm(x) if batches == 1 else torch.cat([self.norm(part) for part in x.chunk(batches)])).relu_()


def _by_phase(conv: nn.Conv2d, x: Tensor) -> Tensor:
    """A dilated convolution as an undilated one on each of the dilation² interleaved grids."""
    batch, channels, height, width = x.shape
    step = conv.dilation[0]
    padded = pad(x.permute(0, 2, 3, 1), (0, 0, 0, -width % step, 0, -height % step))
    rows, columns = padded.shape[1] // step, padded.shape[2] // step
    grids = padded.reshape(batch, rows, step, columns, step, channels).permute(0, 2, 4, 1, 3, 5).flatten(0, 2)
    grids = conv2d(grids.permute(0, 3, 1, 2), conv.weight, padding=1, groups=conv.groups)
    woven = grids.unflatten(0, (batch, step, step)).permute(0, 4, 1, 5, 2, 3).reshape(padded.shape)
    return woven[:, :height, :width].contiguous().permute(0, 3, 1, 2)


class Head(nn.Module):
    """Project each stage, resize to stride 4, fuse, drop channels, classify. Heads differ in how they fuse."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.project = nn.ModuleList(nn.Linear(width, config.head_width) for width in config.encoder.widths)
        self.classifier = nn.Conv2d(config.head_width, len(config.classes), 1)
        nn.init.normal_(self.classifier.weight, std=0.01)
        nn.init.zeros_(self.classifier.get_parameter("bias"))

    def forward(self, features: list[Tensor], batches: int, channel_scales: Tensor | None) -> Tensor:
        x = self.merge(features, batches)
        return self.classifier(x if channel_scales is None else x * channel_scales.to(x.dtype)[..., None, None])

    def merge(self, features: list[Tensor], batches: int) -> Tensor:
        raise NotImplementedError

    def stack(self, features: list[Tensor]) -> Tensor:
        size = features[0].shape[1:3]
        pairs = zip(self.project, features, strict=True)
        return torch.cat([resize(project(feature).permute(0, 3, 1, 2), size) for project, feature in pairs], 1)


class SegformerHead(Head):
    def __init__(self, config: ModelConfig, fold: bool) -> None:
        super().__init__(config)
        self.fold = fold
        self.fuse = ConvNormRelu(4 * config.head_width, config.head_width)

    def merge(self, features: list[Tensor], batches: int) -> Tensor:
        if not self.fold:
            return self.fuse(self.stack(features), batches)
        # A per-pixel linear map commutes with resizing, so each stage's two maps become one, at its own size.
        size, maps = features[0].shape[1:3], []
        fusions = self.fuse.conv.weight.flatten(1).chunk(len(features), 1)
        for project, fusion, feature in zip(self.project, fusions, features, strict=True):
            assert isinstance(project, nn.Linear)
            with autocast.suspended(feature.device):
                weight, bias = fusion @ project.weight, fusion @ project.bias
            maps.append(resize(linear(feature, weight, bias).permute(0, 3, 1, 2), size))
        return self.fuse.norm_relu(sum(maps[1:], maps[0]), batches)


class DaformerHead(Head):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        width, stacked = config.head_width, 4 * config.head_width
        self.direct = ConvNormRelu(stacked, width)
        self.depthwise = nn.ModuleList(ConvNormRelu(stacked, stacked, 3, step, stacked) for step in DILATIONS)
        self.pointwise = nn.ModuleList(ConvNormRelu(stacked, width) for _ in DILATIONS)
        self.fuse = ConvNormRelu(stacked, width, 3)

    def merge(self, features: list[Tensor], batches: int) -> Tensor:
        x = self.stack(features)
        pairs = zip(self.depthwise, self.pointwise, strict=True)
        dilated = [pointwise(depthwise(x, batches), batches) for depthwise, pointwise in pairs]
        return self.fuse(torch.cat([self.direct(x, batches), *dilated], 1), batches)

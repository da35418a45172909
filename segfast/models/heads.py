"""The decoding heads. Maps are (batch, height, width, channels)."""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import cast

import torch
from torch import Tensor, nn

from segfast_kernels import autocast
from segfast_kernels.products.constants import derived

from .config import ModelConfig
from .initialisation import draw_normal, fan_out_std
from .layers import Linear

DILATIONS = (6, 12, 18)


def convolve(conv: nn.Conv2d, x: Tensor, ops: ModuleType) -> Tensor:
    if conv.kernel_size == (1, 1):
        return ops.linear(x, conv.weight, conv.bias)
    return ops.convolution(x, conv.weight, conv.bias, conv.stride[0], conv.padding[0])


class ConvNormRelu(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int = 1, dilation: int = 1, groups: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, 1, dilation * (kernel // 2), dilation, groups, bias=False)
        self.norm = nn.BatchNorm2d(outputs)
        draw_normal(self.conv, fan_out_std(self.conv))

    def forward(self, x: Tensor, ops: ModuleType, scale: Tensor | None = None) -> Tensor:
        if self.conv.groups > 1:
            return ops.depthwise_norm_relu(x, self.conv.weight, self.conv.dilation[0], self.norm)
        return ops.batch_norm_relu(convolve(self.conv, x, ops), self.norm, scale)

    def by_stage(self, stages: int) -> Sequence[Tensor]:
        """The parts of this 1×1 convolution's weight that read each stage's channels."""
        return derived(_by_input, self.conv.weight, parts=stages)

    def through_stages(self, project: nn.ModuleList, features: Sequence[Tensor], ops: ModuleType) -> list[Tensor]:
        """Maps whose upsampled sum is this 1×1 convolution of the projected, upsampled, concatenated features.

        A per-pixel linear map commutes with resizing, so each stage's two maps become one, at the stage's own size.
        """
        maps = []
        for layer, mixer, feature in zip(project, self.by_stage(len(features)), features, strict=True):
            assert isinstance(layer, nn.Linear)
            with autocast.suspended(feature.device):
                weight, bias = derived(torch.mm, mixer, layer.weight), derived(torch.mv, mixer, layer.bias)
            maps.append(ops.linear(feature, weight, bias))
        return maps


def _by_input(weight: Tensor, parts: int) -> tuple[Tensor, ...]:
    return weight.flatten(1).chunk(parts, 1)


class Head(nn.Module):
    """Project each stage, resize to stride 4, merge, drop channels, classify. With `fold`, at less cost."""

    def __init__(self, config: ModelConfig, fold: bool, projection: Callable[[int, int], nn.Module] = Linear) -> None:
        super().__init__()
        self.fold = fold
        self.project = nn.ModuleList(projection(width, config.head_width) for width in config.encoder.widths)
        self.classifier = nn.Conv2d(config.head_width, len(config.classes), 1)
        draw_normal(self.classifier, std=0.01)

    def forward(self, features: Sequence[Tensor], ops: ModuleType, scales: Sequence[Tensor | None]) -> list[Tensor]:
        """Logits, (batch, classes, h, w), for as many equal parts of the batch as there are dropout `scales`.

        The parts are merged in turn, so that BatchNorm has each one's own statistics.
        """
        maps = self.embed(features, ops)
        parts = zip(*(each.chunk(len(scales)) for each in maps), strict=True) if len(scales) > 1 else [maps]
        return [self.logits(part, ops, scale).permute(0, 3, 1, 2) for part, scale in zip(parts, scales, strict=True)]

    def embed(self, features: Sequence[Tensor], ops: ModuleType) -> list[Tensor]:
        """What comes before any BatchNorm, and so serves every part at once."""
        return [project(feature, ops) for project, feature in zip(self.project, features, strict=True)]

    def logits(self, maps: Sequence[Tensor], ops: ModuleType, scale: Tensor | None) -> Tensor:
        """Of one part of the batch, from what `embed` made of it."""
        raise NotImplementedError

    def of_sum(self, maps: Sequence[Tensor], norm: nn.BatchNorm2d, ops: ModuleType, scale: Tensor | None) -> Tensor:
        """Logits, where folding has left only the maps' sum to normalise."""

        def classify(total: Tensor) -> Tensor:
            return convolve(self.classifier, ops.batch_norm_relu(total, norm, scale), ops)

        # Only a norm with fixed statistics treats each pixel on its own.
        return classify(ops.upsampled_sum(maps)) if norm.training else ops.of_upsampled_sum(maps, classify)


class SegformerHead(Head):
    def __init__(self, config: ModelConfig, fold: bool) -> None:
        super().__init__(config, fold)
        self.fuse = ConvNormRelu(len(self.project) * config.head_width, config.head_width)

    def embed(self, features: Sequence[Tensor], ops: ModuleType) -> list[Tensor]:
        return self.fuse.through_stages(self.project, features, ops) if self.fold else super().embed(features, ops)

    def logits(self, maps: Sequence[Tensor], ops: ModuleType, scale: Tensor | None) -> Tensor:
        if self.fold:
            return self.of_sum(maps, self.fuse.norm, ops, scale)
        return convolve(self.classifier, self.fuse(ops.upsampled_cat(maps), ops, scale), ops)


class MmsegHead(Head):
    """mmsegmentation's SegFormer head, in which BatchNorm and ReLU follow each projection."""

    def __init__(self, config: ModelConfig, fold: bool) -> None:
        super().__init__(config, fold, ConvNormRelu)
        self.fuse = ConvNormRelu(len(self.project) * config.head_width, config.head_width)

    def embed(self, features: Sequence[Tensor], ops: ModuleType) -> list[Tensor]:
        return list(features)

    def logits(self, maps: Sequence[Tensor], ops: ModuleType, scale: Tensor | None) -> Tensor:
        maps = [project(each, ops) for project, each in zip(self.project, maps, strict=True)]
        if self.fold:
            return self.of_sum(list(map(ops.linear, maps, self.fuse.by_stage(len(maps)))), self.fuse.norm, ops, scale)
        return convolve(self.classifier, self.fuse(ops.upsampled_cat(maps), ops, scale), ops)


class DaformerHead(Head):
    def __init__(self, config: ModelConfig, fold: bool) -> None:
        super().__init__(config, fold)
        width, stacked = config.head_width, len(self.project) * config.head_width
        self.direct = ConvNormRelu(stacked, width)
        self.depthwise = nn.ModuleList(ConvNormRelu(stacked, stacked, 3, step, stacked) for step in DILATIONS)
        self.pointwise = nn.ModuleList(ConvNormRelu(stacked, width) for _ in DILATIONS)
        self.fuse = ConvNormRelu((1 + len(DILATIONS)) * width, width, 3)

    def embed(self, features: Sequence[Tensor], ops: ModuleType) -> list[Tensor]:
        return super().embed(features, ops) + (
            self.direct.through_stages(self.project, features, ops) if self.fold else []
        )

    def logits(self, maps: Sequence[Tensor], ops: ModuleType, scale: Tensor | None) -> Tensor:
        if self.fold:
            maps, folded = maps[: len(self.project)], maps[len(self.project) :]
            direct = ops.batch_norm_relu(ops.upsampled_sum(folded), self.direct.norm)
            depthwise, pointwise = cast(tuple[list[ConvNormRelu], ...], (self.depthwise, self.pointwise))
            weights, mixers = ([each.conv.weight for each in layers] for layers in (depthwise, pointwise))
            mixed = ops.separable_branches(maps, weights, DILATIONS, [each.norm for each in depthwise], mixers)
            dilated = [ops.batch_norm_relu(x, each.norm) for x, each in zip(mixed, pointwise, strict=True)]
        else:
            x, pairs = ops.upsampled_cat(maps), zip(self.depthwise, self.pointwise, strict=True)
            direct, dilated = self.direct(x, ops), [second(first(x, ops), ops) for first, second in pairs]
        return convolve(self.classifier, self.fuse(torch.cat([direct, *dilated], -1), ops, scale), ops)


HEADS = {"segformer": SegformerHead, "mmseg": MmsegHead, "daformer": DaformerHead}

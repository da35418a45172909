"""The Mix Transformer (MiT). Activations are (batch, height, width, channels) throughout."""

from itertools import accumulate
from types import ModuleType
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from ..branches import Branches
from ..config import MitConfig
from ..initialisation import draw_normal, fan_out_std
from ..layers import LateBiasConv, LateBiasLinear, Unfinished
from ..resizing import at_least
from .encoder import Encoder, Progress
from .transformer import Attention, Block, names_in


class Downsample(nn.Module):
    def __init__(self, inputs: int, width: int, kernel: int, stride: int, padding: int, eps: float) -> None:
        super().__init__()
        self.conv = LateBiasConv(inputs, width, kernel, stride, padding)
        self.norm = nn.LayerNorm(width, eps=eps)
        self.least_side = kernel - 2 * padding

    def forward(self, x: Tensor, ops: ModuleType, dtype: torch.dtype) -> Tensor:
        # An image under 29 pixels still gets one key. An exported graph must be ready for one.
        if self.least_side > 1 and (torch.compiler.is_exporting() or min(x.shape[1:3]) < self.least_side):
            below, right = (at_least(0, self.least_side - side) for side in x.shape[1:3])
            x = pad(x, (0, 0, 0, right, 0, below))
        x, bias = self.conv.unfinished(x, ops)
        return ops.layer_norm(x, self.norm.weight, self.norm.bias, self.norm.eps, bias, dtype)


class MixFfn(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.expand = LateBiasLinear(width, hidden)
        self.depthwise = nn.Conv2d(hidden, hidden, 3, padding=1, groups=hidden)
        self.contract = LateBiasLinear(hidden, width)

    def forward(self, x: Tensor, ops: ModuleType) -> Unfinished:
        x, bias = self.expand.unfinished(x, ops)
        return self.contract.unfinished(ops.depthwise_gelu(x, self.depthwise.weight, self.depthwise.bias, bias), ops)


def _block(config: MitConfig, stage: int, index: int) -> Block:
    """Its keys and values come from a grid that is the stage's reduction times coarser."""
    width, reduction = config.widths[stage], config.reductions[stage]
    reduce = Downsample(width, width, reduction, reduction, 0, config.conv_norm_eps) if reduction > 1 else None
    attention, ffn = Attention(width, config.heads[stage], reduce), MixFfn(width, width * config.ffn_ratios[stage])
    index += sum(config.depths[:stage])
    return Block(attention, ffn, config.norm_eps, index, is_last=index == config.blocks - 1)


class Stage(nn.Module):
    def __init__(self, config: MitConfig, stage: int) -> None:
        super().__init__()
        inputs, kernel, stride = (config.widths[stage - 1], 3, 2) if stage else (3, 7, 4)
        self.embed = Downsample(inputs, config.widths[stage], kernel, stride, kernel // 2, config.conv_norm_eps)
        self.blocks = nn.ModuleList(_block(config, stage, index) for index in range(config.depths[stage]))
        self.norm = nn.LayerNorm(config.widths[stage], eps=config.norm_eps)

    def forward(self, inputs: Tensor, branches: Branches, path_scales: Tensor | None) -> Tensor:
        first, *later = *(cast(Block, block).attention_norm for block in self.blocks), self.norm
        x = self.embed(inputs, branches.ops, self.norm.weight.dtype)
        normed = branches.ops.layer_norm(x, first.weight, first.bias, first.eps, dtype=inputs.dtype)
        for block, next_norm in zip(self.blocks, later, strict=True):
            x, normed = block(x, normed, next_norm, branches, path_scales)
        return normed


class MixTransformer(Encoder):
    config: MitConfig

    def __init__(self, config: MitConfig, scale: float) -> None:
        super().__init__(config, scale)
        self.stages = nn.ModuleList(Stage(config, stage) for stage in range(len(config.widths)))
        self.apply(_initialise)

    def advance(self, progress: Progress, stop: int, branches: Branches, path_scales: Tensor | None) -> Progress:
        for stage, end in zip(self.stages, accumulate(self.config.depths), strict=True):
            if progress.blocks < end <= stop:
                x = stage(progress.stream, branches, path_scales)
                progress = Progress(progress.images, end, x, (*progress.maps, x))
        return progress

    def parameter_groups(self) -> list[list[str]]:
        """A later stage's embedding goes with its first block, and a stage's norm with its last."""
        groups: list[list[str]] = []
        for index, stage in enumerate(cast(list[Stage], self.stages)):
            embedding = names_in(stage.embed, f"stages.{index}.embed")
            blocks = [names_in(block, f"stages.{index}.blocks.{place}") for place, block in enumerate(stage.blocks)]
            blocks[-1] += names_in(stage.norm, f"stages.{index}.norm")
            groups += [embedding + blocks[0], *blocks[1:]] if index else [embedding, *blocks]
        return groups

    def decays(self, name: str) -> bool:
        return "norm" not in name  # as in DAFormer

    def saved_bytes(self, element_size: int) -> float:
        # A block keeps the stream twice in fp32, both norms, q, attention's output, and two of the Mix-FFN's wide maps.
        config = self.config
        stages = zip(config.widths, config.depths, config.ffn_ratios, config.strides, strict=True)
        return self.scale**2 * sum(
            depth * width * (8 + (4 + 2 * ratio) * element_size) / stride**2 for width, depth, ratio, stride in stages
        )


def _initialise(module: nn.Module) -> None:
    if isinstance(module, nn.Linear):
        draw_normal(module, std=0.02)
    elif isinstance(module, nn.Conv2d):
        draw_normal(module, std=fan_out_std(module) * module.groups**0.5)

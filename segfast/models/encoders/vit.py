"""DINOv2's vision transformer. The stream is (batch, 1 + patches, channels), with the class token first."""

from types import ModuleType
from typing import cast

import torch
from torch import Tensor, nn

from segfast_kernels.products.constants import derived

from ..branches import Branches
from ..config import VitConfig
from ..initialisation import draw_normal
from ..layers import LateBiasLinear, Linear, Unfinished
from ..resizing import resized
from .encoder import Encoder, Progress
from .transformer import Attention, Block, names_in


class ScaledLinear(LateBiasLinear):
    """A linear layer and its LayerScale, as one product.

    The gains stay parameters of their own: they run from 0.1 to 8 by block, and folding them in for good would change
    each block's learning rate by as much.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self.gain = nn.Parameter(torch.ones(outputs))

    def unfinished(self, x: Tensor, ops: ModuleType) -> Unfinished:
        weight = derived(_scaled, self.weight, self.gain)
        now, later = ops.split_bias(x, self.bias * self.gain)
        return Unfinished(ops.linear(x, weight, now), later)


class Ffn(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.expand = Linear(width, hidden)
        self.contract = ScaledLinear(hidden, width)

    def forward(self, x: Tensor, ops: ModuleType) -> Unfinished:
        return self.contract.unfinished(ops.linear_gelu(x, self.expand.weight, self.expand.bias), ops)


class Embedding(nn.Module):
    def __init__(self, config: VitConfig) -> None:
        super().__init__()
        self.patch = config.patch
        self.project = Linear(3 * config.patch**2, config.width)  # of a patch's (rows, columns, colours)
        self.class_token = nn.Parameter(torch.zeros(config.width))  # with its position added
        self.positions = nn.Parameter(torch.zeros(config.grid, config.grid, config.width))

    def forward(self, pixels: Tensor, ops: ModuleType) -> Tensor:
        batch, height, width, _ = pixels.shape
        rows, columns = height // self.patch, width // self.patch
        patches = pixels.view(batch, rows, self.patch, columns, 3 * self.patch).transpose(2, 3).flatten(3)
        tokens = self.project(patches, ops) + derived(_on_grid, self.positions, size=(rows, columns))
        return torch.cat([self.class_token.expand(batch, 1, -1), tokens.flatten(1, 2)], 1)


class VisionTransformer(Encoder):
    config: VitConfig

    def __init__(self, config: VitConfig, scale: float) -> None:
        super().__init__(config, scale)
        self.embed = Embedding(config)
        self.blocks = nn.ModuleList(_block(config, index) for index in range(config.blocks))
        self.norm = nn.LayerNorm(config.width, eps=config.norm_eps)
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                draw_normal(layer, std=0.02)
        if not self.embed.positions.is_meta:
            nn.init.normal_(self.embed.positions, std=0.02)

    def advance(self, progress: Progress, stop: int, branches: Branches, path_scales: Tensor | None) -> Progress:
        """Until the end, the maps are plain copies of the stream: the norm that they share may still be learning."""
        if stop == progress.blocks:
            return progress
        dtype = self.operand_dtype

        def normalised(x: Tensor, norm: nn.LayerNorm) -> Tensor:
            return branches.ops.layer_norm(x, norm.weight, norm.bias, norm.eps, dtype=dtype)

        norms = [*(cast(Block, block).attention_norm for block in self.blocks), self.norm]
        x, maps = progress.stream if progress.blocks else self.embed(progress.stream, branches.ops), progress.maps
        normed = normalised(x, norms[progress.blocks])
        for index in range(progress.blocks, stop):
            x, normed = self.blocks[index](x, normed, norms[index + 1], branches, path_scales)
            maps += (x,) if index + 1 in self.config.taps else ()
        if stop == self.config.blocks:
            grid = [side // self.config.patch for side in self.input_size(*progress.images.shape[2:])]
            streams = *(normalised(each, self.norm) for each in maps[:-1]), normed
            maps = tuple(each[:, 1:].unflatten(1, grid) for each in streams)
        return Progress(progress.images, stop, x, maps)

    def parameter_groups(self) -> list[list[str]]:
        blocks = [names_in(block, f"blocks.{index}") for index, block in enumerate(self.blocks)]
        blocks[-1] += names_in(self.norm, "norm")
        return [names_in(self.embed, "embed"), *blocks]

    def saved_bytes(self, element_size: int) -> float:
        # A block keeps the stream twice in fp32, both norms, q, k, v, attention's output, and two wide maps.
        config = self.config
        a_token = config.width * (8 + (6 + 2 * config.ffn_ratio) * element_size)
        return (config.blocks - self.frozen_blocks) * a_token * (self.scale / config.patch) ** 2


def _scaled(weight: Tensor, gain: Tensor) -> Tensor:
    return (weight * gain[:, None]).to(weight.dtype)


def _on_grid(positions: Tensor, size: tuple[int, int]) -> Tensor:
    """As in transformers: bicubically, without antialiasing."""
    return resized(positions[None].permute(0, 3, 1, 2), size, "bicubic").permute(0, 2, 3, 1)


def _block(config: VitConfig, index: int) -> Block:
    attention = Attention(config.width, config.heads, out=ScaledLinear)
    ffn = Ffn(config.width, config.ffn_ratio * config.width)
    return Block(attention, ffn, config.norm_eps, index, is_last=index == config.blocks - 1)

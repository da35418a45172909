"""The Mix Transformer (MiT). Activations are (batch, height, width, channels) throughout.

Each residual update is added by the same op that computes the next LayerNorm, so blocks pass on the stream and
its normalised form together.
"""

from types import ModuleType
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from segfast_kernels.autocast import operand_dtype

from .branches import Branches
from .config import EncoderConfig
from .initialisation import draw_normal, fan_out_std
from .layers import LateBiasConv, LateBiasLinear, Unfinished


class Downsample(nn.Module):
    def __init__(self, inputs: int, width: int, kernel: int, stride: int, padding: int, eps: float) -> None:
        super().__init__()
        self.conv = LateBiasConv(inputs, width, kernel, stride, padding)
        self.norm = nn.LayerNorm(width, eps=eps)
        self.least_side = kernel - 2 * padding

    def forward(self, x: Tensor, ops: ModuleType, dtype: torch.dtype) -> Tensor:
        if min(x.shape[1], x.shape[2]) < self.least_side:  # an image under 29 pixels still gets one key
            x = pad(x, (0, 0, 0, max(0, self.least_side - x.shape[2]), 0, max(0, self.least_side - x.shape[1])))
        x, bias = self.conv.unfinished(x, ops)
        return ops.layer_norm(x, self.norm.weight, self.norm.bias, self.norm.eps, bias, dtype)


class Attention(nn.Module):
    """Every pixel is a query. Keys and values come from a grid that is `reduction` times coarser."""

    def __init__(self, width: int, heads: int, reduction: int, eps: float) -> None:
        super().__init__()
        self.heads = heads
        self.reduce = Downsample(width, width, reduction, reduction, 0, eps) if reduction > 1 else None
        self.q = nn.Linear(width, width)
        self.kv = nn.Linear(width, 2 * width)
        self.out = LateBiasLinear(width, width)

    def forward(self, x: Tensor, branches: Branches, is_last: bool) -> Unfinished:
        coarse = x if self.reduce is None else self.reduce(x, branches.ops, x.dtype)
        k, v = branches.ops.split_heads(self.kv(coarse.flatten(1, 2)), self.heads)
        x, attend = (branches.for_head(x), branches.attend_last) if is_last else (x, branches.attend)
        q = self.q(x.flatten(1, 2)).unflatten(2, (self.heads, -1)).transpose(1, 2)
        return self.out.unfinished(attend(q, k, v).transpose(1, 2).reshape(x.shape), branches.ops)


class MixFfn(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.expand = LateBiasLinear(width, hidden)
        self.depthwise = nn.Conv2d(hidden, hidden, 3, padding=1, groups=hidden)
        self.contract = LateBiasLinear(hidden, width)

    def forward(self, x: Tensor, ops: ModuleType) -> Unfinished:
        x, bias = self.expand.unfinished(x, ops, "depthwise")
        return self.contract.unfinished(ops.depthwise_gelu(x, self.depthwise.weight, self.depthwise.bias, bias), ops)


class Block(nn.Module):
    def __init__(self, config: EncoderConfig, stage: int, index: int) -> None:
        super().__init__()
        width = config.widths[stage]
        self.index = sum(config.depths[:stage]) + index
        self.is_last = self.index == sum(config.depths) - 1
        self.attention_norm = nn.LayerNorm(width, eps=config.norm_eps)
        self.attention = Attention(width, config.heads[stage], config.reductions[stage], config.conv_norm_eps)
        self.ffn_norm = nn.LayerNorm(width, eps=config.norm_eps)
        self.ffn = MixFfn(width, width * config.ffn_ratios[stage])

    def forward(
        self, x: Tensor, normed: Tensor, next_norm: nn.LayerNorm, branches: Branches, path_scales: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """`normed` is attention_norm(x). The results are the new x, and next_norm of it."""

        def add(x: Tensor, update: Unfinished, norm: nn.LayerNorm, path: int) -> tuple[Tensor, Tensor]:
            scale = None if path_scales is None else path_scales[: x.shape[0], self.index, path]
            product, bias = update
            return branches.ops.add_layer_norm(x, product, norm.weight, norm.bias, norm.eps, bias, scale, product.dtype)

        attended = self.attention(normed, branches, self.is_last)
        x, normed = add(branches.for_head(x) if self.is_last else x, attended, self.ffn_norm, 0)
        return add(x, self.ffn(normed, branches.ops), next_norm, 1)


class Stage(nn.Module):
    def __init__(self, config: EncoderConfig, stage: int) -> None:
        super().__init__()
        inputs, kernel, stride = (config.widths[stage - 1], 3, 2) if stage else (3, 7, 4)
        self.embed = Downsample(inputs, config.widths[stage], kernel, stride, kernel // 2, config.conv_norm_eps)
        self.blocks = nn.ModuleList(Block(config, stage, index) for index in range(config.depths[stage]))
        self.norm = nn.LayerNorm(config.widths[stage], eps=config.norm_eps)

    def forward(self, inputs: Tensor, branches: Branches, path_scales: Tensor | None) -> Tensor:
        first, *later = *(cast(Block, block).attention_norm for block in self.blocks), self.norm
        x = self.embed(inputs, branches.ops, self.norm.weight.dtype)
        normed = branches.ops.layer_norm(x, first.weight, first.bias, first.eps, dtype=inputs.dtype)
        for block, next_norm in zip(self.blocks, later, strict=True):
            x, normed = block(x, normed, next_norm, branches, path_scales)
        return normed


class Encoder(nn.Module):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.stages = nn.ModuleList(Stage(config, stage) for stage in range(len(config.widths)))
        self.apply(_initialise)

    @property
    def stream_dtype(self) -> torch.dtype:
        """The residual stream keeps the norms' precision, however the matrices are cast."""
        return cast(Stage, self.stages[0]).norm.weight.dtype

    def forward(self, images: Tensor, branches: Branches, path_scales: Tensor | None = None) -> list[Tensor]:
        """(batch, 3, H, W) -> the items that the head reads, at strides 4, 8, 16 and 32.

        `path_scales` is drop-path's factor on each residual update: (batch, blocks, 2).
        """
        dtype = operand_dtype(cast(Stage, self.stages[0]).embed.conv.weight)
        x = images.permute(0, 2, 3, 1).to(dtype, memory_format=torch.contiguous_format).contiguous()
        features = []
        for stage in self.stages:
            x = stage(x, branches, path_scales)
            features.append(x)
        return [*(branches.for_head(feature) for feature in features[:-1]), x]


def _initialise(module: nn.Module) -> None:
    if isinstance(module, nn.Linear):
        draw_normal(module, std=0.02)
    elif isinstance(module, nn.Conv2d):
        draw_normal(module, std=fan_out_std(module) * module.groups**0.5)

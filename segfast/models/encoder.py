"""The Mix Transformer (MiT). Activations are (batch, height, width, channels) throughout."""

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, pad

from .branches import Branches
from .config import EncoderConfig
from .initialisation import draw_normal, fan_out_std


def convolve(convolution: nn.Module, x: Tensor) -> Tensor:
    """Both permutes are views: to the convolution, `x` is a channels-last tensor."""
    return convolution(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class Downsample(nn.Module):
    def __init__(self, inputs: int, width: int, kernel: int, stride: int, padding: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, width, kernel, stride, padding)
        self.norm = nn.LayerNorm(width, eps=1e-5)
        self.least_side = kernel - 2 * padding

    def forward(self, x: Tensor) -> Tensor:
        if min(x.shape[1], x.shape[2]) < self.least_side:  # an image under 29 pixels still gets one key
            x = pad(x, (0, 0, 0, max(0, self.least_side - x.shape[2]), 0, max(0, self.least_side - x.shape[1])))
        # Under autocast, the residual stream that starts here keeps the weights' precision.
        return self.norm(convolve(self.conv, x).to(self.norm.weight.dtype))


class Attention(nn.Module):
    """Every pixel is a query. Keys and values come from a grid that is `reduction` times coarser."""

    def __init__(self, width: int, heads: int, reduction: int) -> None:
        super().__init__()
        self.heads = heads
        self.reduce = Downsample(width, width, reduction, reduction, 0) if reduction > 1 else nn.Identity()
        self.q = nn.Linear(width, width)
        self.kv = nn.Linear(width, 2 * width)
        self.out = nn.Linear(width, width)

    def forward(self, x: Tensor, branches: Branches, is_last: bool) -> Tensor:
        k, v = self.kv(self.reduce(x).flatten(1, 2)).unflatten(2, (2, self.heads, -1)).unbind(2)
        x, attend = (branches.for_head(x), branches.attend_last) if is_last else (x, branches.attend)
        q = self.q(x.flatten(1, 2)).unflatten(2, (self.heads, -1))
        attended = attend(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2))
        return self.out(attended.transpose(1, 2).reshape(x.shape))


class MixFfn(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.expand = nn.Linear(width, hidden)
        self.depthwise = nn.Conv2d(hidden, hidden, 3, padding=1, groups=hidden)
        self.contract = nn.Linear(hidden, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.contract(gelu(convolve(self.depthwise, self.expand(x))))


class Block(nn.Module):
    def __init__(self, config: EncoderConfig, stage: int, index: int) -> None:
        super().__init__()
        width = config.widths[stage]
        self.index = sum(config.depths[:stage]) + index
        self.is_last = self.index == sum(config.depths) - 1
        self.attention_norm = nn.LayerNorm(width, eps=config.norm_eps)
        self.attention = Attention(width, config.heads[stage], config.reductions[stage])
        self.ffn_norm = nn.LayerNorm(width, eps=config.norm_eps)
        self.ffn = MixFfn(width, width * config.ffn_ratios[stage])

    def forward(self, x: Tensor, branches: Branches, path_scales: Tensor | None) -> Tensor:
        attended = self.attention(self.attention_norm(x), branches, self.is_last)
        x = self._add(branches.for_head(x) if self.is_last else x, attended, path_scales, 0)
        return self._add(x, self.ffn(self.ffn_norm(x)), path_scales, 1)

    def _add(self, x: Tensor, update: Tensor, path_scales: Tensor | None, path: int) -> Tensor:
        if path_scales is None:
            return x + update
        return torch.addcmul(x, update, path_scales[: x.shape[0], self.index, path, None, None, None])


class Stage(nn.Module):
    def __init__(self, config: EncoderConfig, stage: int) -> None:
        super().__init__()
        inputs, kernel, stride = (config.widths[stage - 1], 3, 2) if stage else (3, 7, 4)
        self.embed = Downsample(inputs, config.widths[stage], kernel, stride, kernel // 2)
        self.blocks = nn.ModuleList(Block(config, stage, index) for index in range(config.depths[stage]))
        self.norm = nn.LayerNorm(config.widths[stage], eps=config.norm_eps)

    def forward(self, x: Tensor, branches: Branches, path_scales: Tensor | None) -> Tensor:
        x = self.embed(x)
        for block in self.blocks:
            x = block(x, branches, path_scales)
        return self.norm(x)


class Encoder(nn.Module):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.stages = nn.ModuleList(Stage(config, stage) for stage in range(len(config.widths)))
        self.apply(_initialise)

    def forward(self, images: Tensor, branches: Branches, path_scales: Tensor | None = None) -> list[Tensor]:
        """(batch, 3, H, W) -> the items that the head reads, at strides 4, 8, 16 and 32.

        `path_scales` is drop-path's factor on each residual update: (batch, blocks, 2).
        """
        x = images.permute(0, 2, 3, 1).contiguous()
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

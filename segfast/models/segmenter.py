"""An encoder and a head: the model that users get."""

from collections.abc import Sequence
from types import ModuleType

import torch
from torch import Tensor, nn

import segfast_kernels

from .branches import Branches, ColourAndDepth
from .config import ModelConfig
from .encoder import Encoder
from .heads import HEADS
from .inputs import Normalise, inverse_depth
from .precision import is_dense_convolution


class Segmenter(nn.Module):
    checked_ops: ModuleType | None = None  # takes the kernels' place during a self-check

    def __init__(self, config: ModelConfig, fused: bool = True) -> None:
        super().__init__()
        self.config, self.fused = config, fused
        self.normalise = Normalise(config)
        self.encoder = Encoder(config.encoder)
        self.head = HEADS[config.head](config, fold=fused)
        for layer in self.modules():
            if is_dense_convolution(layer):  # laid out as the maps are, or each call would transpose it
                layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)

    @property
    def ops(self) -> ModuleType:
        return (self.checked_ops or segfast_kernels) if self.fused else segfast_kernels.reference

    def forward(self, images: Tensor, depth: Tensor | None = None) -> Tensor:
        """Normalised (batch, 3, H, W) -> logits at stride 4.

        An RGB-D model also takes `depth`: inverse depth from 0 to 1, (batch, 1, H, W), or the same
        already repeated to three channels and normalised.
        """
        inputs, branches = self.streams(images, depth)
        noise = torch.rand(inputs.shape[0], self.noise_size, device=inputs.device) if self.training else None
        (logits,), _ = self.segment(inputs, branches, noise)
        return logits

    def inverse_depth(self, metres: Tensor) -> Tensor:
        """Depth in metres, with holes as 0 or NaN, as `forward` takes it."""
        if self.config.near is None:
            raise ValueError("this model takes colour only")
        return inverse_depth(metres, self.config.near)

    def streams(self, images: Tensor, depth: Tensor | None = None) -> tuple[Tensor, Branches]:
        """The encoder's batch for these inputs, and how its items attend to each other."""
        if images.ndim != 4 or images.shape[1] != 3:
            raise ValueError(f"images must be (batch, 3, height, width), but is {tuple(images.shape)}")
        if (depth is not None) != self.config.takes_depth:
            raise ValueError(
                "depth is needed by this RGB-D model" if depth is None else "depth is of no use to this RGB model"
            )
        if depth is None:
            return images, Branches(self.ops)
        if depth.shape != images.shape and depth.shape != images[:, :1].shape:
            raise ValueError(f"depth must be {tuple(images[:, :1].shape)}, but is {tuple(depth.shape)}")
        depth = self.normalise(255 * depth) if depth.shape[1] == 1 else depth
        return torch.cat([images, depth.to(images.dtype)]), ColourAndDepth(self.ops, self.config.fusion == "cross")

    @property
    def noise_size(self) -> int:
        """How many uniform draws decide one item's drop-path and dropout."""
        return 2 * sum(self.config.encoder.depths) + self.config.head_width

    def segment(self, inputs: Tensor, branches: Branches, noise: Tensor | None = None) -> tuple[list[Tensor], Tensor]:
        """Logits for each of the head's batches, and the last stage's features.

        `noise` is (batch, noise_size) uniform draws; without it nothing drops. Taking them as an
        argument is what lets every order of the branches see the same ones.
        """
        features = self.encode(inputs, branches, noise)
        count = branches.head_batches
        scales: Sequence[Tensor | None] = [None] * count
        if noise is not None:
            scales = _keep(branches.for_head(noise)[:, -self.config.head_width :], self.config.dropout).chunk(count)
        return self.head(features, branches.ops, scales), features[-1]

    def encode(self, inputs: Tensor, branches: Branches, noise: Tensor | None = None) -> list[Tensor]:
        if noise is None:
            return self.encoder(inputs, branches)
        blocks = sum(self.config.encoder.depths)
        rates = torch.linspace(0, self.config.drop_path, blocks, device=noise.device)[:, None]
        path_scales = _keep(noise[:, : 2 * blocks].unflatten(1, (blocks, 2)), rates)
        return self.encoder(inputs, branches, path_scales.to(self.encoder.stream_dtype))


def _keep(draws: Tensor, drop_rate: Tensor | float) -> Tensor:
    """0 for what drops, and for the rest the factor that keeps the mean."""
    return (draws >= drop_rate) / (1 - drop_rate)

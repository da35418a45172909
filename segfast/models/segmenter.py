"""An encoder and a head: the model that users get."""

from collections.abc import Sequence
from types import ModuleType

import torch
from torch import Tensor, nn

import segfast_kernels

from .branches import Branches, ColourAndDepth
from .config import ModelConfig
from .dropping import keep_factors
from .encoders import Progress, build_encoder
from .heads import HEADS
from .inputs import Normalise, inverse_depth
from .light_head import LightHead
from .precision import is_dense_convolution
from .resizing import resized

LOGIT_STRIDE = 4  # in pixels of the image as it is given, whatever the encoder and the scale
_SAVED_MAPS = {"daformer": 42, "segformer": 4, "mmseg": 7, "light": 10}  # each of the head's width


class Segmenter(nn.Module):
    def __init__(self, config: ModelConfig, fused: bool = True) -> None:
        super().__init__()
        self.config, self.fused = config, fused
        self.normalise = Normalise(config)
        self.encoder = build_encoder(config.encoder, config.scale)
        self.head = LightHead(config) if config.head == "light" else HEADS[config.head](config, fold=fused)
        for layer in self.modules():
            if is_dense_convolution(layer):  # laid out as the maps are, or each call would transpose it
                layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)

    @property
    def ops(self) -> ModuleType:
        return segfast_kernels if self.fused else segfast_kernels.reference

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
        return self.encoder.noise_size + self.config.head_width

    def saved_bytes(self, element_size: int) -> float:
        """An estimate of what the backward pass keeps for each pixel of the input."""
        config = self.config
        stride = LOGIT_STRIDE if config.head == "light" else config.encoder.strides[0] / config.scale
        head = _SAVED_MAPS[config.head] * config.head_width * element_size / stride**2
        return self.encoder.saved_bytes(element_size) + head

    def segment(
        self, inputs: Tensor | Progress, branches: Branches, noise: Tensor | None = None
    ) -> tuple[list[Tensor], Tensor]:
        """Logits for each of the head's batches, and the encoder's last map.

        `noise` is (batch, noise_size) uniform draws; without it nothing drops. Taking them as an
        argument is what lets every order of the branches see the same ones.
        """
        features = self.encode(inputs, branches, noise)
        count = branches.head_batches
        scales: Sequence[Tensor | None] = [None] * count
        if noise is not None and self.config.dropout:
            draws = branches.for_head(noise)[:, self.encoder.noise_size :]
            scales = keep_factors(draws, self.config.dropout).chunk(count)
        images = inputs.images if isinstance(inputs, Progress) else inputs
        if isinstance(self.head, LightHead):
            return self.head(branches.for_head(images), features, branches.ops, scales), features[-1]
        logits = self.head(features, branches.ops, scales)
        if self.encoder.resizes:
            size = [(side + LOGIT_STRIDE - 1) // LOGIT_STRIDE for side in images.shape[2:]]
            logits = [resized(part, size) for part in logits]
        return logits, features[-1]

    def encode(self, inputs: Tensor | Progress, branches: Branches, noise: Tensor | None = None) -> list[Tensor]:
        draws = None if noise is None else noise[:, : self.encoder.noise_size]
        return self.encoder(inputs, branches, draws, self.config.drop_path)

"""From pixel values and metres to what the encoder takes."""

import torch
from torch import Tensor, nn

from .config import ModelConfig


def inverse_depth(metres: Tensor, near: float) -> Tensor:
    """clamp(near / metres, 0, 1). Holes, which are NaN or not positive, give 0."""
    return torch.where(metres > 0, near / metres, 0).clamp(max=1)


class Normalise(nn.Module):
    """RGB from 0 to 255 -> zero mean and unit deviation. One channel is repeated to three."""

    mean: Tensor
    std: Tensor

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        for name, values in (("mean", config.mean), ("std", config.std)):
            self.register_buffer(name, torch.tensor(values, device="cpu").view(3, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std

"""BatchNorm, ReLU and channel dropout in plain PyTorch. Maps are (batch, height, width, channels)."""

from torch import Tensor, nn


def batch_norm_relu(x: Tensor, norm: nn.BatchNorm2d, scale: Tensor | None = None) -> Tensor:
    out = norm(x.permute(0, 3, 1, 2)).relu_().permute(0, 2, 3, 1)
    return out if scale is None else out * scale.detach().to(out.dtype)[:, None, None]

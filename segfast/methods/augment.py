"""Colour and blur augmentation of a batch, on its device. Images are float RGB from 0 to 255.

Each function takes uniform draws, (batch, its *_DRAWS), and leaves an image alone where they say so.
"""

import torch
from torch import Tensor
from torch.nn.functional import conv2d, pad

from segfast_kernels import autocast

JITTER_DRAWS = 5
BLUR_DRAWS = 2
DISTORT_DRAWS = 9
BLUR_RADIUS = 5  # over four of the widest sigma


def jitter(images: Tensor, draws: Tensor, strength: float = 0.2, probability: float = 0.8) -> Tensor:
    """DAFormer's: brightness, contrast, saturation and hue, each by up to `strength`."""
    chance, amounts = _per_image(draws[:, :1])[0], _per_image(2 * strength * draws[:, 1:] - strength)
    brightness, contrast, saturation, hue = amounts
    changed = _clamp(_clamp(images + 255 * brightness) * (1 + contrast))
    return torch.where(chance < probability, shift_colours(changed, 1 + saturation, hue), images)


def distort(images: Tensor, draws: Tensor) -> Tensor:
    """SegFormer's: each with probability 0.5, brightness ±32, contrast and saturation ±50%, and hue ±36°."""
    brightness, contrast, saturation, hue = _per_image((2 * draws[:, :4] - 1) * (draws[:, 4:8] < 0.5))
    contrast_first = _per_image(draws[:, 8:])[0] < 0.5
    images = _clamp(images + 32 * brightness)
    images = _clamp(images * (1 + contrast / 2 * contrast_first))
    images = shift_colours(images, 1 + saturation / 2, hue / 10)
    return _clamp(images * (1 + contrast / 2 * ~contrast_first))


def blur(images: Tensor, draws: Tensor, probability: float = 0.5) -> Tensor:
    """A Gaussian of σ from 0.15 to 1.15."""
    offsets = torch.arange(-BLUR_RADIUS, BLUR_RADIUS + 1, device=images.device)
    sigma = 0.15 + draws[:, 1:].to(images.dtype)
    taps = (-0.5 * (offsets / sigma).square()).softmax(1).repeat_interleave(3, 0)
    planes = pad(images, (BLUR_RADIUS,) * 4, mode="reflect").flatten(0, 1)[None]
    with autocast.suspended(images.device):
        for kernel in (taps[:, None, :, None], taps[:, None, None, :]):
            planes = conv2d(planes, kernel, groups=len(taps))
    return torch.where(_per_image(draws[:, :1])[0] < probability, planes.reshape(images.shape), images)


def shift_colours(images: Tensor, saturation_factor: Tensor, hue_turns: Tensor) -> Tensor:
    """Scale HSV saturation and turn the hue."""
    red, green, blue = images.split(1, 1)
    value = images.amax(1, keepdim=True)
    chroma = value - images.amin(1, keepdim=True)
    sixths = torch.where(
        value == red, green - blue, torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    ) / chroma.clamp(min=1e-6)
    # Red, green and blue are full within a sixth of a turn of 0, 2 and 4 sixths, and least beyond two.
    centres = torch.arange(0, 6, 2, device=images.device)[:, None, None]
    distance = ((sixths + 6 * hue_turns - centres + 3) % 6 - 3).abs()
    return value - torch.minimum(chroma * saturation_factor, value) * (distance - 1).clamp(0, 1)


def _per_image(draws: Tensor) -> tuple[Tensor, ...]:
    return draws[:, :, None, None].split(1, 1)


def _clamp(images: Tensor) -> Tensor:
    return images.clamp(0, 255)

"""The amplitude swap in plain PyTorch. Images are (batch, channels, height, width)."""

import torch
from torch import Tensor

from .arguments import ROUNDING, ZERO_OFF_AXES, ZERO_ON_AXES, as_dtype, mean_style, target_amplitude, working_dtype
from .style import Style


def amplitude_style(images: Tensor, beta: float) -> Style:
    return mean_style(images, beta, _window_amplitude)


def amplitude_swap(source: Tensor, target: Tensor | Style, beta: float) -> Tensor:
    amplitude = target_amplitude(source, target, beta, _window_amplitude)
    if amplitude is None:
        return source.clone()
    images = source.to(working_dtype(source))
    height, width = images.shape[2:]
    amplitude = amplitude[:, :, :height]  # in an even height, the frequencies ±height / 2 are one row
    u = torch.arange(amplitude.shape[2], device=images.device)[:, None] - amplitude.shape[2] // 2
    v = torch.arange(amplitude.shape[3], device=images.device)

    spectrum = torch.fft.rfft2(images, norm="forward")
    bins = spectrum[..., u, v]
    rounding = ROUNDING[images.dtype] * images.square().mean((2, 3), keepdim=True).sqrt()
    is_zero = bins.abs() <= rounding * torch.where(u * v == 0, ZERO_ON_AXES, ZERO_OFF_AXES)
    spectrum[..., u, v] = torch.polar(amplitude, torch.where(is_zero, 1, bins).angle())
    return as_dtype(torch.fft.irfft2(spectrum, (height, width), norm="forward"), source.dtype)


def _window_amplitude(images: Tensor, rows: int, columns: int) -> Tensor:
    spectrum = torch.fft.rfft2(images.to(working_dtype(images)), norm="forward")
    return spectrum[:, :, torch.arange(-rows, rows + 1, device=images.device), : columns + 1].abs()

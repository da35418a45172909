"""Argument checks and number formats, shared by the amplitude ops and their plain definitions."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from .. import autocast
from .style import Style

# (images, row radius, column radius) -> (batch, channels, 2·row radius + 1, column radius + 1)
Measure = Callable[[Tensor, int, int], Tensor]

# A bin is zero, and so has phase 0, up to this many roundings of its plane's root mean square.
# An image's mean leaks rounding error along the two frequency axes, so they get more room.
ZERO_ON_AXES = 8.0
ZERO_OFF_AXES = 1.0
# float64 has digits to spare, and needs them: at sizes with large prime factors its FFTs leak over 8 epsilons.
ROUNDING = {torch.float32: torch.finfo(torch.float32).eps, torch.float64: 256 * torch.finfo(torch.float64).eps}


def mean_style(images: Tensor, beta: float, measure: Measure) -> Style:
    check_images("images", images)
    if images.shape[0] == 0:
        raise ValueError("images must hold at least one image")
    return Style(measure(images, *_radii(images, beta)).mT.mean(0).mT)  # keeps new_amplitude's layout


def target_amplitude(source: Tensor, target: Tensor | Style, beta: float, measure: Measure) -> Tensor | None:
    """The amplitudes that source's window takes, with a batch of 1 or source's. None if nothing changes."""
    check_images("source", source)
    rows, columns = _radii(source, beta)
    if isinstance(target, Style):
        if target.amplitude.ndim != 3 or target.amplitude.shape[1] % 2 == 0:
            raise ValueError(f"target's amplitude is no window: {tuple(target.amplitude.shape)}")
        given = target.amplitude[None]
        reach = given.shape[2] // 2, given.shape[3] - 1
        remedy = "Make the style with a larger beta or larger images, or lower beta"
    else:
        given = target[None] if isinstance(target, Tensor) and target.ndim == 3 else target
        check_images("target", given)
        if autocast.operand_dtype(given) != autocast.operand_dtype(source):
            raise TypeError(f"target is {given.dtype}, but source is {source.dtype}")
        reach = given.shape[2] // 2, given.shape[3] // 2
        remedy = "Use a larger target, or lower beta"
    if given.device != source.device:
        raise ValueError(f"target is on {given.device}, but source is on {source.device}")
    if given.shape[1] != source.shape[1]:
        raise ValueError(f"target has {given.shape[1]} channels, but source has {source.shape[1]}")
    if given.shape[0] != 1 and given.shape[0] != source.shape[0]:
        raise ValueError(f"target must hold 1 image or source's {source.shape[0]}, but has {given.shape[0]}")
    if rows > reach[0] or columns > reach[1]:
        raise ValueError(
            f"target holds frequencies up to {reach}, but beta={beta} on this source "
            f"swaps them up to {(rows, columns)}. {remedy}"
        )
    if beta == 0 or source.numel() == 0:
        return None
    if isinstance(target, Style):
        return given[..., reach[0] - rows : reach[0] + rows + 1, : columns + 1].to(working_dtype(source))
    return measure(given, rows, columns)


def new_amplitude(images: Tensor, rows: int, columns: int) -> Tensor:
    """Stored column by column, which is how transforms along the height write and read it."""
    return images.new_empty(*images.shape[:2], columns + 1, 2 * rows + 1, dtype=working_dtype(images)).mT


def working_dtype(images: Tensor) -> torch.dtype:
    """The narrowest float, from fp32 up, that holds the images' values."""
    return torch.float32 if images.dtype == torch.float32 or images.element_size() <= 2 else torch.float64


def as_dtype(images: Tensor, dtype: torch.dtype) -> Tensor:
    """Floats are only cast. Integers are rounded and clamped, so they never wrap."""
    if not dtype.is_floating_point:
        images = images.round().clamp_(torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return images.to(dtype)


def _radii(images: Tensor, beta: float) -> tuple[int, int]:
    if not 0 <= beta <= 1:
        raise ValueError(f"beta must lie between 0 and 1, but is {beta}")
    height, width = images.shape[2:]
    radius = math.floor(beta * min(height, width))
    return min(radius, height // 2), min(radius, width // 2)


def check_images(name: str, images: Tensor) -> None:
    if not isinstance(images, Tensor):
        raise TypeError(f"{name} must be a tensor, but is a {type(images).__name__}")
    if images.ndim != 4 or min(images.shape[1], images.shape[2], images.shape[3]) == 0:
        raise ValueError(f"{name} must be (batch, channels, height, width), but is {tuple(images.shape)}")
    if images.is_complex() or images.dtype == torch.bool:
        raise TypeError(f"{name} must hold real numbers, but is {images.dtype}")

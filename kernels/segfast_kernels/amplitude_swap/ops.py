"""The amplitude ops. Images are (batch, channels, height, width), with any strides and any real dtype."""

import torch
from torch import Tensor

from .. import backends
from . import cuda, reference, separable
from .arguments import mean_style, new_amplitude, target_amplitude
from .style import Style


def amplitude_style(images: Tensor, beta: float) -> Style:
    """The images' mean amplitude, in the window that `amplitude_swap` takes at this beta."""
    if _needs_gradient(images):
        return reference.amplitude_style(images, beta)
    return mean_style(images, beta, torch.ops.segfast.window_amplitude)


def amplitude_swap(source: Tensor, target: Tensor | Style, beta: float) -> Tensor:
    """Give frequencies up to floor(beta·min(height, width)) the target's amplitude, keeping their phase.

    `target` is one image, one per source image, or a Style. Swap raw values, and normalise afterwards.
    """
    if _needs_gradient(source) or _needs_gradient(target.amplitude if isinstance(target, Style) else target):
        return reference.amplitude_swap(source, target, beta)
    amplitude = target_amplitude(source, target, beta, torch.ops.segfast.window_amplitude)
    return source.clone() if amplitude is None else torch.ops.segfast.swap_amplitude(source, amplitude)


def _needs_gradient(value: object) -> bool:
    """The kernels serve augmentation and have no backward. The plain definition has one."""
    return isinstance(value, Tensor) and value.requires_grad and torch.is_grad_enabled()


def _runs_kernel(images: Tensor) -> bool:
    usable = "amplitude swap" not in backends.withheld and backends.library_obstacle(images.device) is None
    return usable and images.dtype in cuda.DTYPES


def _window_amplitude(images: Tensor, rows: int, columns: int) -> Tensor:
    if _runs_kernel(images) and cuda.is_small_window(images, rows, columns):
        return cuda.window_amplitude(images, rows)
    return separable.window_amplitude(images, rows, columns)


def _swap_amplitude(source: Tensor, amplitude: Tensor) -> Tensor:
    return (cuda.swap_amplitude if _runs_kernel(source) else separable.swap_amplitude)(source, amplitude)


torch.library.define("segfast::window_amplitude", "(Tensor images, SymInt rows, SymInt columns) -> Tensor")
torch.library.define("segfast::swap_amplitude", "(Tensor source, Tensor amplitude) -> Tensor")
torch.library.impl("segfast::window_amplitude", "default", _window_amplitude)
torch.library.impl("segfast::swap_amplitude", "default", _swap_amplitude)
torch.library.register_fake("segfast::window_amplitude", new_amplitude)
torch.library.register_fake("segfast::swap_amplitude", lambda source, _: source.new_empty(source.shape))

"""The amplitude ops. Images are (batch, channels, height, width), with any strides and any real dtype."""

from functools import partial

import torch
from torch import Tensor

from .. import operators
from ..dispatch import Backend, Op
from . import cuda, reference, separable
from .arguments import check_images, mean_style, new_amplitude, target_amplitude
from .style import Style


def amplitude_style(images: Tensor, beta: float) -> Style:
    """The images' mean amplitude, in the window that `amplitude_swap` takes at this beta."""
    check_images("images", images)
    return _amplitude_style(images, beta)


def amplitude_swap(source: Tensor, target: Tensor | Style, beta: float) -> Tensor:
    """Give frequencies up to floor(beta·min(height, width)) the target's amplitude, keeping their phase.

    `target` is one image, one per source image, or a Style. Swap raw values, and normalise afterwards.
    """
    check_images("source", source)
    return _amplitude_swap(source, target, beta)


def _needs_no_gradient(*arguments: object) -> bool:
    """The quick forms serve augmentation and have no backward. The plain definition has one."""
    values = [each.amplitude if isinstance(each, Style) else each for each in arguments]
    return not (torch.is_grad_enabled() and any(isinstance(each, Tensor) and each.requires_grad for each in values))


def _style(in_cuda: bool, images: Tensor, beta: float) -> Style:
    return mean_style(images, beta, lambda *window: _measure(*window, in_cuda))


def _swap(in_cuda: bool, source: Tensor, target: Tensor | Style, beta: float) -> Tensor:
    amplitude = target_amplitude(source, target, beta, lambda *window: _measure(*window, in_cuda))
    return source.clone() if amplitude is None else _replace(source, amplitude, in_cuda)


_amplitude_style = Op(
    reference.amplitude_style,
    Backend(partial(_style, True), ("amplitude swap",), _needs_no_gradient),
    Backend(partial(_style, False), suits=_needs_no_gradient),
)
_amplitude_swap = Op(
    reference.amplitude_swap,
    Backend(partial(_swap, True), ("amplitude swap",), _needs_no_gradient),
    Backend(partial(_swap, False), suits=_needs_no_gradient),
)


def _window_amplitude(images: Tensor, rows: int, columns: int, in_cuda: bool) -> Tensor:
    if in_cuda and cuda.is_small_window(images, rows, columns):
        return cuda.window_amplitude(images, rows)
    return separable.window_amplitude(images, rows, columns)


_measure = operators.define(
    "window_amplitude(Tensor images, SymInt rows, SymInt columns, bool in_cuda) -> Tensor",
    lambda images, rows, columns, _: new_amplitude(images, rows, columns),
    _window_amplitude,
)
_replace = operators.define(
    "swap_amplitude(Tensor source, Tensor amplitude, bool in_cuda) -> Tensor",
    lambda source, *_: source.new_empty(source.shape),
    lambda source, amplitude, in_cuda: (cuda if in_cuda else separable).swap_amplitude(source, amplitude),
)

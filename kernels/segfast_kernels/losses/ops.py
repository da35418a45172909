"""Losses and predictions at an image's size, from logits at a fraction of it.

Logits are (batch, classes, h, w) with any strides, and are upsampled bilinearly in fp32. Labels and weights are
(batch, H, W). Weights get no gradient.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import operators
from ..arguments import check_beside, check_maps
from ..dispatch import Backend, Op
from ..operators import dense
from . import banded, reference

MAX_ITEM = 2**30  # pixels or logits: the kernels index within an item in 32 bits


def upsampled_cross_entropy(
    logits: Tensor, labels: Tensor, weight: Tensor | None = None, ignore_index: int = 255
) -> Tensor:
    """The mean over all pixels, ignored ones included, of cross-entropy times weight.

    A label that is neither a class nor `ignore_index` makes the kernel's loss NaN, where PyTorch would raise.
    """
    if labels.is_floating_point():
        raise TypeError(f"labels must be integers, but is {labels.dtype}")
    _check(logits, labels.shape[-2:], labels=labels, weight=weight)
    return _cross_entropy(logits, labels, weight, ignore_index)


def upsampled_entropy(logits: Tensor, weight: Tensor) -> Tensor:
    """The mean over all pixels of entropy, in nats, times weight."""
    _check(logits, weight.shape[-2:], weight=weight)
    return _entropy(logits, weight)


def upsampled_confidence(logits: Tensor, size: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Each pixel's likeliest class, as uint8 for up to 256 classes, and its probability."""
    _check(logits, size)
    return _confidence(logits.detach(), size)


def upsampled_argmax(logits: Tensor, size: Sequence[int]) -> Tensor:
    """Each pixel's likeliest class, as uint8 for up to 256 classes."""
    _check(logits, size)
    return _argmax(logits.detach(), size)


def _check(logits: Tensor, size: Sequence[int], **planes: Tensor | None) -> None:
    check_maps("logits", logits, "(batch, classes, height, width)")
    if len(size) != 2 or min(size) < 1:
        raise ValueError(f"the size to upsample to must be a height and a width, but is {tuple(size)}")
    check_beside(logits, (logits.shape[0], *size), **planes)


def _fits(logits: Tensor, at: Tensor | Sequence[int], *_: object) -> bool:
    """`at` is the size to upsample to, or planes of that size."""
    height, width = at.shape[1:] if isinstance(at, Tensor) else at
    return max(height * width, logits.shape[1] * logits.shape[2] * logits.shape[3]) <= MAX_ITEM


def _suits_bands(logits: Tensor, planes: Tensor, *_: object) -> bool:
    return operators.is_eager() and logits.is_cpu and planes.numel() * logits.shape[1] > banded.CPU_BAND


def _cross_entropy_in_triton(logits: Tensor, labels: Tensor, weight: Tensor | None, ignore_index: int) -> Tensor:
    return operators.apply(_Loss, logits, labels, weight, labels.shape[1:], ignore_index)


def _entropy_in_triton(logits: Tensor, weight: Tensor) -> Tensor:
    return operators.apply(_Loss, logits, None, weight, weight.shape[1:], 0)


_cross_entropy = Op(
    reference.upsampled_cross_entropy,
    Backend(_cross_entropy_in_triton, ("losses",), _fits),
    Backend(banded.loss, suits=_suits_bands),
)
_entropy = Op(
    reference.upsampled_entropy,
    Backend(_entropy_in_triton, ("losses",), _fits),
    Backend(lambda logits, weight: banded.loss(logits, None, weight, 0), suits=_suits_bands),
)
_confidence = Op(
    reference.upsampled_confidence,
    Backend(lambda logits, size: _best(logits, size, True), ("losses",), _fits),
    Backend(lambda logits, size: banded.best(logits, size, True)),
)
_argmax = Op(
    reference.upsampled_argmax,
    Backend(lambda logits, size: _best(logits, size, False)[0], ("losses",), _fits),
    Backend(lambda logits, size: banded.best(logits, size, False)[0]),
)


def _new_best(logits: Tensor, size: Sequence[int], with_confidence: bool) -> tuple[Tensor, Tensor]:
    best = logits.new_empty(logits.shape[0], *size, dtype=reference.label_dtype(logits))
    return best, logits.new_empty(best.shape if with_confidence else 0, dtype=torch.float32)


def _new_loss(logits: Tensor, labels: Tensor | None, _: object, size: Sequence[int], *__: object) -> tuple[Tensor, ...]:
    per_pixel = logits.new_empty(2 if labels is None else 1, logits.shape[0], *size, dtype=torch.float32)
    return per_pixel.new_empty(()), per_pixel


_best: Callable[..., tuple[Tensor, Tensor]] = operators.define(
    "upsampled_best(Tensor logits, SymInt[] size, bool with_confidence) -> (Tensor best, Tensor confidence)",
    _new_best,
    __package__,
)
_forward = operators.define(
    "upsampled_loss(Tensor logits, Tensor? labels, Tensor? weight, SymInt[] size, int ignore_index)"
    " -> (Tensor loss, Tensor per_pixel)",
    _new_loss,
    __package__,
)
_backward = operators.define(
    "upsampled_loss_backward(Tensor logits, Tensor? labels, Tensor? weight, Tensor per_pixel, Tensor d_loss,"
    " int ignore_index) -> Tensor",
    lambda logits, *_: logits.new_empty(logits.permute(0, 2, 3, 1).shape).permute(0, 3, 1, 2),
    __package__,
)


class _Loss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, labels: Tensor | None, weight: Tensor | None, size: Sequence[int], ignore_index: int
    ) -> Tensor:
        labels, weight = dense(labels), dense(weight)
        loss, per_pixel = _forward(logits, labels, weight, size, ignore_index)
        ctx.save_for_backward(logits, labels, weight, per_pixel)
        ctx.ignore_index = ignore_index
        return loss

    @staticmethod
    def backward(ctx: Any, d_loss: Tensor) -> tuple[Tensor | None, ...]:
        return _backward(*ctx.saved_tensors, d_loss, ctx.ignore_index), None, None, None, None

"""Losses and predictions without Triton, a band of rows at a time, so that memory stays small and warm."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ..operators import refuse_second_derivative
from ..resize.banded import between
from .reference import label_dtype, upsampled

CPU_BAND, GPU_BAND = 2**18, 2**26  # logits


def best(logits: Tensor, size: Sequence[int], with_confidence: bool) -> tuple[Tensor, Tensor]:
    batch, classes, height, _ = logits.shape
    labels = logits.new_empty(batch, *size, dtype=label_dtype(logits))
    wide = upsampled(logits, (height, size[1]))
    confidence = wide.new_empty(labels.shape if with_confidence else 0)
    # PyTorch vectorises a maximum but not its index, so the first best class is found as a second maximum.
    countdown = torch.arange(classes, 0, -1, dtype=wide.dtype, device=logits.device)[:, None, None]
    for rows, band, _ in _bands(wide, size[0]):
        if with_confidence:
            torch.reciprocal(band.exp().sum(1), out=confidence[:, rows])
        labels[:, rows] = (classes - band.sign_().add_(1).mul_(countdown).amax(1)).nan_to_num_(0)
    return labels, confidence


def loss(logits: Tensor, labels: Tensor | None, weight: Tensor | None, ignore_index: int) -> Tensor:
    """Cross-entropy, or without labels entropy. Only the logits' width is upsampled whole."""
    planes = weight if labels is None else labels
    assert planes is not None
    share = torch.ones((), dtype=torch.promote_types(logits.dtype, torch.float32), device=logits.device)
    share = share.expand(planes.shape) if weight is None else weight.detach().to(share.dtype)
    if labels is not None:
        ignored = labels.long() == ignore_index
        labels, share = labels.long().masked_fill(ignored, 0), share.masked_fill(ignored, 0)
    return _Loss.apply(upsampled(logits, (logits.shape[2], planes.shape[2])), labels, share)


class _Loss(torch.autograd.Function):
    """The forward pass finds the gradient too, while each band is in cache."""

    @staticmethod
    def forward(ctx: Any, wide: Tensor, labels: Tensor | None, share: Tensor) -> Tensor:
        losses, d_wide = torch.empty_like(share), torch.zeros_like(wide)
        for rows, band, (tops, bottoms, lower) in _bands(wide, share.shape[1]):
            weight, slope = share[:, None, rows], band.exp()
            mass = slope.sum(1, keepdim=True)
            if labels is None:
                expected = (slope * band).sum(1, keepdim=True).div_(mass)
                slope.mul_(band.sub_(expected)).mul_(-weight / mass)
            else:
                expected = band.gather(1, labels[:, None, rows])
                slope.mul_(weight / mass).scatter_add_(1, labels[:, None, rows], -weight)
            torch.mul(mass.log_().sub_(expected), weight, out=losses[:, None, rows])
            cells = torch.arange(first := int(tops[0]), last := int(bottoms[-1]) + 1)[:, None]
            d_wide[:, :, first:last] += ((cells == tops) * (1 - lower) + (cells == bottoms) * lower) @ slope
        ctx.save_for_backward(d_wide.div_(share.numel()))
        return losses.mean()

    @staticmethod
    def backward(ctx: Any, d_loss: Tensor) -> tuple[Tensor, None, None]:
        refuse_second_derivative()
        return d_loss * ctx.saved_tensors[0], None, None


def _bands(wide: Tensor, height: int) -> Iterator[tuple[slice, Tensor, tuple[Tensor, Tensor, Tensor]]]:
    """Upsampled rows less each pixel's largest logit, with the two cells that each row reads and the lower's share."""
    batch, classes, cells, width = wide.shape
    step = max(1, (CPU_BAND if wide.is_cpu else GPU_BAND) // max(1, batch * classes * width))
    tops, bottoms, lower = between(height, cells, wide)
    for start in range(0, height, step):
        rows = slice(start, start + step)
        band = wide.index_select(2, tops[rows]).lerp_(wide.index_select(2, bottoms[rows]), lower[rows, None])
        yield rows, band.sub_(band.amax(1, keepdim=True)), (tops[rows], bottoms[rows], lower[rows])

"""The best class of each pixel without Triton, a band of rows at a time, so that memory stays small and warm."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from .reference import label_dtype, upsampled

CPU_BAND, GPU_BAND = 2**18, 2**26  # logits


def best(logits: Tensor, size: Sequence[int], with_confidence: bool) -> tuple[Tensor, Tensor]:
    batch, classes = logits.shape[:2]
    labels = logits.new_empty(batch, *size, dtype=label_dtype(logits))
    dtype = torch.promote_types(logits.dtype, torch.float32)
    confidence = logits.new_empty(labels.shape if with_confidence else 0, dtype=dtype)
    # PyTorch vectorises a maximum but not its index, so the first best class is found as a second maximum.
    countdown = torch.arange(classes, 0, -1, dtype=dtype, device=logits.device)[:, None, None]
    for rows, band in _bands(logits, size):
        band -= band.amax(1, keepdim=True)
        if with_confidence:
            torch.reciprocal(band.exp().sum(1), out=confidence[:, rows])
        labels[:, rows] = (classes - band.sign_().add_(1).mul_(countdown).amax(1)).nan_to_num_(0)
    return labels, confidence


def _bands(logits: Tensor, size: Sequence[int]) -> Iterator[tuple[slice, Tensor]]:
    batch, classes, height, _ = logits.shape
    step = max(1, (CPU_BAND if logits.is_cpu else GPU_BAND) // max(1, batch * classes * size[1]))
    wide = upsampled(logits, (height, size[1]))
    positions = ((torch.arange(size[0], dtype=wide.dtype, device=wide.device) + 0.5) * (height / size[0]) - 0.5).relu()
    tops = positions.long()
    bottoms, shares = (tops + 1).clamp(max=height - 1), (positions - tops)[:, None]
    for start in range(0, size[0], step):
        rows = slice(start, start + step)
        yield rows, wide.index_select(2, tops[rows]).lerp_(wide.index_select(2, bottoms[rows]), shares[rows])

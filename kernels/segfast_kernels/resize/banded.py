"""An upsampled sum on a CPU, a band of rows at a time, so that it is used while in cache and never stored whole.

Maps are (batch, height, width, channels).
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ..operators import is_eager
from ..sparse import weighted_sums

BAND = 2**19  # values


def suits(maps: Sequence[Tensor], _: object) -> bool:
    first = maps[0]
    is_large = len(maps) > 1 and first.numel() > BAND and all(each.numel() for each in maps)
    return first.is_cpu and first.dtype == torch.float32 and is_large and is_eager() and not torch.is_grad_enabled()


def of_upsampled_sum(maps: Sequence[Tensor], function: Callable[[Tensor], Tensor]) -> Tensor:
    first, *others = maps
    batch, height, width, channels = first.shape
    pixels = torch.cat([each.flatten(0, 2) for each in others])
    rows, row_shares, columns, column_shares = _corners(others, height, width)
    bands, step = [], max(1, BAND // (batch * width * channels))
    for band in (slice(start, start + step) for start in range(0, height, step)):
        indices = rows[:, band, None] + columns
        shares = (row_shares[band, None] * column_shares).expand(indices.shape)
        starts = torch.arange(0, indices.numel(), indices.shape[3], device=first.device)
        resized = weighted_sums(pixels, indices, shares, starts).view(first[:, band].shape)
        bands.append(function(resized.add_(first[:, band])))
    return torch.cat(bands, 1)


def between(fine: int, coarse: int, like: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Along one axis, the two coarse cells that each fine one reads, and the share of the second."""
    positions = ((torch.arange(fine, dtype=like.dtype, device=like.device) + 0.5) * (coarse / fine) - 0.5).relu()
    lows = positions.long()
    return lows, (lows + 1).clamp(max=coarse - 1), positions - lows


def _corners(maps: Sequence[Tensor], height: int, width: int) -> list[Tensor]:
    """The four pixels of each map that a fine pixel reads, as places among all the maps' pixels.

    A place is a row's part, (batch, height, corners), plus a column's, (width, corners). Their shares multiply.
    """
    parts, start = [], 0
    for each in maps:
        batch, rows, columns, _ = each.shape
        (top, bottom, down), (left, right, across) = between(height, rows, each), between(width, columns, each)
        items = start + rows * columns * torch.arange(batch, device=each.device)[:, None]
        top, bottom = items + top * columns, items + bottom * columns
        corners = (top, top, bottom, bottom), (1 - down, 1 - down, down, down), (left, right) * 2
        parts.append((*corners, (1 - across, across) * 2))
        start += batch * rows * columns
    return [torch.stack([corner for each in part for corner in each], -1) for part in zip(*parts, strict=True)]

"""The depthwise convolution on a CPU, steered to the few forms for which oneDNN has quick code.

Those are the forward pass with little padding along the width, and the weight's gradient without dilation. Its
gradient for the input is several times slower than a forward pass with the weights turned round.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import conv2d, pad

from .. import autocast


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None = None, dilation: int = 1) -> Tensor:
    with autocast.suspended(x.device):
        return _Convolve.apply(x, weight.to(x.dtype), None if bias is None else bias.to(x.dtype), dilation)


def _forward(x: Tensor, weight: Tensor, bias: Tensor | None, dilation: int) -> Tensor:
    x, margin = (x.contiguous(), 1) if dilation == 1 else (pad(x, (0, 0, dilation, dilation)), 0)
    return conv2d(_planes(x), weight, bias, 1, (dilation, margin), dilation, len(weight)).permute(0, 2, 3, 1)


def _planes(maps: Tensor) -> Tensor:
    return maps.permute(0, 3, 1, 2)


def _grids(maps: Tensor, dilation: int) -> Tensor:
    """The dilation² interleaved grids, side by side as channels, each at least as large as the window."""
    if dilation == 1:
        return maps.contiguous()
    batch, height, width, channels = maps.shape
    rows, columns = (max(3, -(-side // dilation)) for side in (height, width))
    grids = maps.new_empty(batch, dilation, rows, columns * dilation, channels)
    for row in range(rows):
        band = maps[:, row * dilation : (row + 1) * dilation]
        grids[:, : band.shape[1], row, :width] = band
        grids[:, band.shape[1] :, row, :width] = 0
    grids[:, :, :, width:] = 0
    return grids.view(batch * dilation, rows, columns, dilation * channels)


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, dilation: int) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.dilation, ctx.has_bias = dilation, bias is not None
        return _forward(x, weight, bias, dilation)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), dilation = ctx.saved_tensors, ctx.dilation
        repeated = weight.repeat(dilation, 1, 1, 1)
        maps = [_planes(_grids(each, dilation)) for each in (d_out, x)]
        shape = [len(repeated)], (1, 1), (1, 1), (1, 1), False, (0, 0), len(repeated)
        _, d_weight, d_bias = torch.ops.aten.convolution_backward(*maps, repeated, *shape, (False, True, ctx.has_bias))
        d_weight = d_weight.unflatten(0, (dilation, -1)).sum(0)
        return _forward(d_out, weight.flip(2, 3), None, dilation), d_weight, d_bias if ctx.has_bias else None, None

"""The depthwise convolutions on a CPU, steered to the few forms for which oneDNN has quick code.

Those are the forward pass with no padding along the width, and the weight's gradient without dilation. The input's
gradient is a forward pass with the weights turned round.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import batch_norm, conv2d, pad
from torch.nn.grad import conv2d_weight

from .. import autocast
from ..operators import is_eager
from ..products.constants import needs_gradient
from ..products.matmul import HAS_ONEDNN

WHOLE_BYTES, PART_CHANNELS = 2**24, 64


def suits_gelu(x: Tensor, *parameters: Tensor | None) -> bool:
    is_usual = x.is_cpu and x.dtype == torch.float32 and x.numel() > 0
    return HAS_ONEDNN and is_usual and is_eager() and not needs_gradient(x, *parameters)


def depthwise_gelu(x: Tensor, weight: Tensor, bias: Tensor, input_bias: Tensor | None) -> Tensor:
    """GELU is applied while the sums are in registers. oneDNN has no derivative of the pair."""
    planes = (x if input_bias is None else x + input_bias.to(x.dtype)).permute(0, 3, 1, 2)
    parameters, ones = (each.to(x.dtype).contiguous() for each in (weight, bias)), [1, 1]
    planes = torch.ops.mkldnn._convolution_pointwise(
        planes, *parameters, ones, ones, ones, len(weight), "gelu", [], "none"
    )
    return planes.permute(0, 2, 3, 1)


def depthwise_norm_relu(x: Tensor, weight: Tensor, dilation: int, norm: nn.BatchNorm2d) -> Tensor:
    """A large map goes a few channels at a time, so that each pass finds them in cache and reuses the last's pages."""
    assert norm.running_mean is not None and norm.running_var is not None and norm.momentum is not None
    step = PART_CHANNELS if x.nbytes > WHOLE_BYTES else x.shape[-1]
    by_channel = (weight.to(x.dtype), norm.running_mean, norm.running_var, norm.weight, norm.bias)
    parts, outs = zip(x.split(step, -1), *(each.split(step) for each in by_channel), strict=True), []
    with autocast.suspended(x.device):
        for maps, taps, mean, variance, gain, bias in parts:
            planes = convolve(maps, taps, dilation).permute(0, 3, 1, 2)
            planes = batch_norm(planes, mean, variance, gain, bias, norm.training, norm.momentum, norm.eps)
            outs.append(planes.relu_().permute(0, 2, 3, 1))
    if norm.training and norm.num_batches_tracked is not None:
        norm.num_batches_tracked += 1
    return torch.cat(outs, -1) if len(outs) > 1 else outs[0]


def convolve(x: Tensor, weight: Tensor, dilation: int) -> Tensor:
    return _Convolve.apply(x, weight, dilation)


def _forward(x: Tensor, weight: Tensor, dilation: int) -> Tensor:
    planes = pad(x, (0, 0, dilation, dilation)).permute(0, 3, 1, 2)
    return conv2d(planes, weight, None, 1, (dilation, 0), dilation, len(weight)).permute(0, 2, 3, 1)


def _grids(maps: Tensor, dilation: int) -> Tensor:
    """The dilation² interleaved grids as planes, each at least as large as the window.

    A row's phase goes to the batch, and a column's to the channels.
    """
    batch, height, width, channels = maps.shape
    rows, columns = (max(3, -(-side // dilation)) for side in (height, width))
    grids = maps.new_empty(batch, dilation, rows, columns * dilation, channels)
    for row in range(rows):
        band = maps[:, row * dilation : (row + 1) * dilation]
        grids[:, : band.shape[1], row, :width] = band
        grids[:, band.shape[1] :, row, :width] = 0
    grids[:, :, :, width:] = 0
    return grids.view(batch * dilation, rows, columns, dilation * channels).permute(0, 3, 1, 2)


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, dilation: int) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.dilation = dilation
        return _forward(x, weight, dilation)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), dilation = ctx.saved_tensors, ctx.dilation
        groups = dilation * len(weight)
        by_phase = conv2d_weight(
            _grids(x, dilation), (groups, 1, 3, 3), _grids(d_out, dilation), padding=1, groups=groups
        )
        return _forward(d_out, weight.flip(2, 3), dilation), by_phase.unflatten(0, (dilation, -1)).sum(0), None

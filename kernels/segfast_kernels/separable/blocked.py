"""The dilated branches on a CPU, which is bound by the pages that their wide maps take.

So it works through a few channels at a time, keeps nothing of them, and computes them again on the way back.
Maps are (batch, height, width, channels).
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import batch_norm

from .. import operators
from ..batch_norm.ops import is_usual
from ..depthwise import on_cpu
from ..products.matmul import times_transposed
from ..resize.reference import resize

Norms = Sequence[nn.BatchNorm2d]

BLOCK = 128  # channels
LEAST_PIXELS = 2048  # smaller maps stay in cache whole


def suits(maps: Sequence[Tensor], weights: Sequence[Tensor], dilations: Sequence[int], norms: Norms, _: object) -> bool:
    first = maps[0]
    is_large = first.shape[:3].numel() >= LEAST_PIXELS and min(first.shape[1:3]) > max(dilations)
    return operators.is_eager() and first.is_cpu and is_large and all(map(is_usual, norms))


def separable_branches(
    maps: Sequence[Tensor], weights: Sequence[Tensor], dilations: Sequence[int], norms: Norms, mixers: Sequence[Tensor]
) -> list[Tensor]:
    by_channel = [
        each for weight, norm in zip(weights, norms, strict=True) for each in (weight, norm.weight, norm.bias)
    ]
    return list(_Branches.apply(dilations, norms, *(each.flatten(1) for each in mixers), *by_channel, *maps))


class _Branches(torch.autograd.Function):
    """The tensors are each branch's mixer, then each one's weight, gain and bias, and then the maps."""

    @staticmethod
    def forward(ctx: Any, dilations: Sequence[int], norms: Norms, *tensors: Tensor) -> tuple[Tensor, ...]:
        mixers, by_channel, maps = _parted(tensors, len(norms))
        dtype = torch.promote_types(maps[0].dtype, torch.float32)
        totals = [maps[0].new_zeros(*maps[0].shape[:3], len(mixer), dtype=dtype) for mixer in mixers]
        for channels, block in _blocks(maps):
            own = [each[channels] for each in by_channel]
            activations = _activations(block, maps[0].shape[1:3], own, dilations, norms, channels, tracks=True)
            for total, mixer, activation in zip(totals, mixers, activations, strict=True):
                total += times_transposed(activation, mixer[:, channels])
        for norm in norms:
            if norm.training and norm.num_batches_tracked is not None:
                norm.num_batches_tracked += 1
        ctx.save_for_backward(*tensors)
        ctx.dilations, ctx.norms = dilations, norms
        return tuple(total.to(maps[0].dtype) for total in totals)

    @staticmethod
    def backward(ctx: Any, *d_outs: Tensor) -> tuple[Tensor | None, ...]:
        operators.refuse_second_derivative()
        mixers, by_channel, maps = _parted(ctx.saved_tensors, len(d_outs))
        gradients = [torch.empty_like(each) for each in ctx.saved_tensors]
        d_mixers, d_by_channel, d_maps = _parted(gradients, len(d_outs))
        by_output = [d_out.flatten(0, 2).T.contiguous() for d_out in d_outs]
        for (channels, block), (_, d_block) in zip(_blocks(maps), _blocks(d_maps), strict=True):
            leaves = [each.detach().requires_grad_() for each in (block, *(each[channels] for each in by_channel))]
            with torch.enable_grad():
                size = maps[0].shape[1:3]
                activations = list(_activations(leaves[0], size, leaves[1:], ctx.dilations, ctx.norms, channels, False))
            for d_mixer, rows, activation in zip(d_mixers, by_output, activations, strict=True):
                d_mixer[:, channels] = times_transposed(rows, activation.flatten(0, 2).T)
            d_activations = [times_transposed(d, mixer[:, channels].T) for d, mixer in zip(d_outs, mixers, strict=True)]
            slots = [d_block, *(each[channels] for each in d_by_channel)]
            torch._foreach_copy_(slots, torch.autograd.grad(activations, leaves, d_activations))
        return None, None, *gradients


def _parted(tensors: Sequence[Tensor], branches: int) -> tuple[Sequence[Tensor], ...]:
    return tensors[:branches], tensors[branches : 4 * branches], tensors[4 * branches :]


def _blocks(maps: Sequence[Tensor]) -> Iterator[tuple[slice, Tensor]]:
    """Each block at its map's own size, and its place among the concatenated channels."""
    blocks = [block for each in maps for block in each.split(BLOCK, 3)]
    for block, end in zip(blocks, accumulate(each.shape[3] for each in blocks), strict=True):
        yield slice(end - block.shape[3], end), block


def _activations(
    block: Tensor,
    size: Sequence[int],
    by_channel: Sequence[Tensor],
    dilations: Sequence[int],
    norms: Norms,
    channels: slice,
    tracks: bool,
) -> Iterator[Tensor]:
    """Each branch's relu(norm(conv(x))) of one block. Only with `tracks` do the running statistics move."""
    x = block if block.shape[1:3] == size else resize(block.contiguous().permute(0, 3, 1, 2), size).permute(0, 2, 3, 1)
    for index, (dilation, norm) in enumerate(zip(dilations, norms, strict=True)):
        weight, gain, bias = by_channel[3 * index : 3 * index + 3]
        assert norm.running_mean is not None and norm.running_var is not None and norm.momentum is not None
        running = [
            each[channels] if tracks else each[channels].clone() for each in (norm.running_mean, norm.running_var)
        ]
        planes = on_cpu.convolve(x, weight.to(x.dtype), dilation).permute(0, 3, 1, 2)
        planes = batch_norm(planes, running[0], running[1], gain, bias, norm.training, norm.momentum, norm.eps)
        yield planes.relu_().permute(0, 2, 3, 1)

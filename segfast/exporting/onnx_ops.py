"""The forms of the ops that trace quickly, and that ONNX runtimes run best.

Runtimes keep maps channels-first from one convolution to the next, and cancel the transposes around each. So the
heads' 1×1 and dilated convolutions are written as convolutions.
"""

from types import ModuleType

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from segfast_kernels import reference
from segfast_kernels.depthwise.reference import convolve

from ..models.segmenter import Segmenter


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return (reference.convolution if weight.ndim == 4 else reference.linear)(x, weight, bias)


def key_swap_attention(q: Tensor, k: Tensor, v: Tensor, swap_values: bool = False) -> Tensor:
    """ONNX cannot roll by half of a batch that may have any size."""

    def swapped(streams: Tensor) -> Tensor:
        return torch.cat([streams[streams.shape[0] // 2 :], streams[: streams.shape[0] // 2]])

    return scaled_dot_product_attention(q, swapped(k), swapped(v) if swap_values else v)


def depthwise_norm_relu(x: Tensor, weight: Tensor, dilation: int, norm: nn.BatchNorm2d) -> Tensor:
    return reference.batch_norm_relu(convolve(x, weight, dilation=dilation), norm)


_OPS = ModuleType("onnx_ops")
vars(_OPS).update({name: getattr(reference, name) for name in reference.__all__})
vars(_OPS).update(
    linear=linear,
    key_swap_attention=key_swap_attention,
    depthwise_norm_relu=depthwise_norm_relu,
    attention=scaled_dot_product_attention,
)


class Traceable(Segmenter):
    """Its head is folded, as any fused model's is."""

    @property
    def ops(self) -> ModuleType:
        return _OPS

"""Products with a constant weight on a CPU. oneDNN would otherwise lay the weight out in blocks at every call."""

import torch
from torch import Tensor

from .constants import are_constant, derived, needs_gradient
from .matmul import HAS_ONEDNN, LEAST_WORK, prefers_onednn

_HAS_BF16 = bool(HAS_ONEDNN and torch.cpu.get_capabilities().get("avx512_bf16"))
LEAST_FILTERS = 2**16  # values: fewer are laid out in no time


def suits_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    is_bf16 = _HAS_BF16 and x.dtype == weight.dtype == torch.bfloat16
    is_quicker = prefers_onednn(x, weight) or (is_bf16 and x.numel() * weight.shape[0] >= LEAST_WORK)
    return is_quicker and are_constant(weight) and not needs_gradient(x, bias)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, gelu: bool = False) -> Tensor:
    activation, approximation = ("gelu", "none") if gelu else ("none", "")
    packed = derived(_packed_matrix, weight)
    return torch.ops.mkldnn._linear_pointwise(x, packed, _like(weight, bias), activation, [], approximation)


def suits_convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *_: int) -> bool:
    is_fp32 = x.dtype == weight.dtype == torch.float32
    is_quicker = HAS_ONEDNN and is_fp32 and weight.numel() >= LEAST_FILTERS and x.numel() > 0
    return is_quicker and are_constant(weight) and not needs_gradient(x, bias)


def convolution(x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, padding: int) -> Tensor:
    geometry = [padding] * 2, [stride] * 2, [1, 1], 1
    planes = x.permute(0, 3, 1, 2)
    packed = derived(_packed_filters, weight, geometry=geometry, shape=planes.shape)
    planes = torch.ops.mkldnn._convolution_pointwise(planes, packed, _like(weight, bias), *geometry, "none", [], "")
    return planes.permute(0, 2, 3, 1)


def _like(weight: Tensor, bias: Tensor | None) -> Tensor | None:
    return None if bias is None else bias.to(weight.dtype).contiguous()


def _packed_matrix(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight.flatten(1).contiguous())


def _packed_filters(weight: Tensor, geometry: tuple[object, ...], shape: torch.Size) -> Tensor:
    """The layout depends on the maps' shape, and converting a wrong one takes far longer than the convolution."""
    return torch.ops.mkldnn._reorder_convolution_weight(weight, *geometry, shape)

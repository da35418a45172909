"""A CPU's quickest matrix product."""

import torch
from torch import Tensor

from .constants import are_constant, derived, needs_gradient

HAS_ONEDNN = torch.backends.mkldnn.is_available()
_CPU = torch.cpu.get_capabilities()
# PyTorch gives fp32 products to MKL, which leaves AVX-512 unused on AMD's processors. oneDNN is twice as fast there.
_PREFERS_ONEDNN = bool(HAS_ONEDNN and "AMD" in _CPU.get("cpu_name", "") and _CPU.get("avx512_f"))
_HAS_BF16 = bool(HAS_ONEDNN and _CPU.get("avx512_bf16"))
LEAST_WORK = 2**21  # multiplications: fewer do not repay oneDNN's setting up


def prefers_onednn(x: Tensor, weight: Tensor) -> bool:
    is_fp32 = x.dtype == weight.dtype == torch.float32
    return _PREFERS_ONEDNN and x.is_cpu and is_fp32 and x.numel() * weight.shape[0] >= LEAST_WORK


def times_transposed(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x·weightᵀ + bias."""
    if torch.is_grad_enabled() or not prefers_onednn(x, weight):  # its operator has no derivative
        return torch.nn.functional.linear(x, weight, bias)
    return in_onednn(x, weight, bias)


def in_onednn(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    weight = weight if weight.T.is_contiguous() else weight.contiguous()
    return torch.ops.mkldnn._linear_pointwise(x, weight, None if bias is None else bias.contiguous(), "none", [], "")


def suits_packing(x: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    if not are_constant(weight) or needs_gradient(x, bias):
        return False
    is_bf16 = _HAS_BF16 and x.dtype == weight.dtype == torch.bfloat16
    return prefers_onednn(x, weight) or (is_bf16 and x.numel() * weight.shape[0] >= LEAST_WORK)


def with_packed_weight(x: Tensor, weight: Tensor, bias: Tensor | None, gelu: bool = False) -> Tensor:
    """oneDNN otherwise lays a weight out in blocks at every call."""
    bias = None if bias is None else bias.to(weight.dtype).contiguous()
    activation, approximation = ("gelu", "none") if gelu else ("none", "")
    return torch.ops.mkldnn._linear_pointwise(x, derived(_packed, weight), bias, activation, [], approximation)


def _packed(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight.flatten(1).contiguous())


def summed_over_rows(left: Tensor, right: Tensor) -> Tensor:
    """leftᵀ·right. oneDNN copies its first operand to transpose it, so that is the narrower one."""
    left, right = left.reshape(-1, left.shape[-1]), right.reshape(-1, right.shape[-1])
    if left.shape[1] <= right.shape[1] or not prefers_onednn(left.T, right.T):
        return times_transposed(left.T, right.T)
    return times_transposed(right.T, left.T).T.contiguous()

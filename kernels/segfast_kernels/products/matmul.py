"""A CPU's quickest matrix product."""

import torch
from torch import Tensor

HAS_ONEDNN = torch.backends.mkldnn.is_available()
_CPU = torch.cpu.get_capabilities()
# PyTorch gives fp32 products to MKL, which leaves AVX-512 unused on AMD's processors. oneDNN is twice as fast there.
_PREFERS_ONEDNN = bool(HAS_ONEDNN and "AMD" in _CPU.get("cpu_name", "") and _CPU.get("avx512_f"))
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


def batched(left: Tensor, right: Tensor) -> Tensor:
    """torch.bmm, without a gradient."""
    if not prefers_onednn(left[0], right[0].T):
        return torch.bmm(left, right)
    return torch.stack([in_onednn(rows, columns.T) for rows, columns in zip(left, right, strict=True)])


def summed_over_rows(left: Tensor, right: Tensor) -> Tensor:
    """leftᵀ·right. oneDNN copies its first operand to transpose it, so that is the narrower one."""
    left, right = left.reshape(-1, left.shape[-1]), right.reshape(-1, right.shape[-1])
    if left.shape[1] <= right.shape[1] or not prefers_onednn(left.T, right.T):
        return times_transposed(left.T, right.T)
    return times_transposed(right.T, left.T).T.contiguous()

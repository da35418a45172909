"""Routed attention from PyTorch's own operators."""

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

STORED_SCORES = 2**12, 2**26  # fewer do not repay the extra calls, and more take too much memory

_CPU = torch.cpu.get_capabilities()
_CPU_PREFERS_PRODUCTS = bool(_CPU.get("avx512_bf16") and not _CPU.get("amx_bf16"))


def attend(
    q: Tensor, k: Tensor, v: Tensor, cross: tuple[Tensor, Tensor, Tensor] | None, key_shift: int, value_shift: int
) -> Tensor:
    out = _unrouted(q, k.roll(-key_shift, 0) if key_shift else k, v.roll(-value_shift, 0) if value_shift else v)
    if cross is None:
        return out
    cross_term = _unrouted(*cross)
    if cross_term.shape[0] == out.shape[0]:
        return out.lerp(cross_term, 0.5)
    # Joined token-major, as SDPA returns it, so that merging the heads stays a view.
    alone, crossed = out.transpose(1, 2).tensor_split([out.shape[0] - cross_term.shape[0]])
    return torch.cat([alone, crossed.lerp(cross_term.transpose(1, 2), 0.5)]).transpose(1, 2)


def _unrouted(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Without AMX, SDPA computes bf16 no faster than fp32, and two matrix products take under half its time."""
    score_count = q.shape[0] * q.shape[1] * q.shape[2] * k.shape[2]
    suits_products = q.is_cpu and q.dtype == torch.bfloat16 and _CPU_PREFERS_PRODUCTS
    if suits_products and STORED_SCORES[0] <= score_count <= STORED_SCORES[1]:
        return (q @ (k * q.shape[-1] ** -0.5).mT).softmax(-1) @ v
    return scaled_dot_product_attention(q, k, v)

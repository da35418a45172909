"""The attention ops in plain PyTorch. Tensors are (batch, heads, tokens, dim)."""

import torch
from torch import Tensor

from .. import autocast
from .arguments import cross_operands, operands


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    q, k, v = operands(q, k, v)
    if q.dtype == torch.float16:  # scores can pass its range
        q, k = q.float(), k.float()
    with autocast.suspended(q.device):
        scores = q @ k.mT * q.shape[-1] ** -0.5
        return scores.softmax(-1).to(v.dtype) @ v


def key_swap_attention(q: Tensor, k: Tensor, v: Tensor, swap_values: bool = False) -> Tensor:
    q, k, v = operands(q, k, v, branches=2)
    half = q.shape[0] // 2
    return attention(q, k.roll(half, 0), v.roll(half, 0) if swap_values else v)


def self_cross_attention(
    q: Tensor, k: Tensor, v: Tensor, k_source: Tensor, v_source: Tensor, q_cross: Tensor
) -> Tensor:
    q, k, v = operands(q, k, v)
    k_source, v_source, q_cross = cross_operands(q, k_source, v_source, q_cross)
    return (attention(q, k, v) + attention(q_cross, k_source, v_source).detach()) / 2


def cross_domain_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    q, k, v = operands(q, k, v, branches=3)
    (q_s, q_t, q_ts), (k_s, k_t, k_ts), (v_s, v_t, v_ts) = (x.tensor_split(3) for x in (q, k, v))
    return torch.cat(
        [
            attention(q_s, k_s, v_s),
            attention(q_t, k_t, v_t),
            self_cross_attention(q_ts, k_ts, v_ts, k_s, v_s, q_cross=q_t),
        ]
    )


def split_heads(kv: Tensor, heads: int) -> tuple[Tensor, Tensor]:
    k, v = kv.unflatten(2, (2, heads, -1)).unbind(2)
    return k.transpose(1, 2), v.transpose(1, 2)

"""Routed attention from PyTorch's own operators."""

from itertools import product

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from ..operators import is_eager
from ..products.constants import needs_gradient
from ..products.matmul import in_onednn, prefers_onednn

BLOCK_SCORES = 2**18  # for each thread, so that they stay in its cache

_HAS_BF16, _HAS_AMX = (bool(torch.cpu.get_capabilities().get(name)) for name in ("avx512_bf16", "amx_bf16"))
# Fewer do not repay the extra calls. More take too much memory, or with AMX more time than SDPA.
STORED_SCORES = 2**12, 2**24 if _HAS_AMX else 2**26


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
    """On a CPU, SDPA is quick in bf16 only forward and with AMX. Elsewhere two products take about half its time."""
    score_count, learns = q.shape[0] * q.shape[1] * q.shape[2] * k.shape[2], needs_gradient(q, k, v)
    suits_products = q.is_cpu and q.dtype == torch.bfloat16 and _HAS_BF16 and (learns or not _HAS_AMX)
    if q.is_cpu and is_eager() and not learns and score_count:
        block = BLOCK_SCORES * torch.get_num_threads()
        if 2 * q.shape[2] * k.shape[2] >= block and (suits_products or prefers_onednn(q[0, 0], k[0, 0])):
            return _in_blocks(q, k, v, block)
    if suits_products and STORED_SCORES[0] <= score_count <= STORED_SCORES[1]:
        return (q @ (k * q.shape[-1] ** -0.5).mT).softmax(-1) @ v
    return scaled_dot_product_attention(q, k, v)


def _in_blocks(q: Tensor, k: Tensor, v: Tensor, block: int) -> Tensor:
    """A head and about `block` scores at a time, through oneDNN. The result is token-major, as SDPA's is."""
    batch, heads, queries, dim = q.shape
    out, parts = q.new_empty(batch, queries, heads, dim).transpose(1, 2), -(-queries * k.shape[2] // block)
    for head in product(range(batch), range(heads)):
        keys, values = k[head] * dim**-0.5, v[head].contiguous().T
        for rows, result in zip(q[head].chunk(parts), out[head].chunk(parts), strict=True):
            result.copy_(in_onednn(in_onednn(rows, keys).softmax(-1), values))
    return out

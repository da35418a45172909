"""The backward kernel of every attention variant.

With P the softmax weights and dP = dOut·Vᵀ, the scores' gradient is dS = P·(dP − rowsum(dOut·Out)).
Then dQ = dS·K, dK = dSᵀ·Q and dV = Pᵀ·dOut. One launch holds two kinds of program:

- A key program owns a tile of keys and sums dK and dV over one *split* of the queries. SegFormer has
  256 keys for up to 16,384 queries, so without splits a handful of programs would do all the work.
  `sum_splits` adds the splits in a fixed order: no atomics, and the same bits every time.
- A query program owns a tile of queries and sums dQ over all keys.

A cross term is a constant. All that it changes here is a factor of ½, and that the row term needs
the self-attention output rather than the average.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .tiles import LOG2_E, constants, dot, head_of, load_rows, on_device_of, store_rows

# Splits stop at about two key programs for each multiprocessor of an H100, and at a length that pays
# for writing the partial sums. Constants keep the order of summation the same on every card.
KEY_PROGRAMS_WANTED = 256
MIN_TILES_PER_SPLIT = 4
SUM_BLOCK = 1024


@triton.jit
def _query_tile(
    heads: tl.tuple,
    strides: tl.tuple,
    rows: tl.tensor,
    query_count: tl.tensor,
    DIM: tl.constexpr,
    BLOCK_DIM: tl.constexpr,
) -> tl.tuple:
    """q, dOut, the row term and the log-sum-exp. Rows past the end are zeros, and add nothing."""
    q = load_rows(heads[0], strides[0], rows, query_count, DIM, BLOCK_DIM)
    d_out = load_rows(heads[1], strides[1], rows, query_count, DIM, BLOCK_DIM)
    out = load_rows(heads[2], strides[2], rows, query_count, DIM, BLOCK_DIM)
    log_sum_exp = tl.load(heads[3] + rows, rows < query_count, other=0.0)
    return q, d_out, tl.sum(d_out.to(tl.float32) * out.to(tl.float32), 1), log_sum_exp


@triton.jit(
    do_not_specialize=[
        "batch",
        "heads",
        "query_count",
        "key_count",
        "key_shift",
        "value_shift",
        "first_crossed",
        "split_length",
    ]
)
def attention_backward(
    Q: tl.tensor,
    K: tl.tensor,
    V: tl.tensor,
    DOut: tl.tensor,
    Out: tl.tensor,
    SelfTerm: tl.tensor,
    LogSumExp: tl.tensor,
    DQ: tl.tensor,  # laid out as Out
    DK: tl.tensor,  # (splits × batch, heads, keys, dim)
    DV: tl.tensor,  # laid out as DK
    q_strides: tl.tuple,
    k_strides: tl.tuple,
    v_strides: tl.tuple,
    d_out_strides: tl.tuple,
    out_strides: tl.tuple,
    d_kv_strides: tl.tuple,
    batch: tl.int32,
    heads: tl.int32,
    query_count: tl.int32,
    key_count: tl.int32,
    key_shift: tl.int32,
    value_shift: tl.int32,
    first_crossed: tl.int32,
    split_length: tl.int32,
    DIM: tl.constexpr,
    BLOCK_DIM: tl.constexpr,
    BLOCK_QUERIES: tl.constexpr,
    BLOCK_KEYS: tl.constexpr,
    RAGGED_KEYS: tl.constexpr,
) -> None:
    scale: tl.constexpr = DIM**-0.5
    scale2: tl.constexpr = LOG2_E * scale
    # Jobs are numbered within a head, key programs first: they run longest.
    job, item_head = tl.program_id(0) // (batch * heads), tl.program_id(0) % (batch * heads)
    item, head = item_head // heads, item_head % heads
    key_item, value_item = (item + key_shift) % batch, (item + value_shift) % batch
    key_tiles = tl.cdiv(key_count, BLOCK_KEYS)
    key_jobs = key_tiles * tl.cdiv(query_count, split_length)

    share = tl.where(item >= first_crossed, 0.5, 1.0)
    out_head = head_of(Out, out_strides, item, head)
    if item >= first_crossed:
        out_head = head_of(SelfTerm, out_strides, item - first_crossed, head)
    row_heads = (
        head_of(Q, q_strides, item, head),
        head_of(DOut, d_out_strides, item, head),
        out_head,
        LogSumExp + item_head.to(tl.int64) * query_count,
    )
    row_strides = (q_strides, d_out_strides, out_strides)
    k_head = head_of(K, k_strides, key_item, head)
    v_head = head_of(V, v_strides, value_item, head)

    if job < key_jobs:
        split = job // key_tiles
        keys = job % key_tiles * BLOCK_KEYS + tl.arange(0, BLOCK_KEYS)
        k = load_rows(k_head, k_strides, keys, key_count, DIM, BLOCK_DIM)
        v = load_rows(v_head, v_strides, keys, key_count, DIM, BLOCK_DIM)
        d_k = tl.zeros([BLOCK_KEYS, BLOCK_DIM], tl.float32)
        d_v = tl.zeros([BLOCK_KEYS, BLOCK_DIM], tl.float32)
        first_row = split * split_length
        for start in range(first_row, tl.minimum(first_row + split_length, query_count), BLOCK_QUERIES):
            q, d_out, row_term, log_sum_exp = _query_tile(
                row_heads, row_strides, start + tl.arange(0, BLOCK_QUERIES), query_count, DIM, BLOCK_DIM
            )
            # (keys, queries), so that both feed the next product straight from registers. A key past
            # the end spoils only its own row, which is never stored.
            weights = tl.exp2(dot(k, tl.trans(q)) * scale2 - log_sum_exp[None, :])
            d_scores = weights * (dot(v, tl.trans(d_out)) - row_term[None, :])
            d_v = dot(weights, d_out, d_v)
            d_k = dot(d_scores, q, d_k)
        d_k_head = head_of(DK, d_kv_strides, split * batch + key_item, head)
        d_v_head = head_of(DV, d_kv_strides, split * batch + value_item, head)
        store_rows(d_k_head, d_kv_strides, keys, key_count, d_k * (share * scale), DIM)
        store_rows(d_v_head, d_kv_strides, keys, key_count, d_v * share, DIM)
    else:
        rows = (job - key_jobs) * BLOCK_QUERIES + tl.arange(0, BLOCK_QUERIES)
        q, d_out, row_term, log_sum_exp = _query_tile(row_heads, row_strides, rows, query_count, DIM, BLOCK_DIM)
        d_q = tl.zeros([BLOCK_QUERIES, BLOCK_DIM], tl.float32)
        for start in range(0, key_count, BLOCK_KEYS):
            keys = start + tl.arange(0, BLOCK_KEYS)
            k = load_rows(k_head, k_strides, keys, key_count, DIM, BLOCK_DIM)
            v = load_rows(v_head, v_strides, keys, key_count, DIM, BLOCK_DIM)
            weights = tl.exp2(dot(q, tl.trans(k)) * scale2 - log_sum_exp[:, None])
            if RAGGED_KEYS:
                weights = tl.where((keys < key_count)[None, :], weights, 0.0)
            d_q = dot(weights * (dot(d_out, tl.trans(v)) - row_term[:, None]), k, d_q)
        d_q_head = head_of(DQ, out_strides, item, head)
        store_rows(d_q_head, out_strides, rows, query_count, d_q * (share * scale), DIM)


@triton.jit(do_not_specialize=["splits"])
def sum_splits(Partial: tl.tensor, Total: tl.tensor, splits: tl.int32, size: tl.int64, BLOCK: tl.constexpr) -> None:
    """Total[i] = Σ Partial[split, i], for i < size."""
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    pointers = Partial + offsets
    total = tl.zeros([BLOCK], tl.float32)
    for _ in tl.range(0, splits, num_stages=4):
        total += tl.load(pointers, offsets < size, other=0.0)
        pointers += size
    tl.store(Total + offsets, total.to(Total.dtype.element_ty), offsets < size)


def launch(
    inputs: tuple[Tensor, Tensor, Tensor, Tensor],
    outputs: tuple[Tensor, Tensor, Tensor],
    d_q: Tensor,
    d_kv: Tensor,
    key_shift: int,
    value_shift: int,
) -> None:
    """`inputs` is (q, k, v, d_out), `outputs` the forward's, and `d_kv` (batch, keys, 2, heads, dim)."""
    out, self_term, _ = outputs
    batch, heads, query_count, _ = out.shape
    key_count = d_kv.shape[1]
    settings = constants(out, key_count)
    query_tiles = triton.cdiv(query_count, settings["BLOCK_QUERIES"])
    key_tiles = triton.cdiv(key_count, settings["BLOCK_KEYS"])
    splits_wanted = max(1, KEY_PROGRAMS_WANTED // (batch * heads * key_tiles))
    tiles_per_split = max(MIN_TILES_PER_SPLIT, triton.cdiv(query_tiles, splits_wanted))
    splits = triton.cdiv(query_tiles, tiles_per_split)

    partial = d_kv if splits == 1 else d_kv.new_empty(splits * batch, *d_kv.shape[1:], dtype=torch.float32)
    d_k, d_v = partial.permute(2, 0, 3, 1, 4)
    with on_device_of(out):
        attention_backward[(batch * heads * (splits * key_tiles + query_tiles),)](
            *inputs,
            *outputs,
            d_q,
            d_k,
            d_v,
            *(tensor.stride() for tensor in (*inputs, out, d_k)),
            batch,
            heads,
            query_count,
            key_count,
            key_shift,
            value_shift,
            first_crossed=batch - len(self_term),
            split_length=tiles_per_split * settings["BLOCK_QUERIES"],
            **settings,
        )
        if splits > 1:
            size = d_kv.numel()
            sum_splits[(triton.cdiv(size, SUM_BLOCK),)](partial, d_kv, splits, size, BLOCK=SUM_BLOCK)

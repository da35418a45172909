"""The backward pass of every attention variant.

With P the softmax weights, dP = dOut·Vᵀ and the row term δ = rowsum(P·dP), the scores' gradient is
dS = P·(dP − δ). Then dQ = dS·K, dK = dSᵀ·Q and dV = Pᵀ·dOut.

- In `backward_queries` a program owns a tile of queries, walks the keys, and finds dQ and δ.
- In `backward_keys` a program owns a tile of keys and sums dK and dV over one *split* of the queries.
  SegFormer has 256 keys for up to 16,384 queries, so without splits a handful of programs would do all
  the work. `sum_splits` adds the splits in a fixed order: no atomics, and the same bits every time.

A cross term is a constant. All that it changes here is a factor of ½, and that δ comes from the
self-attention output rather than the average.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..launching import cdiv, launch
from .tiles import COUNTS, LOG2_E, constants, dot, head_of, load_rows, store_rows

# Splits stop at about two programs for each multiprocessor of an H100, and at a length that pays for
# writing the partial sums. Constants keep the order of summation the same on every card.
KEY_PROGRAMS_WANTED = 256
MIN_TILES_PER_SPLIT = 4
SUM_BLOCK = 1024


@triton.jit(do_not_specialize=COUNTS)
def backward_queries(
    Q: tl.tensor,
    K: tl.tensor,
    V: tl.tensor,
    DOut: tl.tensor,
    Out: tl.tensor,
    SelfTerm: tl.tensor,
    LogSumExp: tl.tensor,
    RowTerm: tl.tensor,  # δ, laid out as LogSumExp
    DQ: tl.tensor,  # laid out as Out
    q_strides: tl.tuple,
    k_strides: tl.tuple,
    v_strides: tl.tuple,
    d_out_strides: tl.tuple,
    out_strides: tl.tuple,
    batch: tl.int32,
    heads: tl.int32,
    query_count: tl.int32,
    key_count: tl.int32,
    key_shift: tl.int32,
    value_shift: tl.int32,
    first_crossed: tl.int32,
    DIM: tl.constexpr,
    BLOCK_DIM: tl.constexpr,
    BLOCK_QUERIES: tl.constexpr,
    BLOCK_KEYS: tl.constexpr,
    RAGGED_KEYS: tl.constexpr,
) -> None:
    scale: tl.constexpr = DIM**-0.5
    tiles = tl.cdiv(query_count, BLOCK_QUERIES)
    item_head = tl.program_id(0) // tiles
    item, head = item_head // heads, item_head % heads
    rows = tl.program_id(0) % tiles * BLOCK_QUERIES + tl.arange(0, BLOCK_QUERIES)
    row_offsets = item_head.to(tl.int64) * query_count + rows

    out_head = head_of(Out, out_strides, item, head)
    if item >= first_crossed:
        out_head = head_of(SelfTerm, out_strides, item - first_crossed, head)
    k_head = head_of(K, k_strides, (item + key_shift) % batch, head)
    v_head = head_of(V, v_strides, (item + value_shift) % batch, head)
    q = load_rows(head_of(Q, q_strides, item, head), q_strides, rows, query_count, DIM, BLOCK_DIM)
    d_out = load_rows(head_of(DOut, d_out_strides, item, head), d_out_strides, rows, query_count, DIM, BLOCK_DIM)
    out = load_rows(out_head, out_strides, rows, query_count, DIM, BLOCK_DIM)
    log_sum_exp = tl.load(LogSumExp + row_offsets, rows < query_count, other=0.0)

    # δ equals rowsum(dOut·Out), but Out was rounded. That error reaches dQ times the weighted mean key,
    # which is large when the keys share a bias. A row of dS must sum to zero, so whatever it sums to
    # instead is the error, and is taken back out after the loop.
    row_term = tl.sum(d_out.to(tl.float32) * out.to(tl.float32), 1)
    excess = tl.zeros([BLOCK_QUERIES], tl.float32)
    mean_key = tl.zeros([BLOCK_QUERIES, BLOCK_DIM], tl.float32)
    d_q = tl.zeros([BLOCK_QUERIES, BLOCK_DIM], tl.float32)
    for start in range(0, key_count, BLOCK_KEYS):
        keys = start + tl.arange(0, BLOCK_KEYS)
        k = load_rows(k_head, k_strides, keys, key_count, DIM, BLOCK_DIM)
        v = load_rows(v_head, v_strides, keys, key_count, DIM, BLOCK_DIM)
        weights = tl.exp2(dot(q, tl.trans(k)) * (LOG2_E * scale) - log_sum_exp[:, None])
        if RAGGED_KEYS:
            weights = tl.where((keys < key_count)[None, :], weights, 0.0)
        d_scores = (weights * (dot(d_out, tl.trans(v)) - row_term[:, None])).to(k.dtype)
        excess += tl.sum(d_scores.to(tl.float32), 1)
        mean_key = dot(weights, k, mean_key)
        d_q = dot(d_scores, k, d_q)

    d_q = (d_q - excess[:, None] * mean_key) * (tl.where(item >= first_crossed, 0.5, 1.0) * scale)
    store_rows(head_of(DQ, out_strides, item, head), out_strides, rows, query_count, d_q, DIM)
    tl.store(RowTerm + row_offsets, row_term + excess, rows < query_count)


@triton.jit(do_not_specialize=[*COUNTS, "split_length"])
def backward_keys(
    Q: tl.tensor,
    K: tl.tensor,
    V: tl.tensor,
    DOut: tl.tensor,
    LogSumExp: tl.tensor,
    RowTerm: tl.tensor,
    DK: tl.tensor,  # (splits × batch, heads, keys, dim)
    DV: tl.tensor,  # laid out as DK
    q_strides: tl.tuple,
    k_strides: tl.tuple,
    v_strides: tl.tuple,
    d_out_strides: tl.tuple,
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
) -> None:
    scale: tl.constexpr = DIM**-0.5
    tiles, splits = tl.cdiv(key_count, BLOCK_KEYS), tl.cdiv(query_count, split_length)
    item_head, split = tl.program_id(0) // tiles // splits, tl.program_id(0) // tiles % splits
    item, head = item_head // heads, item_head % heads
    key_item, value_item = (item + key_shift) % batch, (item + value_shift) % batch
    keys = tl.program_id(0) % tiles * BLOCK_KEYS + tl.arange(0, BLOCK_KEYS)

    q_head, d_out_head = head_of(Q, q_strides, item, head), head_of(DOut, d_out_strides, item, head)
    row_offset = item_head.to(tl.int64) * query_count
    k = load_rows(head_of(K, k_strides, key_item, head), k_strides, keys, key_count, DIM, BLOCK_DIM)
    v = load_rows(head_of(V, v_strides, value_item, head), v_strides, keys, key_count, DIM, BLOCK_DIM)
    d_k = tl.zeros([BLOCK_KEYS, BLOCK_DIM], tl.float32)
    d_v = tl.zeros([BLOCK_KEYS, BLOCK_DIM], tl.float32)
    for start in range(split * split_length, tl.minimum((split + 1) * split_length, query_count), BLOCK_QUERIES):
        rows = start + tl.arange(0, BLOCK_QUERIES)
        q = load_rows(q_head, q_strides, rows, query_count, DIM, BLOCK_DIM)
        d_out = load_rows(d_out_head, d_out_strides, rows, query_count, DIM, BLOCK_DIM)
        log_sum_exp = tl.load(LogSumExp + row_offset + rows, rows < query_count, other=0.0)
        row_term = tl.load(RowTerm + row_offset + rows, rows < query_count, other=0.0)
        # (keys, queries), so that both feed the next product straight from registers. Nothing needs a mask:
        # a query past the end adds zeros, and a key past the end spoils only its own row, which is not stored.
        weights = tl.exp2(dot(k, tl.trans(q)) * (LOG2_E * scale) - log_sum_exp[None, :])
        d_scores = weights * (dot(v, tl.trans(d_out)) - row_term[None, :])
        d_v = dot(weights, d_out, d_v)
        d_k = dot(d_scores, q, d_k)

    share = tl.where(item >= first_crossed, 0.5, 1.0)
    d_k_head = head_of(DK, d_kv_strides, split * batch + key_item, head)
    d_v_head = head_of(DV, d_kv_strides, split * batch + value_item, head)
    store_rows(d_k_head, d_kv_strides, keys, key_count, d_k * (share * scale), DIM)
    store_rows(d_v_head, d_kv_strides, keys, key_count, d_v * share, DIM)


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


def attention_backward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    self_term: Tensor,
    log_sum_exp: Tensor,
    d_out: Tensor,
    key_shift: int,
    value_shift: int,
    d_q: Tensor,
    d_kv: Tensor,
) -> None:
    """`d_kv` is (batch, keys, 2, heads, dim)."""
    (batch, heads, query_count, _), key_count = q.shape, k.shape[2]
    by_keys = constants("attention_keys", q)
    query_tiles, key_tiles = cdiv(query_count, by_keys["BLOCK_QUERIES"]), cdiv(key_count, by_keys["BLOCK_KEYS"])
    splits_wanted = max(1, KEY_PROGRAMS_WANTED // (batch * heads * key_tiles))
    tiles_per_split = max(MIN_TILES_PER_SPLIT, cdiv(query_tiles, splits_wanted))
    splits, split_length = cdiv(query_tiles, tiles_per_split), tiles_per_split * by_keys["BLOCK_QUERIES"]

    partial = d_kv if splits == 1 else d_kv.new_empty(splits * batch, *d_kv.shape[1:], dtype=torch.float32)
    d_k, d_v = partial.permute(2, 0, 3, 1, 4)
    inputs = q, k, v, d_out
    strides = [tensor.stride() for tensor in inputs]
    counts = batch, heads, query_count, key_count, key_shift, value_shift, batch - self_term.shape[0]

    by_queries, row_term = constants("attention_queries", q), log_sum_exp.new_empty(log_sum_exp.shape)
    arguments = *inputs, out, self_term, log_sum_exp, row_term, d_q, *strides, out.stride(), *counts
    query_programs = batch * heads * cdiv(query_count, by_queries["BLOCK_QUERIES"])
    is_ragged = key_count % by_queries["BLOCK_KEYS"] > 0
    launch(backward_queries, query_programs, *arguments, RAGGED_KEYS=is_ragged, **by_queries)

    arguments = *inputs, log_sum_exp, row_term, d_k, d_v, *strides, d_k.stride(), *counts, split_length
    launch(backward_keys, batch * heads * splits * key_tiles, *arguments, **by_keys)
    if splits > 1:
        launch(sum_splits, cdiv(d_kv.numel(), SUM_BLOCK), partial, d_kv, splits, d_kv.numel(), BLOCK=SUM_BLOCK)

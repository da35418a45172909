"""The forward kernel of every attention variant.

A program owns one tile of queries and walks the keys with an online softmax. Variants differ only
in where it reads: item i takes its keys from item i + key_shift and its values from i + value_shift
(modulo the batch), and the items from `first_crossed` on average in a second, cross, attention.
"""

import triton
import triton.language as tl
from torch import Tensor

from ..launching import cdiv, launch
from .tiles import COUNTS, LOG2_E, constants, dot, head_of, load_rows, store_rows


@triton.jit
def _attend(
    q: tl.tensor,
    k_head: tl.tensor,
    k_strides: tl.tuple,
    v_head: tl.tensor,
    v_strides: tl.tuple,
    key_count: tl.tensor,
    DIM: tl.constexpr,
    BLOCK_KEYS: tl.constexpr,
    RAGGED_KEYS: tl.constexpr,
) -> tl.tuple:
    """The fp32 output for a tile of queries, and each row's base-2 log-sum-exp."""
    scale: tl.constexpr = LOG2_E * DIM**-0.5
    peak = tl.full([q.shape[0]], -float("inf"), tl.float32)
    mass = tl.zeros([q.shape[0]], tl.float32)
    out = tl.zeros(q.shape, tl.float32)
    for start in range(0, key_count, BLOCK_KEYS):
        keys = start + tl.arange(0, BLOCK_KEYS)
        k = load_rows(k_head, k_strides, keys, key_count, DIM, q.shape[1])
        v = load_rows(v_head, v_strides, keys, key_count, DIM, q.shape[1])
        scores = dot(q, tl.trans(k))
        if RAGGED_KEYS:
            scores = tl.where((keys < key_count)[None, :], scores, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1) * scale)
        weights = tl.exp2(scores * scale - new_peak[:, None])
        shrink = tl.exp2(peak - new_peak)
        mass = mass * shrink + tl.sum(weights, 1)
        out = dot(weights, v, out * shrink[:, None])
        peak = new_peak
    return out * (1.0 / mass)[:, None], peak + tl.log2(mass)


@triton.jit(do_not_specialize=[*COUNTS, "source_count"])
def attention_forward(
    Q: tl.tensor,
    K: tl.tensor,
    V: tl.tensor,
    QCross: tl.tensor,
    KSource: tl.tensor,
    VSource: tl.tensor,
    Out: tl.tensor,
    SelfTerm: tl.tensor,  # the crossed items' output before averaging, laid out as Out
    LogSumExp: tl.tensor,  # (batch, heads, queries)
    q_strides: tl.tuple,
    k_strides: tl.tuple,
    v_strides: tl.tuple,
    q_cross_strides: tl.tuple,
    k_source_strides: tl.tuple,
    v_source_strides: tl.tuple,
    out_strides: tl.tuple,
    batch: tl.int32,
    heads: tl.int32,
    query_count: tl.int32,
    key_count: tl.int32,
    source_count: tl.int32,
    key_shift: tl.int32,
    value_shift: tl.int32,
    first_crossed: tl.int32,
    DIM: tl.constexpr,
    BLOCK_DIM: tl.constexpr,
    BLOCK_QUERIES: tl.constexpr,
    BLOCK_KEYS: tl.constexpr,
    RAGGED_KEYS: tl.constexpr,
) -> None:
    # One grid axis, since the others stop at 65,535. Neighbouring programs share their keys, and the
    # last items start first because crossed ones take twice as long.
    tiles = tl.cdiv(query_count, BLOCK_QUERIES)
    item_head = batch * heads - 1 - tl.program_id(0) // tiles
    item, head = item_head // heads, item_head % heads
    rows = tl.program_id(0) % tiles * BLOCK_QUERIES + tl.arange(0, BLOCK_QUERIES)

    q = load_rows(head_of(Q, q_strides, item, head), q_strides, rows, query_count, DIM, BLOCK_DIM)
    k_head = head_of(K, k_strides, (item + key_shift) % batch, head)
    v_head = head_of(V, v_strides, (item + value_shift) % batch, head)
    out, log_sum_exp = _attend(q, k_head, k_strides, v_head, v_strides, key_count, DIM, BLOCK_KEYS, RAGGED_KEYS)
    tl.store(LogSumExp + item_head.to(tl.int64) * query_count + rows, log_sum_exp, rows < query_count)

    if QCross is not None and item >= first_crossed:
        pair = item - first_crossed
        store_rows(head_of(SelfTerm, out_strides, pair, head), out_strides, rows, query_count, out, DIM)
        q_cross_head = head_of(QCross, q_cross_strides, pair, head)
        cross, _ = _attend(
            load_rows(q_cross_head, q_cross_strides, rows, query_count, DIM, BLOCK_DIM),
            head_of(KSource, k_source_strides, pair, head),
            k_source_strides,
            head_of(VSource, v_source_strides, pair, head),
            v_source_strides,
            source_count,
            DIM,
            BLOCK_KEYS,
            RAGGED_KEYS,
        )
        out = (out + cross) * 0.5
    store_rows(head_of(Out, out_strides, item, head), out_strides, rows, query_count, out, DIM)


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    q_cross: Tensor | None,
    k_source: Tensor | None,
    v_source: Tensor | None,
    key_shift: int,
    value_shift: int,
    out: Tensor,
    self_term: Tensor,
    log_sum_exp: Tensor,
) -> None:
    batch, heads, query_count, _ = q.shape
    cross = q_cross, k_source, v_source
    strides = [None if each is None else each.stride() for each in (q, k, v, *cross, out)]
    key_count, source_count = k.shape[2], 0 if k_source is None else k_source.shape[2]
    counts = batch, heads, query_count, key_count, source_count, key_shift, value_shift, batch - self_term.shape[0]
    settings = constants("attention_forward", q)
    ragged = bool(key_count % settings["BLOCK_KEYS"] or source_count % settings["BLOCK_KEYS"])
    programs = batch * heads * cdiv(query_count, settings["BLOCK_QUERIES"])
    tensors = q, k, v, *cross, out, self_term, log_sum_exp
    launch(attention_forward, programs, *tensors, *strides, *counts, RAGGED_KEYS=ragged, **settings)

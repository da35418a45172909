"""The count of a CPU's products, against PyTorch's own counter where that knows the operators."""

import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import conv2d, linear, scaled_dot_product_attention
from torch.utils.flop_counter import FlopCounterMode

import segfast_kernels as sk
from benchmarks.products import Products


@given(st.integers(2, 5), st.integers(2, 6), st.integers(1, 2))
def test_dense_products_count_and_depthwise_ones_do_not(channels, side, stride):
    x, filters, matrix, taps = (
        torch.ones(shape, requires_grad=True)
        for shape in [(2, channels, side, side), (3, channels, 3, 3), (4, side), (channels, 1, 3, 3)]
    )

    def dense():
        (conv2d(x, filters, None, stride, 1).sum() + linear(x, matrix, matrix[:, 0]).sum() + (x @ x).sum()).backward()

    with FlopCounterMode(display=False) as theirs:
        dense()
    with Products() as ours:
        dense()
        conv2d(x, taps, None, 1, 1, 1, channels).sum().backward()
    assert ours.flops == theirs.get_total_flops()


def test_fused_attention_counts_one_product_more_than_the_plain_six():
    q, k = torch.ones(2, 3, 5, 8, requires_grad=True), torch.ones(2, 3, 7, 8, requires_grad=True)
    with Products() as plain:
        sk.reference.attention(q, k, k).sum().backward()
    with Products() as fused:
        scaled_dot_product_attention(q, k, k).sum().backward()
    assert 6 * fused.flops == 7 * plain.flops > 0

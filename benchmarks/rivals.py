"""The ops as a careful PyTorch user would write them. The rest are their plain definitions."""

import sys
from contextlib import nullcontext
from unittest import mock

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import gelu, scaled_dot_product_attention

import segfast_kernels as sk
from benchmarks.sizes import ON_GPU
from segfast_kernels.depthwise import on_cpu
from segfast_kernels.products import packed
from segfast_kernels.products.matmul import prefers_onednn
from segfast_kernels.products.ops import _Linear
from segfast_kernels.reference import *  # noqa: F403

attention = scaled_dot_product_attention

SDPA_BACKENDS = {"sdpa flash": SDPBackend.FLASH_ATTENTION}
if ON_GPU:
    from_sm_80 = SDPA_BACKENDS | {"sdpa cudnn": SDPBackend.CUDNN_ATTENTION}
    SDPA_BACKENDS = from_sm_80 if torch.cuda.get_device_capability() >= (8, 0) else {}
    SDPA_BACKENDS |= {"sdpa efficient": SDPBackend.EFFICIENT_ATTENTION}


def linear(x, weight, bias=None):
    """In oneDNN where that is quicker than MKL, as in segfast. It changes no maths, so the rivals have it too."""
    if packed.suits_linear(x, weight, bias):
        return sk.linear(x, weight, bias)
    return (_Linear.apply if prefers_onednn(x, weight) else sk.reference.linear)(x, weight, bias)


def linear_gelu(x, weight, bias=None):
    return sk.linear_gelu(x, weight, bias) if packed.suits_linear(x, weight, bias) else gelu(linear(x, weight, bias))


def depthwise_gelu(*arguments):
    """A CPU's is one call of oneDNN where no gradient is needed, which is no algorithm of ours."""
    return (on_cpu.depthwise_gelu if on_cpu.suits_gelu(*arguments) else sk.reference.depthwise_gelu)(*arguments)


def attending(form):
    """Inside, this module's attention is one of SDPA's backends, or "plain": two matrix products.

    A CPU's "quickest" is segfast's own choice among PyTorch's operators.
    """
    if own := {"plain": sk.reference.attention, "quickest": sk.attention}.get(form):
        return mock.patch.object(sys.modules[__name__], "attention", own)
    return sdpa_kernel(SDPA_BACKENDS[form]) if form in SDPA_BACKENDS else nullcontext()


def key_swap_attention(q, k, v, swap_values=False):
    half = q.shape[0] // 2
    return attention(q, k.roll(half, 0), v.roll(half, 0) if swap_values else v)


def self_cross_attention(q, k, v, k_source, v_source, q_cross):
    with torch.no_grad():
        cross = attention(q_cross, k_source, v_source)
    return attention(q, k, v).lerp(cross, 0.5)


def cross_domain_attention(q, k, v):
    third = q.shape[0] // 3
    with torch.no_grad():
        cross = attention(q[third : 2 * third], k[:third], v[:third])
    alone, crossed = attention(q, k, v).split(2 * third)
    return torch.cat([alone, crossed.lerp(cross, 0.5)])


def amplitude_swap(source, target, beta):
    """One real FFT each way, with only the window touched between them. It leaves zero bins at zero."""
    radius = int(beta * min(source.shape[2:]))
    rows, columns = min(radius, source.shape[2] // 2), min(radius, source.shape[3] // 2) + 1
    if isinstance(target, sk.Style):
        below, above = target.amplitude[:, :rows], target.amplitude[:, rows:]
    else:
        other = torch.fft.rfft2(target, norm="forward")
        below, above = other[:, :, source.shape[2] - rows :, :columns].abs(), other[:, :, : rows + 1, :columns].abs()
    spectrum = torch.fft.rfft2(source, norm="forward")
    spectrum[:, :, : rows + 1, :columns].sgn_().mul_(above)
    spectrum[:, :, source.shape[2] - rows :, :columns].sgn_().mul_(below)
    return torch.fft.irfft2(spectrum, source.shape[2:], norm="forward")

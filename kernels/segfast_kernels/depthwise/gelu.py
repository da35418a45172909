"""The exact GELU, x·Φ(x), and its slope, for kernels whose results have `dtype`.

`erf` takes over twenty instructions. But log₂ Φ(−|x|) is nearly a parabola, so for half precision a quintic and one
`exp2` give Φ to 7e-7, in six. The quintic is a minimax fit, and falls for ever, so it needs no clamp.
"""

import triton
import triton.language as tl

SQRT_HALF = tl.constexpr(0.7071067811865476)
NORMAL_PEAK = tl.constexpr(0.3989422804014327)  # 1 / √(2π)
HALF_LOG2_E = tl.constexpr(0.7213475204444817)


@triton.jit
def _tail(size: tl.tensor) -> tl.tensor:
    """Φ(−size), for size ≥ 0."""
    quartic = (((-5.028707e-4 * size + 7.3006796e-3) * size - 5.2388065e-2) * size - 0.4593682) * size - 1.1510701
    return tl.exp2(quartic * size - 1.0)


@triton.jit
def gelu(x: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    if dtype == tl.float32:
        out = x * (0.5 + 0.5 * tl.erf(x * SQRT_HALF))
    else:
        out = tl.maximum(x, 0.0) - tl.abs(x) * _tail(tl.abs(x))
    return out


@triton.jit
def gelu_slope(x: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    bell = tl.exp2(-x * x * HALF_LOG2_E)
    if dtype == tl.float32:
        slope = 0.5 + 0.5 * tl.erf(x * SQRT_HALF) + x * NORMAL_PEAK * bell
    else:
        left = _tail(tl.abs(x)) - tl.abs(x) * NORMAL_PEAK * bell  # the slopes at x and −x add up to 1
        slope = tl.where(x > 0, 1 - left, left)
    return slope

"""Fused ops for domain-adaptive segmentation. `reference.<name>` is each op's plain definition."""

from . import reference
from .amplitude_swap.ops import amplitude_style, amplitude_swap
from .amplitude_swap.style import Style
from .attention.ops import attention, cross_domain_attention, key_swap_attention, self_cross_attention
from .backends import fallbacks

__all__ = [
    "Style",
    "amplitude_style",
    "amplitude_swap",
    "attention",
    "cross_domain_attention",
    "fallbacks",
    "key_swap_attention",
    "reference",
    "self_cross_attention",
]

"""The plain PyTorch definition of every op, under the op's name and with its signature."""

from .amplitude_swap.reference import amplitude_style, amplitude_swap
from .attention.reference import attention, cross_domain_attention, key_swap_attention, self_cross_attention

__all__ = [
    "amplitude_style",
    "amplitude_swap",
    "attention",
    "cross_domain_attention",
    "key_swap_attention",
    "self_cross_attention",
]

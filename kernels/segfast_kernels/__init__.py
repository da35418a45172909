"""Fused ops for domain-adaptive segmentation. `reference.<name>` is each op's plain definition."""

from . import reference
from .amplitude_swap.ops import amplitude_style, amplitude_swap
from .amplitude_swap.style import Style
from .attention.ops import attention, cross_domain_attention, key_swap_attention, self_cross_attention, split_heads
from .backends import fallbacks
from .batch_norm.ops import batch_norm_relu
from .deferral import deferred_gradients
from .depthwise.ops import depthwise_gelu, depthwise_norm_relu
from .layer_norm.ops import add_layer_norm, layer_norm
from .losses.ops import upsampled_argmax, upsampled_confidence, upsampled_cross_entropy, upsampled_entropy
from .products.ops import convolution, linear, linear_gelu, split_bias
from .resize.ops import of_upsampled_sum, upsampled_cat, upsampled_sum
from .separable.ops import separable_branches

__all__ = [
    "Style",
    "add_layer_norm",
    "amplitude_style",
    "amplitude_swap",
    "attention",
    "batch_norm_relu",
    "convolution",
    "cross_domain_attention",
    "deferred_gradients",
    "depthwise_gelu",
    "depthwise_norm_relu",
    "fallbacks",
    "key_swap_attention",
    "layer_norm",
    "linear",
    "linear_gelu",
    "of_upsampled_sum",
    "reference",
    "self_cross_attention",
    "separable_branches",
    "split_bias",
    "split_heads",
    "upsampled_argmax",
    "upsampled_cat",
    "upsampled_confidence",
    "upsampled_cross_entropy",
    "upsampled_entropy",
    "upsampled_sum",
]

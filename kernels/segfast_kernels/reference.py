"""The plain PyTorch definition of every op, under the op's name and with its signature."""

from .amplitude_swap.reference import amplitude_style, amplitude_swap
from .attention.reference import (
    attention,
    cross_domain_attention,
    key_swap_attention,
    self_cross_attention,
    split_heads,
)
from .batch_norm.reference import batch_norm_relu
from .depthwise.reference import depthwise_gelu, depthwise_norm_relu
from .layer_norm.reference import add_layer_norm, layer_norm
from .losses.reference import upsampled_argmax, upsampled_confidence, upsampled_cross_entropy, upsampled_entropy
from .products.reference import convolution, linear, linear_gelu, split_bias
from .resize.reference import of_upsampled_sum, upsampled_cat, upsampled_sum
from .separable.reference import separable_branches

__all__ = [
    "add_layer_norm",
    "amplitude_style",
    "amplitude_swap",
    "attention",
    "batch_norm_relu",
    "convolution",
    "cross_domain_attention",
    "depthwise_gelu",
    "depthwise_norm_relu",
    "key_swap_attention",
    "layer_norm",
    "linear",
    "linear_gelu",
    "of_upsampled_sum",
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

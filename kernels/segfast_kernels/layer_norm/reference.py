"""LayerNorm over the last dimension, in plain PyTorch."""

import torch
from torch import Tensor, nn

from .. import autocast


def layer_norm(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    eps: float = 1e-5,
    input_bias: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    dtype = dtype or autocast.operand_dtype(x)
    x = x.to(torch.promote_types(x.dtype, weight.dtype))
    x = x if input_bias is None else x + input_bias.to(x.dtype)
    return nn.functional.layer_norm(x, weight.shape, weight.to(x.dtype), bias.to(x.dtype), eps).to(dtype)


def add_layer_norm(
    x: Tensor,
    update: Tensor,
    weight: Tensor,
    bias: Tensor,
    eps: float = 1e-5,
    update_bias: Tensor | None = None,
    scale: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor]:
    update = update if update_bias is None else update + update_bias
    total = x + update if scale is None else torch.addcmul(x, update, scale.detach().view(-1, *[1] * (x.ndim - 1)))
    total = total.to(x.dtype)
    return total, layer_norm(total, weight, bias, eps, dtype=dtype)

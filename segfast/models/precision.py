"""Half precision without autocast: matrix weights are cast once, and each layer's input follows its weight.

Norms, depthwise weights and the residual stream stay in fp32.
"""

from collections.abc import Iterator
from typing import TypeGuard

import torch
from torch import nn

from .layers import LateBias


def is_dense_convolution(layer: nn.Module) -> TypeGuard[nn.Conv2d]:
    return isinstance(layer, nn.Conv2d) and layer.groups == 1


def matrix_operands(model: nn.Module) -> Iterator[nn.Parameter]:
    """The parameters that cuBLAS and cuDNN read."""
    for layer in model.modules():
        if isinstance(layer, nn.Linear) or is_dense_convolution(layer):
            for name, parameter in layer.named_parameters(recurse=False):
                if name == "weight" or not isinstance(layer, LateBias):
                    yield parameter


def cast_matrices(model: nn.Module, dtype: torch.dtype) -> None:
    """In place, for a model that will not be trained."""
    for parameter in matrix_operands(model):
        parameter.data = parameter.data.to(dtype)

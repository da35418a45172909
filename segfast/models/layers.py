"""Layers that leave their bias to the op after them. Maps are (batch, height, width, channels).

A fused op that is handed the bias sums its gradient along the way, where the layer would launch a sum of its own.
"""

from types import ModuleType
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.nn.functional import conv2d, linear

import segfast_kernels
from segfast_kernels import backends
from segfast_kernels.checking import CheckedOps


class Unfinished(NamedTuple):
    product: Tensor
    bias: Tensor | None  # still to be added


class LateBias(nn.Module):
    weight: Tensor
    bias: Any  # a tensor, though Linear and Conv2d declare it differently

    def unfinished(self, x: Tensor, ops: ModuleType, next_kernel: str = "layer norm") -> Unfinished:
        """Without a kernel to take it, the matrix product adds the bias more cheaply."""
        if (ops is segfast_kernels or isinstance(ops, CheckedOps)) and backends.runs_triton(next_kernel, x):
            return Unfinished(self.multiply(x, None), self.bias)
        return Unfinished(self.multiply(x, self.bias.to(self.weight.dtype)), None)

    def multiply(self, x: Tensor, bias: Tensor | None) -> Tensor:
        raise NotImplementedError


class LateBiasLinear(LateBias, nn.Linear):
    def multiply(self, x: Tensor, bias: Tensor | None) -> Tensor:
        return linear(x, self.weight, bias)


class LateBiasConv(LateBias, nn.Conv2d):
    def multiply(self, x: Tensor, bias: Tensor | None) -> Tensor:
        """Both permutes are views: to the convolution, `x` is a channels-last tensor."""
        return conv2d(x.permute(0, 3, 1, 2), self.weight, bias, self.stride, self.padding).permute(0, 2, 3, 1)

"""Linear layers and dense convolutions, on the ops. Maps are (batch, height, width, channels).

A fused op that is handed the bias of the layer before sums its gradient along the way, where the layer would launch a
sum of its own. So some layers can leave their bias to the op after them.
"""

from types import ModuleType
from typing import Any, NamedTuple

from torch import Tensor, nn

from segfast_kernels import reference


class Linear(nn.Linear):
    def forward(self, x: Tensor, ops: ModuleType = reference) -> Tensor:
        return ops.linear(x, self.weight, self.bias)


class Unfinished(NamedTuple):
    product: Tensor
    bias: Tensor | None  # still to be added


class LateBias(nn.Module):
    weight: Tensor
    bias: Any  # a tensor, though Linear and Conv2d declare it differently


class LateBiasLinear(LateBias, nn.Linear):
    def unfinished(self, x: Tensor, ops: ModuleType) -> Unfinished:
        now, later = ops.split_bias(x, self.bias)
        return Unfinished(ops.linear(x, self.weight, now), later)


class LateBiasConv(LateBias, nn.Conv2d):
    def unfinished(self, x: Tensor, ops: ModuleType) -> Unfinished:
        now, later = ops.split_bias(x, self.bias)
        return Unfinished(ops.convolution(x, self.weight, now, self.stride[0], self.padding[0]), later)

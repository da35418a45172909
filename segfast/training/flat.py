"""A model's parameters in one buffer, so that casting, averaging or reducing a thousand tensors is one launch."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate

import torch
from torch import Tensor, nn

from ..models.precision import matrix_operands

ALIGNMENT = 16  # elements: every tensor starts where vector loads and tensor cores want it


class FlatWeights:
    """Master weights, and the working copies that a step uses: matrices in `dtype`, and the rest as they are."""

    def __init__(self, model: nn.Module, dtype: torch.dtype, names: list[str]) -> None:
        """The parameters in `names` become views of `values`: the matrices first, and otherwise in that order.

        The others are frozen. They stay where they are, and their matrices are cast only by `cast_frozen`.
        """
        matrices, parameters = set(matrix_operands(model)), dict(model.named_parameters())
        self.parameters = {
            name: parameters.pop(name) for name in sorted(names, key=lambda n: parameters[n] not in matrices)
        }
        self.starts = [0, *accumulate(-(-each.numel() // ALIGNMENT) * ALIGNMENT for each in self.parameters.values())]
        self.values = self.parameters[names[0]].new_zeros(self.starts[-1])
        for parameter, view in zip(self.parameters.values(), self.views(self.values), strict=True):
            parameter.data = view.copy_(parameter.data)

        self.matrix_count = sum(each in matrices for each in self.parameters.values())
        self.matrices = self.values[: self.starts[self.matrix_count]]
        self.cast = self.matrices.to(dtype)
        sources = self.views(self.cast) + self.views(self.values)[self.matrix_count :]
        self.working = [nn.Parameter(view, self.parameters[names[0]].requires_grad) for view in sources]

        frozen = {name: each for name, each in parameters.items() if each in matrices}
        self.frozen = [(each, nn.Parameter(each.to(dtype), requires_grad=False)) for each in frozen.values()]
        self.unchanging = [*parameters.values(), *(working for _, working in self.frozen)]
        slots = (name.rpartition(".") for name in (*self.parameters, *frozen))
        pairs = (*zip(self.parameters.values(), self.working, strict=True), *self.frozen)
        self.swaps = [
            (model.get_submodule(layer), name, *pair) for (layer, _, name), pair in zip(slots, pairs, strict=True)
        ]

    def cast_frozen(self) -> None:
        for master, working in self.frozen:
            working.copy_(master)

    def views(self, buffer: Tensor) -> list[Tensor]:
        """Each parameter's part of a buffer laid out like `values`, as far as the buffer goes."""
        pairs = zip(self.parameters.values(), self.starts, strict=False)
        return [buffer.as_strided(each.shape, each.stride(), start) for each, start in pairs if start < len(buffer)]

    @contextmanager
    def in_working_precision(self) -> Iterator[None]:
        if self.cast is not self.matrices:
            self.cast.copy_(self.matrices)
        try:
            for layer, name, _, working in self.swaps:
                layer.register_parameter(name, working)
            yield
        finally:
            for layer, name, master, _ in self.swaps:
                layer.register_parameter(name, master)


class FlatGradients:
    """The master weights' gradients, gathered from the working copies' after each backward pass."""

    def __init__(self, weights: FlatWeights) -> None:
        self.weights, self.values = weights, torch.zeros_like(weights.values)
        self.views = weights.views(self.values)
        self.are_stale = True

    def gather(self) -> None:
        """The first pass of a step replaces the last step's. Later ones add to it."""
        pairs, count = list(zip(self.views, self.weights.working, strict=True)), self.weights.matrix_count
        if self.are_stale and (missed := [view for view, working in pairs if working.grad is None]):
            torch._foreach_zero_(missed)
        for of_one_dtype in (pairs[:count], pairs[count:]):
            if reached := [(view, working.grad) for view, working in of_one_dtype if working.grad is not None]:
                combine = torch._foreach_copy_ if self.are_stale else torch._foreach_add_
                combine([view for view, _ in reached], [gradient for _, gradient in reached])
        self.drop()
        self.are_stale = False

    def drop(self) -> None:
        for working in self.weights.working:
            working.grad = None
        self.are_stale = True

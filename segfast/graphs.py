"""CUDA graphs and side streams. A function here maps named tensors to named tensors, and reads none on the host."""

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch import Tensor

from segfast_kernels import backends

T = TypeVar("T")
Tensors = dict[str, Tensor]
Function = Callable[[Tensors], Tensors]

NAME = "CUDA graph"  # among the things that the self-check can withhold
WARM_UP_CALLS = 2  # the first compiles kernels and lets the libraries choose theirs
FIRST_PATIENCE = 4  # calls in a row of one shape before inference records it


def can_record(device: torch.device) -> bool:
    return device.type == "cuda" and NAME not in backends.withheld


def record(work: Callable[[], Tensors], device: torch.device) -> tuple[Callable[[], None], Tensors]:
    """A function that repeats `work`'s launches on the same memory, and the tensors that they write."""
    with torch.cuda.device(device):
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(stream):
                for _ in range(WARM_UP_CALLS):
                    work()
        finally:
            torch.cuda.current_stream().wait_stream(stream)
        # Other threads may go on calling CUDA: a loader's pins memory, and NCCL's polls events.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            outputs = work()
    return graph.replay, outputs


@contextmanager
def untouched(state: Iterable[Tensor]) -> Iterator[None]:
    """Put the tensors' values back afterwards. The copies wait on the host, and take no device memory."""
    saved = [(tensor, tensor.detach().to("cpu", copy=True)) for tensor in state]
    try:
        yield
    finally:
        for tensor, values in saved:
            tensor.detach().copy_(values)


class Captured:
    """`function` as one graph, for inputs like `example`. Each call overwrites the last one's outputs."""

    def __init__(self, function: Function, example: Tensors, device: torch.device) -> None:
        self.inputs = {name: value.to(device, copy=True) for name, value in example.items()}
        self.replay, self.outputs = record(lambda: function(self.inputs), device)

    def __call__(self, inputs: Tensors) -> Tensors:
        for name, slot in self.inputs.items():
            slot.copy_(inputs[name], non_blocking=True)
        self.replay()
        return self.outputs


class Replayed:
    """A stateless `function`, called as it is until its inputs' shapes repeat, and from a graph after that.

    One graph is kept. Each recording doubles the wait for the next, so changing shapes cannot make it a loss.
    """

    def __init__(self, function: Function) -> None:
        self.function = function
        self.graphs: dict[object, Captured] = {}
        self.last_shapes: object = None
        self.repeats, self.patience = 0, FIRST_PATIENCE

    def __call__(self, inputs: Tensors) -> Tensors:
        device = next(iter(inputs.values())).device
        shapes = tuple((name, value.shape, value.dtype) for name, value in inputs.items())
        self.repeats, self.last_shapes = self.repeats + 1 if shapes == self.last_shapes else 1, shapes
        if shapes not in self.graphs:
            if self.repeats < self.patience or not can_record(device):
                return self.function(inputs)
            self.graphs.clear()
            self.graphs[shapes], self.patience = Captured(self.function, inputs, device), 2 * self.patience
        return {name: value.clone() for name, value in self.graphs[shapes](inputs).items()}


def aside(work: Callable[[], T], device: torch.device, lane: int | None) -> Callable[[], T]:
    """Start `work` on a GPU's side stream number `lane`, or else do it now. Call the result to wait for its value.

    The result holds `work`, and through it the tensors that the side stream reads. Keep it until it has been called.
    """
    if lane is None or device.type != "cuda":
        value = work()
        return lambda: value
    stream = _side_stream(device, lane)
    stream.wait_stream(torch.cuda.current_stream(device))
    with torch.cuda.stream(stream):
        value = work()

    def joined(_held: object = work) -> T:
        torch.cuda.current_stream(device).wait_stream(stream)
        return value

    return joined


@functools.cache
def _side_stream(device: torch.device, lane: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)

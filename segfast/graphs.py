"""CUDA graphs. A function here maps named tensors to named tensors, and reads none on the host."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

import torch
from torch import Tensor

from segfast_kernels import backends

from .streams import MAIN, Lease

Tensors = dict[str, Tensor]
Function = Callable[[Tensors], Tensors]

NAME = "CUDA graph"  # among the things that the self-check can withhold
WARM_UP_CALLS = 2  # the first compiles kernels and lets the libraries choose theirs
FIRST_PATIENCE = 4  # calls in a row of one shape before inference records it

_voided: list[torch.cuda.CUDAGraph] = []  # PyTorch's allocator of pinned memory still points to these


def can_record(device: torch.device) -> bool:
    return device.type == "cuda" and NAME not in backends.withheld


def record(work: Callable[[], Tensors], device: torch.device) -> tuple[Callable[[], None], Tensors]:
    """A function that repeats `work`'s launches on the same memory, and the tensors that they write."""
    lease, graph, pool = Lease(), torch.cuda.CUDAGraph(), torch.cuda.graph_pool_handle()
    stream, caller = lease.stream(device, MAIN), torch.cuda.current_stream(device)
    stream.wait_stream(caller)
    with torch.cuda.device(device), torch.cuda.stream(stream), lease.in_use():
        try:
            for _ in range(WARM_UP_CALLS):
                work()
        finally:
            torch.cuda.synchronize()
        torch.cuda.empty_cache()  # a graph's pool cannot draw on the cache
        # Other threads may go on calling CUDA: a loader's pins memory, and NCCL's polls events.
        graph.capture_begin(pool, capture_error_mode="thread_local")
        try:
            outputs = work()
            graph.capture_end()
        except BaseException:
            _abandon(graph, pool, lease)
            raise

    def replay(_held: Lease = lease) -> None:
        graph.replay()

    return replay, outputs


def _abandon(graph: torch.cuda.CUDAGraph, pool: tuple[int, int], lease: Lease) -> None:
    """End a failed capture, so that its own error is the one raised, and the process can go on without a graph."""
    main = torch.cuda.current_stream()
    with warnings.catch_warnings(action="ignore"):  # PyTorch warns of an empty graph
        with suppress(RuntimeError):
            for stream in lease.streams.values():  # or the capture would end in "unjoined work"
                with torch.cuda.stream(stream):
                    is_forked = stream != main and torch.cuda.is_current_stream_capturing()
                if is_forked:
                    main.wait_stream(stream)
        with suppress(RuntimeError):
            graph.capture_end()
            return
        # CUDA had voided the capture. torch 2.11 then leaves its allocator and its generator capturing.
        _voided.append(graph)
        with suppress(RuntimeError):
            torch._C._cuda_endAllocateToPool(main.device_index, pool)
            torch._C._cuda_releasePool(main.device_index, pool)
        empty = torch.cuda.CUDAGraph()
        empty.capture_begin(capture_error_mode="thread_local")
        empty.capture_end()


def seconds_of(replay: Callable[[], None], device: torch.device) -> float:
    """By the GPU's own clock."""
    stream = torch.cuda.current_stream(device)
    start = stream.record_event(torch.cuda.Event(enable_timing=True))
    replay()
    end = stream.record_event(torch.cuda.Event(enable_timing=True))
    end.synchronize()
    return start.elapsed_time(end) / 1000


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

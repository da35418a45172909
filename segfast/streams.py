"""CUDA streams: side lanes for work that can overlap, and a stream of its own for each graph.

`torch.cuda.Stream()` hands out a pool of 32 in turn, so the 33rd is the first again. Destroying a graph frees the
cuBLAS workspace of the stream that recorded it (pytorch#193402), even if another graph uses it. So streams are leased.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from weakref import WeakSet

import torch

import segfast_kernels as sk

POOL_SIZE = 32
MAIN, GRADIENTS = "main", "gradients"


class Lease:
    """Named streams that no other living lease has."""

    def __init__(self) -> None:
        self.streams: dict[tuple[int, int | str], torch.cuda.Stream] = {}
        _leases.add(self)

    def stream(self, device: torch.device, lane: int | str) -> torch.cuda.Stream:
        key = torch.cuda.current_device() if device.index is None else device.index, lane
        if key not in self.streams:
            taken = {stream for lease in _leases for stream in lease.streams.values()}
            offered = (torch.cuda.Stream(device) for _ in range(POOL_SIZE))
            if (free := next((stream for stream in offered if stream not in taken), None)) is None:
                raise RuntimeError("every CUDA stream is held by a graph that is still in use")
            self.streams[key] = free
        return self.streams[key]

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """The lanes of the work inside are this lease's."""
        global _current
        before, _current = _current, self
        try:
            yield
        finally:
            _current = before


_leases: WeakSet[Lease] = WeakSet()
_current = Lease()


def aside[T](work: Callable[[], T], device: torch.device, lane: int | None) -> Callable[[], T]:
    """Start `work` on a GPU's side stream number `lane`, or else do it now. Call the result to wait for its value.

    The result holds `work`, and through it the tensors that the side stream reads. Keep it until it has been called.
    """
    if lane is None or device.type != "cuda":
        value = work()
        return lambda: value
    stream = _current.stream(device, lane)
    stream.wait_stream(torch.cuda.current_stream(device))
    with torch.cuda.stream(stream):
        value = work()

    def joined(_held: object = work) -> T:
        torch.cuda.current_stream(device).wait_stream(stream)
        return value

    return joined


def gradients_aside(device: torch.device, enabled: bool = True) -> AbstractContextManager[None]:
    """For a backward pass: a GPU finds the parameters' gradients on a side stream."""
    if not enabled or device.type == "cpu":
        return nullcontext()
    return sk.deferred_gradients(_current.stream(device, GRADIENTS) if device.type == "cuda" else None)

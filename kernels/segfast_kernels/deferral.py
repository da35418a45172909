"""Parameters' gradients, taken off the backward pass's critical path.

Only the optimiser waits for them, yet they are half of a transformer block's backward launches, and most are too small
to fill a GPU. So they can wait in a queue, and run on a second stream beside the blocks that come next.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor

Gradients = Sequence[Tensor | None]

QUEUED_BYTES = 2**25  # of the maps that waiting work keeps alive. Each turn of the queue costs a fork and a join


class _Queue:
    def __init__(self, stream: torch.cuda.Stream | None) -> None:
        self.stream = stream
        self.waiting: list[tuple[Gradients, Callable[[], Gradients]]] = []
        self.running: list[tuple[Gradients, Callable[[], Gradients]]] = []  # holds what the second stream reads
        self.waiting_bytes = 0
        self.found: list[tuple[Tensor | None, Tensor | None]] = []

    def turn(self) -> None:
        """Wait for the last turn's work, and start what has been queued since."""
        if self.stream is not None:
            main = torch.cuda.current_stream(self.stream.device)
            if self.running:
                main.wait_stream(self.stream)
            if self.waiting:
                self.stream.wait_stream(main)
        self.running, self.waiting, self.waiting_bytes = self.waiting, [], 0
        with torch.no_grad(), nullcontext() if self.stream is None else torch.cuda.stream(self.stream):
            for parameters, compute in self.running:
                self.found += zip(parameters, compute(), strict=True)


_queue: _Queue | None = None  # not thread-local: autograd has threads of its own


@contextmanager
def deferred_gradients(stream: torch.cuda.Stream | None) -> Iterator[None]:
    """Around `backward()`: the fused ops find their parameters' gradients on `stream`, and add them to `.grad`.

    They arrive when the context ends, and run no hooks.
    """
    global _queue
    _queue = queue = _Queue(stream)
    try:
        yield
        queue.turn()
    finally:
        _queue, queue.waiting = None, []
        queue.turn()
    for parameter, gradient in queue.found:
        if parameter is not None and gradient is not None and parameter.requires_grad:
            if gradient.stride() != parameter.stride() or gradient.dtype != parameter.dtype:
                gradient = _laid_out_as(parameter, gradient)
            parameter.grad = gradient if parameter.grad is None else parameter.grad + gradient


def gradients_of(parameters: Gradients, compute: Callable[[], Gradients], *held: Tensor) -> Gradients:
    """What a backward function returns for `parameters`: `compute()`, or nothing if that is deferred.

    `held` are the large tensors that `compute` reads.
    """
    queue = _queue
    if queue is None or not all(each is None or each.is_leaf for each in parameters):
        return compute()
    queue.waiting.append((parameters, compute))
    queue.waiting_bytes += sum(each.nbytes for each in held)
    if queue.waiting_bytes >= QUEUED_BYTES:
        queue.turn()
    return [None] * len(parameters)


def _laid_out_as(parameter: Tensor, gradient: Tensor) -> Tensor:
    """As autograd leaves it. Strides may differ only where a size is 1, and then nothing needs copying."""
    pairs = zip(parameter.shape, parameter.stride(), gradient.stride(), strict=True)
    if gradient.dtype == parameter.dtype and all(size == 1 or ours == theirs for size, ours, theirs in pairs):
        return gradient.as_strided(parameter.shape, parameter.stride())
    return torch.empty_like(parameter).copy_(gradient)

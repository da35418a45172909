"""Time each kernel against its PyTorch form, on the calls that a job makes and as a graph would replay them."""

import time
from collections import defaultdict
from contextlib import suppress
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from segfast_kernels import backends
from segfast_kernels.checking import Arguments, Call, Check
from segfast_kernels.dispatch import Op

from . import graphs

SECONDS = 4.0  # for all kernels together. No timing starts later, but for each kernel's first
TIE = 0.95  # a kernel this near stays: the timings are no finer, and it needs less memory
CALLS, REPLAYS = 4, 3  # a graph holds several calls, so that its own launch counts for little


def speedups(check: Check) -> dict[str, float]:
    """PyTorch's time over each kernel's, summed over the calls that `check` saw. The heaviest are timed first."""
    layouts = defaultdict(list)
    for layout, (op, arguments) in sorted(check.examples.items(), key=lambda item: -_weight(check, item[0])):
        for kernel in op.choose(arguments).kernels[:1]:
            layouts[kernel].append(layout)

    found, end = {}, time.monotonic() + SECONDS
    for place, kernel in enumerate(layouts):
        deadline = time.monotonic() + (end - time.monotonic()) / (len(layouts) - place)
        ours = theirs = 0.0
        with suppress(torch.OutOfMemoryError):  # a form that does not fit cannot win
            for layout in layouts[kernel]:
                op, arguments = check.examples[layout]
                call = op, arguments, check.takes_gradients(op)
                ours += check.calls[layout] * _seconds(*call)
                with backends.withholding({kernel: "it is being timed"}):
                    theirs += check.calls[layout] * _seconds(*call)
                if time.monotonic() > deadline:
                    break
            found[kernel] = round(theirs / ours, 2)
    return found


def _weight(check: Check, layout: str) -> int:
    return check.calls[layout] * tree_leaves(check.examples[layout][1])[0].numel()


def _seconds(op: Op[Any], arguments: Arguments, gradients: bool) -> float:
    def work() -> graphs.Tensors:
        for _ in range(CALLS):
            with torch.enable_grad():
                call = Call(op, arguments, gradients)
            if call.outputs[-1].requires_grad:
                call.gradients([each.detach() for each in call.outputs])
        return {}

    device = tree_leaves(arguments)[0].device
    replay, _ = graphs.record(work, device)
    return min(graphs.seconds_of(replay, device) for _ in range(REPLAYS))

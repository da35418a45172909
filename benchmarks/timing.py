"""How a call is timed, and its memory measured."""

import ctypes
import gc
import math
import re
import time
from contextlib import suppress
from pathlib import Path

import torch

from benchmarks.sizes import DEVICE, ON_GPU
from segfast import graphs

ROTATED_BYTES = 2**28  # five times an H100's L2 cache
REPLAYS = 4  # to one wait, whose own cost is then lost among them


def input_sets(bytes_each):
    """How many a kernel must rotate over to read memory, and not a GPU's cache."""
    return min(max(math.ceil(ROTATED_BYTES / bytes_each), 4), 128) if ON_GPU else 1


def replayed(calls):
    """A function that makes the calls, and how many it makes. A GPU replays them from a graph."""

    def work():
        return [call() for call in calls]  # every result is kept, so the writes rotate too

    if not ON_GPU:
        return work, len(calls)
    replay, results = graphs.record(work, DEVICE)

    def run(_in_use=(calls, results)):
        for _ in range(REPLAYS):
            replay()

    return run, REPLAYS * len(calls)


def finish(function):
    function()
    if ON_GPU:
        torch.cuda.synchronize()


def seconds_of(function):
    start = time.perf_counter()
    finish(function)
    return time.perf_counter() - start


def watch_memory():
    """Returns a function that gives the peak since now: of a GPU's tensors, or else of the process's pages."""
    if ON_GPU:
        gc.collect()  # which frees the last case's graph
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        allocated, reserved = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
        return lambda: {
            "peak_gigabytes": (torch.cuda.max_memory_allocated() - allocated) / 1e9,
            "reserved_gigabytes": (torch.cuda.max_memory_reserved() - reserved) / 1e9,
        }
    with suppress(OSError, AttributeError, TypeError):  # only Linux with glibc can forget a peak
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
        before = _resident_peak()
        return lambda: {"peak_gigabytes": (_resident_peak() - before) / 1e9}
    return dict


def _resident_peak():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])

"""How a call is timed, and its memory measured."""

import ctypes
import gc
import math
import re
import resource
import statistics
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

import torch

from benchmarks.sizes import DEVICE, ON_GPU
from segfast import graphs

ROTATED_BYTES = 2**28  # five times an H100's L2 cache
REPLAYS = 4  # to one wait, whose own cost is then lost among them
LEAST_TURN = 0.005  # seconds. A quicker call is repeated, or it would only ever find its rivals in the caches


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


def now():
    """On one CPU thread, the processor time of this process and its finished children, which a busy machine spares."""
    if ON_GPU or torch.get_num_threads() > 1:
        return time.perf_counter()
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def seconds_of(function, repeats=1, clock=now):
    start = clock()
    for _ in range(repeats):
        function()
    if ON_GPU:
        torch.cuda.synchronize()
    return (clock() - start) / repeats


@dataclass(frozen=True)
class Entrant:
    """A contender, ready to be timed."""

    run: Callable
    calls: float = 1  # that one run makes
    inside: Callable = nullcontext  # gives a context that it needs, which is not timed
    clock: Callable = now
    figures: dict = field(default_factory=dict)


class Turns:
    """Contenders alternate, so that whatever else the machine is doing falls on all alike."""

    def __init__(self, entrants):
        self.entrants, self.repeats = entrants, dict.fromkeys(entrants, 1)
        self.seconds = {name: [] for name in entrants}

    def take(self, *names):
        for name in names:
            with (entrant := self.entrants[name]).inside():
                self.seconds[name].append(seconds_of(entrant.run, self.repeats[name], entrant.clock))

    def warm_up(self):
        """A round that does not count. Returns how long a turn will take on average."""
        self.take(*self.entrants)
        first = {name: max(seconds.pop(), 1e-6) for name, seconds in self.seconds.items()}
        self.repeats = {name: math.ceil(LEAST_TURN / seconds) for name, seconds in first.items()}
        return statistics.mean(self.repeats[name] * seconds for name, seconds in first.items())

    def summary(self, name):
        """The median of a call, and its spread: the quartiles, which of three rounds are the least and the most."""
        seconds = [each / self.entrants[name].calls for each in self.seconds[name]]
        found = {"seconds": statistics.median(seconds), "rounds": len(seconds)}
        return found | ({"spread": statistics.quantiles(seconds)[::2]} if len(seconds) > 2 else {})


def cpu_seconds_in_turns(functions, rounds):
    """For each function, its CPU time in every round, summed over threads."""
    turns = Turns({index: Entrant(function, clock=time.process_time) for index, function in enumerate(functions)})
    for _ in range(rounds):
        turns.take(*turns.entrants)
    return list(turns.seconds.values())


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

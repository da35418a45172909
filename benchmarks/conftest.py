"""Collects each benchmark's best time, and ends the run with a table of ratios."""

import os
import platform
import time
from collections import defaultdict

os.environ.pop("TRITON_INTERPRET", None)  # its times say nothing about a kernel

import pytest
import torch
from rich.console import Console
from rich.table import Table

from benchmarks.timing import ON_GPU
from segfast_kernels import backends

OURS = "segfast"
SECONDS_EACH = 1.0
times = defaultdict(dict)  # case -> contender -> seconds
totals = defaultdict(dict)  # the name of a sum -> case -> how many times it counts


@pytest.fixture(autouse=True)
def _fresh_start():
    assert not backends._INTERPRETED, "run the benchmarks in a process of their own"
    torch.manual_seed(0)
    torch.compiler.reset()


@pytest.fixture
def measure(benchmark):
    def run(case, contender, function, calls=1, total=None, count=1):
        """`function` does the case `calls` times. The case adds `count` times to the sum named `total`."""
        function()
        function()  # after compiling and tuning
        start = time.perf_counter()
        function()
        benchmark.group = case
        benchmark.pedantic(function, rounds=max(5, min(200, int(SECONDS_EACH / (time.perf_counter() - start)))))
        if benchmark.stats:
            times[case][contender] = benchmark.stats["min"] / calls
            if total:
                totals[total][case] = count

    return run


def _row(case, ours, plain, rival_name, rival):
    return case, f"{1000 * ours:.3f}", f"{plain / ours:.2f}×" if plain else "", f"{rival / ours:.2f}×", rival_name


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_terminal_summary(terminalreporter):
    result = yield
    rivals = {
        case: min((seconds, name) for name, seconds in found.items() if name != OURS)
        for case, found in times.items()
        if OURS in found and len(found) > 1
    }
    hardware = (
        torch.cuda.get_device_name() if ON_GPU else f"{platform.machine()} CPU, {torch.get_num_threads()} threads"
    )
    table = Table("Case", "segfast, ms", "Over plain", "Over best rival", "Best rival")
    table.title = f"{hardware}, torch {torch.__version__}: best times"
    for case, (seconds, name) in sorted(rivals.items()):
        table.add_row(*_row(case, times[case][OURS], times[case].get("plain"), name, seconds))
    table.add_section()
    for total, counts in totals.items():
        if len(counts) == 4 and all(case in rivals for case in counts):  # every stage was run
            ours, plain = (sum(n * times[case].get(who, 0) for case, n in counts.items()) for who in (OURS, "plain"))
            table.add_row(
                *_row(total, ours, plain, "best at each stage", sum(n * rivals[c][0] for c, n in counts.items()))
            )
    if rivals:
        console = Console(width=150, markup=False)
        with console.capture() as captured:
            console.print(table)
        terminalreporter.write(captured.get())
    return result

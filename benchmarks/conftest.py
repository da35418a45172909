"""A benchmark is a test of one case, whose contenders take turns."""

import gc
import os
import re
from unittest import mock

os.environ |= dict.fromkeys(
    ("SEGFAST_STRICT", "HF_HUB_OFFLINE", "NO_ALBUMENTATIONS_UPDATE", "ORT_DISABLE_TELEMETRY"), "1"
)
if not os.environ.get("SEGFAST_REHEARSE"):
    os.environ.pop("TRITON_INTERPRET", None)  # its times say nothing about a kernel

import pytest
import torch

from benchmarks import results, tables, timing
from benchmarks.sizes import sized, unless_rehearsing
from segfast import self_check
from segfast_kernels import backends

SUITES = {"slow": "against compilers", "wide": "on inputs that nothing was tuned on", "tiles": "of a candidate tile"}
SECONDS_EACH = sized(0.2, 0.5, 0)
FEWEST_ROUNDS, MOST_ROUNDS = unless_rehearsing(3, 1), 100


def pytest_configure(config):
    for name, meaning in SUITES.items():
        config.addinivalue_line("markers", f"{name}: a benchmark {meaning}, which runs only under -m {name}")
    config.option.markexpr = config.option.markexpr or f"not ({' or '.join(SUITES)})"


def pytest_collection_finish():
    gc.freeze()  # or collecting garbage before each case would walk every module


@pytest.fixture
def record(record_property):
    """Note a contender's figures. A test that fails is not published."""
    measurements = []
    record_property("measurements", measurements)

    def note(table, case, contender=results.OURS, **figures):
        measurements.append({"table": table, "case": str(case), "contender": contender} | figures)
        if contender == results.OURS:
            assert not backends.withheld, "a benchmark never falls back"

    torch.manual_seed(0)
    with self_check.kept_apart():
        yield note


@pytest.fixture
def race(benchmark, record):
    def time(table, case, contenders, enter, once=False, **figures):
        """`enter(contender)` gives its Entrant, or skips. `once` is for long jobs, and has no warm-up."""
        entrants, peaks, skipped = {}, {}, "no contender is selected"
        for name in filter(re.compile(os.environ.get("SEGFAST_CONTENDERS", "")).search, contenders):
            torch.manual_seed(0)
            peak = timing.watch_memory()
            try:
                entrants[name], peaks[name] = enter(name), peak()
            except pytest.skip.Exception as reason:
                skipped = str(reason)
        if not entrants:
            pytest.skip(skipped)

        turns, (first, *others) = timing.Turns(entrants), entrants
        benchmark.group = f"{table}: {case}"
        # A strict command repeats its self-check at every call, where a user's remembers the verdict.
        with mock.patch.dict(os.environ, SEGFAST_STRICT="0"):
            rounds = 1 if once else min(max(int(SECONDS_EACH / turns.warm_up()), FEWEST_ROUNDS), MOST_ROUNDS)
            benchmark.pedantic(turns.take, setup=lambda: turns.take(*others) or ((first,), {}), rounds=rounds)
        if benchmark.stats:  # a pass under --benchmark-disable only fills the compilers' caches
            for name, entrant in entrants.items():
                record(table, case, name, **turns.summary(name) | peaks[name] | figures | entrant.figures)

    return time


@pytest.fixture
def measure(race):
    def time(table, case, contender, function, calls=1, once=False, **figures):
        """A race of one."""
        race(table, case, [contender], lambda _: timing.Entrant(function, calls), once, **figures)

    return time


@pytest.fixture(scope="module")
def agree():
    """Check a contender's answer against that of the first to run the case."""
    firsts = {}

    def check(case, answer, tolerance):
        assert answer == pytest.approx(firsts.setdefault(case, answer), rel=tolerance), "not the same work"

    return check


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_terminal_summary(terminalreporter):
    outcome = yield
    passed = [dict(report.user_properties) for report in terminalreporter.stats.get("passed", ())]
    for cases in results.by_table(passed).values():
        terminalreporter.write_line(f"\n{tables.ratios(cases)}")
    return outcome

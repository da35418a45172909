"""A benchmark is a test of one contender on one case. A case's contenders follow each other."""

import gc
import os
from functools import partial
from unittest import mock

os.environ |= dict.fromkeys(
    ("SEGFAST_STRICT", "HF_HUB_OFFLINE", "NO_ALBUMENTATIONS_UPDATE", "ORT_DISABLE_TELEMETRY"), "1"
)
if not os.environ.get("SEGFAST_REHEARSE"):
    os.environ.pop("TRITON_INTERPRET", None)  # its times say nothing about a kernel

import pytest
import torch

from benchmarks import results, tables
from benchmarks.sizes import sized, unless_rehearsing
from benchmarks.timing import finish, seconds_of, watch_memory
from segfast import self_check
from segfast_kernels import backends

SUITES = {"slow": "against compilers", "wide": "on inputs that nothing was tuned on", "tiles": "of a candidate tile"}
SECONDS_EACH = sized(0.2, 0.3, 0)
FEWEST_ROUNDS, MOST_ROUNDS = unless_rehearsing(3, 1), 200


def pytest_configure(config):
    for name, meaning in SUITES.items():
        config.addinivalue_line("markers", f"{name}: a benchmark {meaning}, which runs only under -m {name}")
    config.option.markexpr = config.option.markexpr or f"not ({' or '.join(SUITES)})"


def pytest_collection_finish():
    gc.freeze()  # or collecting garbage before each case would walk every module


@pytest.fixture
def record(record_property):
    """Note a contender's figures, and the peak of memory since its test began. A test that fails is not published."""
    torch.manual_seed(0)
    peak = watch_memory()

    def note(table, case, contender=results.OURS, **figures):
        for name, value in ({"table": table, "case": str(case), "contender": contender} | peak() | figures).items():
            record_property(name, value)
        if contender == results.OURS:
            assert not backends.withheld, "a benchmark never falls back"

    with self_check.kept_apart():
        yield note


@pytest.fixture
def measure(benchmark, record):
    def time(table, case, contender, function, calls=1, once=False, **figures):
        """Record the median time of one of `function`'s `calls`. `once` is for long jobs, and has no warm-up."""
        rounds = 1
        if not once:
            rounds = min(max(int(SECONDS_EACH / seconds_of(function)), FEWEST_ROUNDS), MOST_ROUNDS)
        benchmark.group = f"{table}: {case}"
        # A strict command repeats its self-check at every call, where a user's remembers the verdict.
        with mock.patch.dict(os.environ, SEGFAST_STRICT="0"):
            benchmark.pedantic(partial(finish, function), rounds=rounds)
        if benchmark.stats:  # a pass under --benchmark-disable only fills the compilers' caches
            seconds, fastest = (benchmark.stats[name] / calls for name in ("median", "min"))
            record(table, case, contender, seconds=seconds, fastest=fastest, rounds=rounds, **figures)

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

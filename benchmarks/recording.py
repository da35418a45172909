"""A pytest plugin that saves each test's outcome and figures in a results file, as they arrive."""

import fcntl
import os
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from benchmarks import results

START_AGAIN = 75  # the exit status of a process that can run no more tests
REASON_LENGTH = 2000


@contextmanager
def editing(path):
    """Several processes may write at once."""
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        report = results.read(path)
        yield report
        results.write(report, path)
    finally:
        os.close(folder)


def as_reason(text):
    """Its end, without this machine's paths."""
    return text.replace(f"{Path(__file__).parents[1]}/", "").replace(f"{sys.prefix}/", "")[-REASON_LENGTH:]


def pytest_addoption(parser):
    parser.addoption("--results", type=Path, help="the file to save in")
    parser.addoption("--run", help="the name of this run; tests that it has already begun are left out")
    parser.addoption("--shard", default="0/1", help="I/N: every Nth test, from number I")


def pytest_configure(config):
    config.pluginmanager.register(Recorder(config.option))


def pytest_itemcollected(item):
    item.extra_keyword_matches.update({"kernel_device", "graph_device"} & set(item.fixturenames))


class Recorder:
    def __init__(self, options):
        self.path, self.run = options.results, options.run
        self.shard, self.shards = map(int, options.shard.split("/"))
        self.entry = {}

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        begun = {name for name, entry in results.read(self.path).tests.items() if entry["run"] == self.run}
        items[:] = [item for item in items[self.shard :: self.shards] if item.nodeid not in begun]

    def pytest_runtest_logstart(self, nodeid):
        """If the process dies, this is the entry that stays."""
        self.save(nodeid, {"outcome": "unfinished", "process": os.getpid()})
        self.entry = {"outcome": "passed"}

    def pytest_runtest_logreport(self, report):
        self.entry |= {name: _rounded(value) for name, value in report.user_properties}
        if not report.passed and self.entry["outcome"] == "passed":
            reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
            self.entry |= {"outcome": report.outcome, "reason": as_reason(reason)}

    def pytest_runtest_logfinish(self, nodeid):
        self.save(nodeid, self.entry)
        if self.entry["outcome"] == "failed" and not _gpu_is_sound():
            pytest.exit("the GPU's state is spoilt", START_AGAIN)

    def save(self, name, entry):
        with editing(self.path) as report:
            report.tests[name] = {"run": self.run} | entry


def _rounded(value):
    if isinstance(value, dict):
        return {name: _rounded(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(_rounded, value))
    return float(f"{value:.5g}") if isinstance(value, float) else value


def _gpu_is_sound():
    """A bad access fails every later call. A failed capture leaves the stream, allocator and generator capturing."""
    torch = sys.modules.get("torch")
    if not (torch and torch.cuda.is_initialized()):
        return True
    try:
        torch.cuda.empty_cache()
        torch.rand(1, device="cuda").item()
        return torch.cuda.current_stream() == torch.cuda.default_stream()
    except RuntimeError:
        return False

"""The first use of the kernels keeps whichever is faster, a kernel or its PyTorch form."""

import pytest
import torch

import segfast_kernels as sk
from segfast import graphs, race, self_check
from segfast_kernels import backends


@pytest.fixture
def job(kernel_device, graph_device, monkeypatch, tmp_path):
    """Checks as a new process would. The layer norm kernel takes twice PyTorch's time, and resize a quarter."""
    monkeypatch.delenv("SEGFAST_STRICT")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    timings, seconds = [], race._seconds

    def planted(op, arguments, gradients):
        timings.append(op.name)
        assert seconds(op, arguments, gradients) > 0
        return {("layer norm",): 2.0, ("resize",): 0.25, (): 1.0}[op.choose(arguments).kernels]

    def work():
        maps, vector = torch.zeros(1, 2, 2, 8, device=kernel_device), torch.zeros(8, device=kernel_device)
        sk.upsampled_sum([sk.layer_norm(maps, vector, vector), maps[:, :1]])

    def check():
        backends.withheld.clear()
        verdict = self_check.Verdict("a job", kernel_device)
        if not verdict.is_known:
            with verdict.being_found():
                verdict.try_kernels(work, gradients=True)
        verdict.announce()
        return verdict, timings

    monkeypatch.setattr(race, "_seconds", planted)
    monkeypatch.setattr(race, "CALLS", 1)
    monkeypatch.setattr(graphs, "WARM_UP_CALLS", 1)
    return check


def test_the_faster_form_is_kept_printed_and_remembered(job, kernel_device, capsys):
    for _ in range(2):
        verdict, timings = job()
        assert (verdict.findings.speedups, len(timings)) == ({"layer norm": 0.5, "resize": 4}, 4)
        paths, printed = self_check.paths(kernel_device), " ".join(capsys.readouterr().err.split())
        assert (paths["layer norm"], paths["resize"]) == ("PyTorch was 2.00 times as fast at these shapes", None)
        assert "layer norm 0.50×, resize 4.00×. PyTorch takes over: layer norm." in printed
        assert not verdict.failures


def test_deterministic_runs_tests_and_benchmarks_do_not_race(job, monkeypatch):
    job()
    for change in (
        lambda patch: patch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True),
        lambda patch: patch.setenv("SEGFAST_STRICT", "1"),
    ):
        with monkeypatch.context() as patch:
            change(patch)
            verdict, timings = job()
        assert (verdict.findings.speedups, len(timings), backends.withheld) == ({}, 4, {})


def test_ranks_that_timed_differently_agree(job):
    verdict, _ = job()
    verdict.adopt(self_check.Findings(speedups={"layer norm": 3.0, "resize": 0.8}))
    assert set(verdict.findings.outpaced) == set(backends.withheld) == {"layer norm", "resize"}

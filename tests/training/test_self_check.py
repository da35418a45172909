"""The self-check as users meet it, and the choices that a run records and keeps."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from segfast import graphs, self_check
from segfast.health import machine
from segfast.inference.predictor import Predictor
from segfast.methods.scheduler import Scheduler
from segfast.models.config import ENCODERS
from segfast.runtime import Runtime
from segfast.training import memory
from segfast.training.stepper import Stepper
from segfast_kernels import backends
from segfast_kernels.batch_norm import kernel
from tests.support.builders import segfast, tiny_model, train
from tests.support.devices import half_precision
from tests.support.runs import assert_same_weights


@pytest.fixture(autouse=True)
def _as_for_a_user(monkeypatch, tmp_path):
    monkeypatch.delenv("SEGFAST_STRICT")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def device(kernel_device, graph_device, monkeypatch):
    """Where only the batch norm kernel runs, since the interpreter is slow."""
    runs_triton = backends.runs_triton
    monkeypatch.setattr(backends, "runs_triton", lambda op, tensor: op == "batch norm" and runs_triton(op, tensor))
    return kernel_device


@pytest.fixture
def run(tmp_path, data, device, capsys):
    """Train as a new process would. Gives the paths on record, and the lines about the self-check."""

    def train_in(name, **options):
        backends.withheld.clear()
        usual = {"recipe": "supervised", "source": data["source"], "device": device.type, "steps": 2, "workers": 0}
        train(out=tmp_path / name, **usual | options)
        lines = [line for line in capsys.readouterr().err.splitlines() if "self-check" in line]
        return choices(tmp_path / name)["paths"], lines

    return train_in


def choices(folder):
    return json.loads((folder / "run.json").read_text())["choices"]


def spoil_batch_norm(patch):
    patch.setattr(kernel, "batch_norm_relu_backward", lambda *arguments: [each.zero_() for each in arguments[-2:]])


@pytest.mark.long
def test_a_pass_is_silent_changes_no_bit_and_is_remembered_for_its_job(tmp_path, run, monkeypatch):
    looks, look_ahead = [], Stepper.look_ahead
    monkeypatch.setattr(Stepper, "look_ahead", lambda *arguments: looks.append(look_ahead(*arguments)))
    for name in ("checked", "remembered"):
        paths, lines = run(name, deterministic=True)
        assert (paths["batch norm"], paths["CUDA graph"], lines, len(looks)) == ("fused", "fused", [], 1)
    assert_same_weights(tmp_path / "checked", tmp_path / "remembered")

    run("other shapes", deterministic=True, crop=40)
    assert len(looks) == 2
    monkeypatch.setattr(self_check, "device_name", lambda device: "another card")
    run("other card", deterministic=True)
    assert len(looks) == 3


@pytest.mark.long
def test_a_wrong_kernel_is_replaced_with_one_line_and_stays_so_on_resume(run, monkeypatch):
    with monkeypatch.context() as patch:
        spoil_batch_norm(patch)
        paths, (line,) = run("run")
        assert "plain PyTorch takes over: batch norm (batch_norm_relu at (2, 8, 8, 16) is off its definition" in line
        assert paths["batch norm"].startswith("in PyTorch, because batch_norm_relu") and paths["CUDA graph"] == "fused"
    assert run("remembered") == (paths, [line])

    self_check.forget()
    assert run("run") == (paths, [])
    assert run("mended")[0]["batch norm"] == "fused"


def test_tests_and_benchmarks_never_fall_back(run, monkeypatch):
    monkeypatch.setenv("SEGFAST_STRICT", "1")
    spoil_batch_norm(monkeypatch)
    with pytest.raises(SystemExit, match="Failed the self-check: batch norm"):
        run("run")


@pytest.mark.long
def test_a_graph_that_keeps_its_first_inputs_is_dropped(run, monkeypatch):
    monkeypatch.setattr(graphs.Captured, "__call__", lambda self, inputs: (self.replay(), self.outputs)[1])
    paths, (line,) = run("run")
    assert "CUDA graph (a replay gives other" in line
    assert paths["CUDA graph"].startswith("in PyTorch") and paths["batch norm"] == "fused"


def test_a_graph_that_cannot_be_recorded_is_dropped(run, monkeypatch):
    def refuse(work, device):
        raise RuntimeError("operation not permitted when stream is capturing")

    monkeypatch.setattr(graphs, "record", refuse)
    assert "CUDA graph (it raised RuntimeError: operation not permitted" in run("run")[1][0]


def test_a_kernel_that_takes_the_gpu_down_is_avoided_next_time(run, monkeypatch):
    def crash(*arguments):
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    with monkeypatch.context() as patch:
        patch.setattr(kernel, "batch_norm_relu", crash)
        patch.setattr(torch.nn.BatchNorm2d, "forward", crash)  # as every later CUDA call would
        with pytest.raises(
            SystemExit, match=r"failed in the check of batch norm .*illegal memory.* Repeat the command"
        ):
            run("run")
    assert "illegal memory access" in run("run")[0]["batch norm"]


def test_predictions_come_from_kernels_that_pass(device, monkeypatch, capsys):
    image = np.random.default_rng(0).integers(256, size=(40, 56, 3), dtype=np.uint8)
    expected = Predictor(tiny_model(fused=False), Runtime(device))(image)
    monkeypatch.setattr(kernel, "batch_norm_relu", lambda *arguments: arguments[-2].zero_())
    assert (Predictor(tiny_model(), Runtime(device))(image) == expected).mean() > 0.999
    assert "takes over: batch norm" in capsys.readouterr().err


@pytest.mark.long
def test_check_prints_versions_and_each_verdict(device, monkeypatch, capsys):
    monkeypatch.setattr(machine, "ENCODER", replace(ENCODERS["mit_tiny"], ffn_ratios=(1, 1, 1, 1)))
    monkeypatch.setattr(machine, "CROP", 32)
    segfast("check")
    printed = " ".join(capsys.readouterr().out.split())
    assert all(part in printed for part in ("torch: 2.", "triton: 3.", "batch norm passed", "CUDA graph passed"))

    spoil_batch_norm(monkeypatch)
    with pytest.raises(SystemExit, match="Failed here: batch norm"):
        segfast("check")
    assert "FAILED: batch_norm_relu" in capsys.readouterr().out


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["bf16", "fp16", "fp32"])
def test_this_gpu_passes_at_the_papers_shapes(precision, capsys):
    if precision == "bf16" and half_precision(torch.device("cuda")) != "bf16":
        pytest.skip("bf16 needs a GPU from sm_80 on")
    runnable = set(backends.KERNELS) - set(backends.fallbacks("cuda"))
    segfast("check", precision=precision)
    assert capsys.readouterr().out.count("passed") == len(runnable) + 1  # and the graph


def test_the_lean_order_is_taken_where_one_batch_would_not_fit_and_kept(tmp_path, data, monkeypatch, capsys):
    passes, learn = [], Scheduler._learn
    monkeypatch.setattr(Scheduler, "_learn", lambda self, *rest: (passes.append(len(rest[0])), learn(self, *rest))[1])

    def order(name, room, **options):
        monkeypatch.setattr(memory, "room", lambda *_: room)
        passes.clear()
        return choices(train(**data, out=tmp_path / name, steps=1, **options))["order"]

    assert (order("roomy", 1e9), passes) == ("one-batch", [3])
    assert "in turn" not in capsys.readouterr().err
    assert (order("tight", 1e6), passes) == ("lean", [1, 1, 1])
    assert "in turn" in capsys.readouterr().err
    assert (order("tight", 1e9), order("roomy", 1e6)) == ("lean", "one-batch")
    assert order("roomy", 1e9, order="lean") == "lean"


def test_a_containers_limit_bounds_the_room(tmp_path, monkeypatch):
    cpu, limit = torch.device("cpu"), tmp_path / "memory.max"
    monkeypatch.setattr(memory, "CONTAINER_LIMITS", (limit, tmp_path / "absent"))
    limit.write_text("max\n")
    assert memory.room(cpu, 1) > 1e8
    limit.write_text("2000000\n")
    assert memory.room(cpu, 2) == memory.USABLE_SHARE * 1e6

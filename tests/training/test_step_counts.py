"""Every recipe's step on the meta device, as a GPU would be given it. A read on the host raises there."""

from dataclasses import replace

import pytest
import torch
from torch.profiler import profile

from benchmarks.counts import totals, trace_step
from benchmarks.recipes import method_and_batch
from benchmarks.summaries import BUDGETS
from segfast.methods.samples import sample_batch
from segfast.models.config import ENCODERS
from segfast.runtime import Runtime
from segfast.training import execution, memory
from segfast.training.config import OptimiserConfig
from segfast.training.stepper import Stepper
from segfast_kernels import backends
from tests.support.marks import long_for
from tests.support.meta_trace import traced
from tests.support.methods import METHODS

META, CPU = torch.device("meta"), torch.device("cpu")


@pytest.mark.parametrize("precision", long_for(["bf16", "fp16"], "fp16"))
@pytest.mark.parametrize(("name", "lean"), [*((name, False) for name in METHODS), ("memcdt", True), ("cdtda", True)])
def test_every_step_is_the_same_launches_with_the_same_python_numbers(name, lean, precision):
    method = METHODS[name](True)
    method.lean = lean
    stepper, launches = Stepper(method, Runtime(META, precision), OptimiserConfig()), []
    for step in (0, 100, 20_001):
        batch = stepper.moved(stepper.scheduled(step, sample_batch(method, 2, 64, seed=step)))
        with traced() as trace:
            stepper.on_device(batch)
        assert not trace.host_tensors
        launches.append(trace.launches)
    assert launches[0] == launches[1] == launches[2]

    left_to_pytorch = " ".join({launch.name for launch in launches[0] if launch.name.startswith("aten::")})
    for operator in ("layer_norm", "batch_norm", "gelu", "bilinear", "log_softmax", "nll_loss", "attention", "bmm"):
        assert operator not in left_to_pytorch


@pytest.mark.parametrize("order", long_for(BUDGETS, "lean"))
def test_the_papers_step_stays_within_its_budget(order):
    counted = totals(trace_step("memcdt", order))
    assert {name: counted[name] for name, most in BUDGETS[order].items() if counted[name] > most} == {}


@pytest.mark.parametrize(
    ("recipe", "encoder", "crop", "size", "precision"),
    [("memcdt", "mit_b2", 512, 2, "bf16"), ("daformer", "mit_b0", 768, 5, "fp32"), ("memcdt", "deep", 256, 8, "fp16")],
)
def test_the_estimate_that_chooses_the_order_is_near_the_count(monkeypatch, recipe, encoder, crop, size, precision):
    monkeypatch.setitem(ENCODERS, "deep", replace(ENCODERS["pvt_v2_b1"], depths=(6, 2, 2, 1)))
    counted = trace_step(recipe, "one-batch", encoder, crop, precision, batch_size=size).peak_bytes
    method, _ = method_and_batch(recipe, encoder, 32, fused=True, device="meta")
    monkeypatch.setattr(backends, "triton_obstacle", lambda device: None)
    assert memory.one_batch_bytes(method, size, crop, Runtime(META, precision)) == pytest.approx(counted, rel=0.15)


@pytest.mark.parametrize("name", ["memcdt", "misfit-adapt"])
def test_determinism_adds_at_most_a_hundred_launches(name):
    """The trace counts operators. PyTorch fills fresh memory beneath them, at a launch each, which a profile shows."""
    on_meta, on_cpu = (Stepper(METHODS[name](True), Runtime(each, "bf16"), OptimiserConfig()) for each in (META, CPU))
    batch = sample_batch(on_cpu.method, 2, 32)

    def launches():
        with traced() as trace:
            on_meta(0, batch)
        with profile() as profiled:
            on_cpu(0, batch)
        fills = sum(event.name() == "aten::fill_" for event in profiled.profiler.kineto_results.events())
        return sum(launch.count for launch in trace.launches) + fills

    usual = launches()
    with execution.torch_settings(on_cpu.runtime, deterministic=True):
        assert torch.are_deterministic_algorithms_enabled()
        assert launches() <= usual + 100
        torch.utils.deterministic.fill_uninitialized_memory = True
        assert launches() > usual + 100

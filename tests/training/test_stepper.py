"""The whole step: as a graph, as an optimiser, and in half precision."""

import copy
from dataclasses import replace

import pytest
import torch

from segfast import graphs
from segfast.errors import SegfastError
from segfast.methods.samples import sample_batch
from segfast.runtime import Runtime
from segfast.training.config import OptimiserConfig
from segfast.training.optimiser import FIRST_LOSS_SCALE, lr_factor, parameter_groups
from segfast.training.stepper import Stepper
from tests.support.builders import backward
from tests.support.devices import half_precision
from tests.support.marks import quick_for
from tests.support.methods import METHODS

CPU, GPU, STEPS, LR = torch.device("cpu"), torch.device("cuda"), 50, 1e-3
CONFIG = OptimiserConfig(STEPS, LR, warm_up=5)
ORDERS = [*((name, False) for name in METHODS), ("daformer", True), ("memcdt", True)]


def stepper_for(name, fused=True, device=CPU, precision="fp32", lean=False, lr=LR):
    method = METHODS[name](fused)
    method.lean = lean
    return Stepper(method, Runtime(device, precision), replace(CONFIG, lr=lr))


def take(stepper, steps, side=32):
    """Each step's results, on batches that all differ."""
    results = (stepper(step, sample_batch(stepper.method, 2, side, seed=step)) for step in steps)
    return [{name: value.item() for name, value in each.items()} for each in results]


def state(stepper):
    return {name: value.clone() for name, value in (stepper.state() | stepper.method.student.state_dict()).items()}


@pytest.mark.parametrize(
    ("name", "lean"), quick_for(ORDERS, ("adapt", False), ("memcdt", False), ("misfit-adapt", False))
)
def test_replays_follow_new_data_and_schedules_bit_for_bit(graph_device, repeatable, name, lean):
    replayed, direct = (stepper_for(name, True, graph_device, half_precision(graph_device), lean) for _ in range(2))
    direct.captures = False
    steps = [0, 1, 2, 30]
    assert take(replayed, steps) == take(direct, steps)
    assert replayed.graph and not direct.graph
    torch.testing.assert_close(state(replayed), state(direct), atol=0, rtol=0)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_warm_up_and_capture_leave_the_state_untouched(graph_device, precision):
    stepper = stepper_for("memcdt", device=graph_device, precision=precision)
    take(stepper, [0, 1])
    before = state(stepper)
    stepper.record(stepper.scheduled(2, sample_batch(stepper.method, 2, 32)))
    torch.testing.assert_close(state(stepper), before, atol=0, rtol=0)


def test_a_replay_stops_updating_at_a_non_finite_loss(graph_device):
    stepper = stepper_for("misfit-pretrain", device=graph_device)
    take(stepper, [0, 1])
    stepper.check_finite(2)
    weights, batch = stepper.student.values.clone(), sample_batch(stepper.method, 2, 32)
    stepper(2, batch | {"distort": torch.full_like(batch["distort"], torch.nan)})
    take(stepper, [3])
    assert stepper.student.values.equal(weights)
    with pytest.raises(SegfastError, match="by step 4: source became NaN"):
        stepper.check_finite(4)


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "lean"), ORDERS)
def test_a_replayed_step_never_waits_for_the_gpu(name, lean):
    stepper = stepper_for(name, True, GPU, half_precision(GPU), lean)
    batch = {key: value.pin_memory() for key, value in sample_batch(stepper.method, 2, 64).items()}
    stepper(0, batch)
    torch.cuda.set_sync_debug_mode("error")
    try:
        results = stepper(1, batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert results["loss"].isfinite()


def test_inference_is_replayed_once_its_shapes_repeat(graph_device):
    calls = []

    def doubled(inputs):
        calls.append(len(inputs["x"]))
        return {"y": 2 * inputs["x"]}

    function = graphs.Replayed(doubled)
    inputs = [torch.randn(size, device=graph_device) for size in [3] * 12 + [5, 3, 5, 3]]
    results = [function({"x": x})["y"] for x in inputs]
    torch.testing.assert_close(results, [2 * x for x in inputs])
    assert calls == [3] * (graphs.FIRST_PATIENCE + graphs.WARM_UP_CALLS) + [5, 5]


def test_the_optimiser_is_pytorchs_adamw():
    theirs = METHODS["supervised"](True).double()
    ours = Stepper(copy.deepcopy(theirs), Runtime(CPU), CONFIG)
    parameters = dict(theirs.student.named_parameters())
    groups = parameter_groups(theirs.student, CONFIG).items()
    adamw = torch.optim.AdamW([{"params": parameters[name], "lr": lr, "weight_decay": wd} for name, (lr, wd) in groups])
    scheduler = torch.optim.lr_scheduler.LambdaLR(adamw, lambda step: lr_factor(step, CONFIG))
    for step in range(8):
        adamw.zero_grad()
        theirs.step(sample_batch(theirs, 2, 32, seed=step), backward)
        adamw.step()
        scheduler.step()
    take(ours, range(8))
    # The rate reaches the device in fp32.
    torch.testing.assert_close(ours.method.state_dict(), theirs.state_dict(), atol=1e-6, rtol=1e-5)


def test_an_fp16_overflow_skips_its_step_and_halves_the_scale(graph_device):
    stepper = stepper_for("supervised", device=graph_device, precision="fp16")
    optimiser, weights = stepper.optimiser, stepper.student.values.clone()
    optimiser.loss_scale.fill_(2.0**40)
    take(stepper, [10])
    assert (optimiser.loss_scale.item(), optimiser.steps_taken.item()) == (2.0**39, 0)
    assert stepper.student.values.equal(weights) and not optimiser.moments["exp_avg"].any()

    optimiser.loss_scale.fill_(FIRST_LOSS_SCALE / 2**10)
    unscaled = stepper_for("supervised")
    for each in (stepper, unscaled):
        take(each, [10])
    stepper.check_finite(11)
    ours, expected = (each.optimiser.moments["exp_avg"].cpu() for each in (stepper, unscaled))
    assert (ours - expected).norm() < 0.05 * expected.norm()


def test_the_teacher_tracks_an_fp32_average_under_bf16(monkeypatch):
    stepper = stepper_for("daformer", precision="bf16")
    monkeypatch.setattr(stepper.method, "step", lambda batch, backward: {"loss": torch.zeros(())})
    start = stepper.teacher.values.clone()
    stepper.student.values.mul_(1.01)  # a change that bf16 can barely hold, let alone a thousandth of it
    for _ in range(1000):
        stepper.on_device({"teacher_rate": torch.tensor(0.001), "lr_factor": torch.tensor(0.0)})
    torch.testing.assert_close(stepper.teacher.values, start * (1.01 - 0.01 * 0.999**1000), atol=0, rtol=1e-4)


@pytest.mark.long
@pytest.mark.parametrize("name", ["memcdt", "misfit-pretrain", "misfit-adapt"])
def test_fifty_fused_steps_track_the_plain_ones(graph_device, name):
    def losses(fused, precision):
        stepper = stepper_for(name, fused, graph_device, precision, lr=6e-5)
        return torch.tensor([each["loss"] for each in take(stepper, range(STEPS))])

    plain = losses(False, "fp32")
    assert ((losses(True, "fp32") - plain).abs() / plain).max() < 0.01
    assert ((losses(True, half_precision(graph_device)) - plain).abs() / plain).mean() < 0.03

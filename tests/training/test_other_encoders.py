"""A ViT and a timm backbone under the methods, the graph, the counts and the commands."""

import re
from dataclasses import replace

import pytest
import torch

import segfast
from benchmarks.counts import trace_step
from benchmarks.recipes import method_and_batch
from segfast.methods import cross_domain
from segfast.methods.config import MaskingConfig, MisfitConfig
from segfast.methods.daformer import Daformer
from segfast.methods.misfit import MisfitAdapt
from segfast.methods.samples import sample_batch
from segfast.models.config import ENCODERS
from segfast.runtime import Runtime
from segfast.training import memory
from segfast.training.config import OptimiserConfig
from segfast.training.stepper import Stepper
from segfast_kernels import backends
from tests.support import builders
from tests.support.checkpoints import SMALL_VIT, model_on
from tests.support.devices import half_precision
from tests.support.meta_trace import traced
from tests.support.runs import saved_step

RESNET, META, MASKING = "timm/test_resnet", torch.device("meta"), MaskingConfig(mask_cell=8)


def student(encoder, fused, frozen=0, **config):
    model = model_on(encoder, fused=fused, classes=5, **config)
    model.config = replace(model.config, classes=replace(model.config.classes, things=(1, 2, 3)))
    model.encoder.freeze(frozen)
    return model


METHODS = {
    "memcdt": lambda fused: Daformer(student("vit", fused, 1, scale=1.3), crosses=cross_domain.memcdt()),
    "mic": lambda fused: Daformer(student("vit", fused, head="segformer"), masking=MASKING),
    # Upsampling makes neighbours at an edge equally confident, so rounding would decide a cut by rank between them.
    "key-swap": lambda fused: MisfitAdapt(student("vit", fused, fusion="key-swap"), MisfitConfig(top_share=1)),
    "mic-resnet": lambda fused: Daformer(student(RESNET, fused, 1), masking=MASKING),
}


def outcome(name, fused, dtype, device="cpu", lean=False, size=2):
    method = METHODS[name](fused).to(device, dtype)
    method.lean = lean
    metrics = method.step(builders.random_batch(method, size, 32, device), builders.backward)
    return metrics, {key: each for key, each in builders.gradients(method.student).items() if each is not None}


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("lean", [False, True])
def test_fused_is_plain_in_float64(name, lean):
    fused, plain = outcome(name, True, torch.float64, lean=lean), outcome(name, False, torch.float64)
    torch.testing.assert_close(fused, plain, atol=1e-10, rtol=1e-9)


@pytest.mark.long
@pytest.mark.parametrize("name", ["memcdt", "mic", "key-swap"])
def test_fused_is_plain_through_the_kernels(kernel_device, name):
    fused, plain = (outcome(name, fused, torch.float32, kernel_device, size=1) for fused in (True, False))
    torch.testing.assert_close(fused[0], plain[0], atol=0, rtol=1e-4)
    for key, gradient in plain[1].items():
        assert (fused[1][key] - gradient).norm() <= 1e-3 * gradient.norm() + 1e-5, key


@pytest.mark.parametrize("name", METHODS)
def test_replays_are_the_direct_steps_bit_for_bit(graph_device, repeatable, name):
    where, config = Runtime(graph_device, half_precision(graph_device)), OptimiserConfig(50, 1e-3, warm_up=5)
    replayed, direct = (Stepper(METHODS[name](True), where, config) for _ in range(2))
    direct.captures = False
    for step in (0, 1, 30):
        batch = sample_batch(direct.method, 2, 32, seed=step)
        torch.testing.assert_close(replayed(step, batch), direct(step, batch), atol=0, rtol=0)
    assert replayed.graph and not direct.graph
    torch.testing.assert_close(replayed.method.state_dict(), direct.method.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("name", ["memcdt", "mic", "key-swap"])
def test_every_step_is_the_same_launches_and_reads_nothing_on_the_host(name):
    stepper, launches = Stepper(METHODS[name](True), Runtime(META, "bf16"), OptimiserConfig()), []
    for step in (0, 20_001):
        batch = stepper.moved(stepper.scheduled(step, sample_batch(stepper.method, 2, 64, seed=step)))
        with traced() as trace:
            stepper.on_device(batch)
        assert not trace.host_tensors
        launches.append(trace.launches)
    assert launches[0] == launches[1]
    in_pytorch = {launch.name for launch in launches[0] if launch.name.startswith("aten::")}
    assert not [name for name in in_pytorch if re.search("layer_norm|log_softmax|attention|upsample.*backward", name)]


def test_the_estimate_of_a_vits_memory_is_near_the_count(monkeypatch):
    counted = trace_step("mic", "one-batch", "dinov2_s", 448, "bf16", batch_size=4).peak_bytes
    method, _ = method_and_batch("mic", "dinov2_s", 32, fused=True, device="meta")
    monkeypatch.setattr(backends, "triton_obstacle", lambda device: None)
    assert memory.one_batch_bytes(method, 4, 448, Runtime(META, "bf16")) == pytest.approx(counted, rel=0.15)


class Interruption(segfast.Callback):
    def on_step(self, trainer, metrics):
        if trainer.step == 3:
            raise EOFError


@pytest.mark.parametrize(("encoder", "recipe"), [("dinov2_s", "memcdt"), (RESNET, "mic")])
def test_training_resuming_and_predicting(tmp_path, monkeypatch, encoder, recipe):
    monkeypatch.setitem(ENCODERS, "dinov2_s", SMALL_VIT)
    folder = builders.own_folder(tmp_path / "data", depth=False)
    (folder / "classes.txt").write_text("ground\nsky\nbox thing")
    start = model_on(encoder, scale=1.5)
    segfast.save(start, tmp_path / "start")
    options = builders.small(recipe=recipe, source=folder, target=folder, init=tmp_path / "start", encoder=encoder)
    options |= {"head": None, "head_width": None, "freeze": 2, "steps": 4, "save_every": 2}
    whole = segfast.fit(**options, out=tmp_path / "whole").model
    with pytest.raises(EOFError):
        segfast.fit(**options, out=tmp_path / "resumed", callbacks=[Interruption()])
    assert saved_step(tmp_path / "resumed") == 2
    segfast.fit(**options, out=tmp_path / "resumed")
    resumed = segfast.load(tmp_path / "resumed")
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), atol=0, rtol=0)

    frozen = {name.rpartition(".")[0] for group in start.encoder.parameter_groups()[:3] for name in group}
    for name, value in resumed.encoder.state_dict().items():
        assert value.equal(start.encoder.state_dict()[name]) == (name.rpartition(".")[0] in frozen), name
    assert resumed.config.scale == 1.5
    assert segfast.Predictor(resumed, window=32)(folder / "images" / "0.png").shape == (48, 64)


def test_a_method_that_routes_attention_refuses_a_timm_backbone(tmp_path):
    folder = builders.own_folder(tmp_path / "data")
    with pytest.raises(segfast.SegfastError, match="needs a colour-only MiT or DINOv2"):
        segfast.fit(**builders.small(recipe="memcdt", source=folder, target=folder, encoder=RESNET))

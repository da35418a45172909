"""What must hold for every method's step."""

import pytest
import torch

import segfast_kernels as sk
from segfast.methods.daformer import Daformer
from segfast.methods.memcdt import Memcdt
from segfast.methods.misfit import MisfitAdapt
from segfast.methods.supervised import Restyle, Supervised
from segfast.methods.teacher import Teacher
from segfast.runtime import Runtime
from segfast.training.stepper import Stepper
from tests.support.builders import backward, gradients, random_batch, tiny_model


def pretraining(fused, fusion):
    student = tiny_model(fused, fusion=fusion)
    colour, depth = 255 * torch.rand(1, 3, 64, 64), torch.rand(1, 1, 64, 64)
    return Supervised(
        student, *(Restyle(sk.amplitude_style(x, beta), beta) for x, beta in ((colour, 0.02), (depth, 0.09)))
    )


METHODS = {
    "supervised": lambda fused: Supervised(tiny_model(fused)),
    "daformer": lambda fused: Daformer(tiny_model(fused, "daformer"), things=(1, 2, 3)),
    "memcdt": lambda fused: Memcdt(tiny_model(fused), things=(1, 2, 3)),
    "misfit-pretrain": lambda fused: pretraining(fused, "key-swap"),
    "misfit-pretrain-cross": lambda fused: pretraining(fused, "cross"),
    "misfit-adapt": lambda fused: MisfitAdapt(tiny_model(fused, fusion="key-swap"), 0.66, 1.0),
    "misfit-adapt-cross": lambda fused: MisfitAdapt(tiny_model(fused, fusion="cross"), 0.66, 1.0),
    "misfit-adapt-rgb": lambda fused: MisfitAdapt(tiny_model(fused), 0.66, 1.0),
}


def batch_for(method, **options):
    return random_batch(method, depth=method.student.config.takes_depth, **options)


def outcome(name, fused, dtype, device="cpu", change=lambda batch: None):
    method = METHODS[name](fused).to(device, dtype)
    batch = batch_for(method, device=device)
    change(batch)
    metrics = method.step(batch, backward)
    return (
        {key: value.detach() for key, value in metrics.items()},
        gradients(method.student),
        dict(method.student.named_buffers()),
    )


@pytest.mark.parametrize("name", METHODS)
def test_fused_is_plain_in_float64_with_every_random_draw_on(name):
    torch.testing.assert_close(
        outcome(name, True, torch.float64), outcome(name, False, torch.float64), atol=1e-10, rtol=1e-9
    )


@pytest.mark.parametrize("name", [name for name in METHODS if name.startswith("misfit") and "rgb" not in name])
def test_fused_is_plain_through_the_kernels(kernel_device, name):
    fused, plain = (outcome(name, fused, torch.float32, kernel_device) for fused in (True, False))
    torch.testing.assert_close(fused[0], plain[0], atol=0, rtol=1e-4)
    for key, gradient in plain[1].items():
        assert (fused[1][key] - gradient).norm() <= 1e-3 * gradient.norm() + 1e-5, key


@pytest.mark.parametrize("name", METHODS)
def test_padding_counts_in_no_loss(name):
    def pad_with(value):
        def change(batch):
            for role in ("source", "target"):
                batch[f"{role}_inside"][:, 40:] = False
                if "pretrain" not in name:  # there the padding is a mirror image, and the swap sees it
                    batch[f"{role}_image"][:, :, 46:] = value  # beyond the reach of the blur
                    batch.get(f"{role}_depth", torch.ones(2, 1, 64, 64))[:, :, 40:] = value
            batch["source_label"][:, 40:] = 255

        return change

    torch.testing.assert_close(*(outcome(name, True, torch.float64, change=pad_with(value)) for value in (1, 200)))


def test_the_confident_share_leaves_out_padding_and_weighs_only_trusted_rows(monkeypatch):
    method = METHODS["daformer"](True)
    batch = batch_for(method)
    confidence = torch.zeros(2, 64, 64)
    confidence[:, 24:] = 0.968
    monkeypatch.setattr(Teacher, "pseudo_labels", lambda *_: (torch.full((2, 64, 64), 4), confidence))
    batch["target_inside"][:, 32:] = False
    batch["target_trusted_rows"][:, :4] = False
    batch["source_label"][:, :, :32], batch["source_label"][:, :, 32:] = 0, 1
    batch["class_mix"][:, 0], batch["class_mix"][:, 1] = 0.1, 0.9

    lessons, share = method.lessons(batch)
    assert share == 0.25
    assert lessons["target"].labels[0, 0].tolist() == [0] * 32 + [4] * 32
    assert lessons["target"].weight[0, :, 0].tolist() == [1] * 64
    assert lessons["target"].weight[0, :, 63].tolist() == [0] * 4 + [0.25] * 28 + [0] * 32


@pytest.mark.parametrize("name", METHODS)
def test_a_step_reads_nothing_on_the_host(monkeypatch, name):
    """On the meta device any read raises."""
    method = METHODS[name](True)
    stepper = Stepper(method, Runtime(torch.device("cpu")), steps=10, lr=1e-3, head_factor=10)
    method.to("meta")
    for group in stepper.optimiser.param_groups:
        group["lr"] = group["lr"].to("meta")
    monkeypatch.setattr(stepper.optimiser, "step", lambda: None)  # fused AdamW refuses meta tensors
    metrics = stepper.on_device(batch_for(method, device="meta") | {"lr_factor": torch.ones((), device="meta")})
    assert metrics["loss"].is_meta
    assert all(gradient is not None for gradient in gradients(method.student).values())


@pytest.mark.gpu
@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_a_step_never_waits_for_the_gpu(name, precision):
    method = METHODS[name](True)
    stepper = Stepper(method, Runtime(torch.device("cuda"), precision), steps=10, lr=1e-3, head_factor=10)
    batch = batch_for(method, device="cuda") | {"lr_factor": torch.ones((), device="cuda")}
    stepper.on_device(batch)
    torch.cuda.set_sync_debug_mode("error")
    try:
        metrics = stepper.on_device(batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert metrics["loss"].isfinite()


def test_the_teacher_tracks_an_exact_average_under_bf16():
    student = tiny_model()
    teacher = Teacher(student)
    start = teacher.model.head.classifier.bias.clone()
    student.head.classifier.bias.data += 0.01
    with torch.autocast("cpu", torch.bfloat16):
        for _ in range(1000):
            teacher.follow(student, torch.tensor(0.001))
    torch.testing.assert_close(teacher.model.head.classifier.bias, start + 0.01 * (1 - 0.999**1000), atol=1e-7, rtol=0)


def test_the_teachers_schedules():
    daformer, misfit = METHODS["daformer"](True), METHODS["misfit-adapt"](True)
    assert [daformer.schedule(step)["teacher_rate"] for step in (0, 3, 5000)] == pytest.approx([1, 0.25, 0.001])
    rates = {step: rate for step in range(301) if (rate := misfit.schedule(step)["teacher_rate"])}
    assert rates == pytest.approx({100: 0.01, 200: 0.01, 300: 0.01})

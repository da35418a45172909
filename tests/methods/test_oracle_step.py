"""One whole step against the MemCDT authors' code."""

from dataclasses import replace

import pytest
import torch

import segfast
from segfast.classes import CITYSCAPES
from segfast.methods import cross_domain, mixing
from segfast.methods.daformer import Daformer
from segfast.models.weights import foreign
from tests.support import fill, oracle
from tests.support.builders import backward, gradients

CASE = oracle.read("memcdt_step_b0")
SHAPES = oracle.read("daformer_b0")["shapes"]


@pytest.fixture
def take_step(tmp_path, monkeypatch):
    def model(role, fused):
        torch.save(fill.state_dict(SHAPES, CASE["seeds"][role]), tmp_path / "weights.pth")
        return segfast.load(tmp_path / "weights.pth", fused)

    def step(crosses, fused, dtype, device="cpu"):
        student = model("student", fused)
        student.config = replace(student.config, classes=CITYSCAPES)
        method = Daformer(student, crosses=crosses)
        method.teacher.model.load_state_dict(model("teacher", fused).state_dict())
        method.frozen.load_state_dict(model("imagenet", fused).encoder.state_dict())
        method.to(dtype)
        monkeypatch.setattr(mixing, "class_mix_mask", lambda *_: CASE["from_source"].to(device))

        size, _, side, _ = CASE["image_shape"]
        rows, normalise = torch.arange(side).expand(size, -1), method.student.normalise
        batch = {name: torch.ones(size, count) for name, count in method.all_draws(side).items()}  # no jitter or blur
        for role in ("source", "target"):
            batch[f"{role}_image"] = (
                fill.normal(role, CASE["image_shape"], CASE["seeds"]["images"]) * normalise.std + normalise.mean
            )
            batch[f"{role}_inside"] = torch.ones(size, side, side, dtype=torch.bool)
        batch["target_trusted_rows"] = (rows >= CASE["ignore_top"]) & (rows < side - CASE["ignore_bottom"])
        batch |= {"source_label": CASE["source_labels"], "teacher_rate": torch.tensor(0.0)}
        method.student.config = replace(method.student.config, drop_path=0, dropout=0)
        metrics = method.to(device).step({name: value.to(device) for name, value in batch.items()}, backward)
        return {name: value.item() for name, value in metrics.items()}, method.student.cpu()

    return step


def assert_matches_oracle(metrics, student, tolerance):
    expected = CASE["losses"] | {"loss": sum(CASE["losses"].values()), "confident_share": CASE["confident_share"]}
    assert metrics == pytest.approx(expected, rel=tolerance)
    running_mean = student.head.fuse.norm.running_mean.double()
    torch.testing.assert_close(running_mean, CASE["bottleneck_running_mean"], atol=tolerance, rtol=0)

    ours = gradients(student)
    for name, (norm, probed) in CASE["gradients"].items():
        probe = fill.normal(f"probe/{name}", SHAPES[name], CASE["seeds"]["images"])
        (our_name,) = foreign.convert({name: probe})
        gradient = ours.pop(our_name).double()
        assert gradient.norm().item() == pytest.approx(norm, rel=tolerance, abs=tolerance / 100), name
        # A random probe of an error of a given norm is about that norm, and within four times it.
        assert (gradient * probe).sum().item() == pytest.approx(probed, abs=4 * tolerance * (norm + 0.01)), name
    assert not ours


@pytest.mark.parametrize("fused", [True, pytest.param(False, marks=pytest.mark.long)])
def test_memcdt_in_float64(take_step, fused):
    assert_matches_oracle(*take_step(cross_domain.memcdt(), fused, torch.float64), tolerance=1e-7)


@pytest.mark.long
def test_memcdt_in_fp32_through_the_kernels(take_step, kernel_device):
    assert_matches_oracle(*take_step(cross_domain.memcdt(), True, torch.float32, kernel_device), tolerance=1e-3)


@pytest.mark.long
@pytest.mark.parametrize("fused", [True, False])
def test_daformer_is_the_same_without_the_third_branch(take_step, fused):
    metrics, _ = take_step([], fused, torch.float64)
    assert "cross_domain" not in metrics
    for name in ("source", "feature_distance", "target"):
        assert metrics[name] == pytest.approx(CASE["losses"][name], rel=1e-7)

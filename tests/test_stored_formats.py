"""Files as each format version wrote them. They are never regenerated: every later release must open them."""

from pathlib import Path

import pytest
import torch

import segfast
from segfast.methods.misfit import MisfitAdapt
from segfast.models.weights import storage
from segfast.runtime import Runtime
from segfast.training.config import OptimiserConfig
from segfast.training.stepper import Stepper
from segfast.training.styles import DomainStyle

V1 = Path(__file__).parent / "stored" / "v1"
V2 = V1.with_name("v2")


@pytest.mark.parametrize("name", ["model.safetensors", "checkpoint.safetensors"])
def test_a_version_1_model(name):
    model = segfast.load(V1 / name).double()
    assert (model.config.classes.names, model.config.near) == (("ground", "sky", "box"), 2)
    images = torch.linspace(0, 1, 3 * 32 * 32, dtype=torch.float64).view(1, 3, 32, 32)
    assert model(images, images[:, :1]).mean((0, 2, 3)).tolist() == pytest.approx(
        [-0.001435662, 0.009685007, 0.02671288]
    )


def test_a_version_1_checkpoint_restores_whole():
    path = V1 / "checkpoint.safetensors"
    stepper = Stepper(MisfitAdapt(segfast.load(path)), Runtime(torch.device("cpu")), OptimiserConfig(steps=2))
    stored = storage.read_training_state(path)
    stepper.restore(storage.read(path)[1], stored)
    torch.testing.assert_close(stepper.state() | {"step": torch.tensor(2)}, stored, atol=0, rtol=0)


def test_a_version_1_style():
    style = DomainStyle.read(V1 / "target.style")
    assert (style.crop, style.beta, style.depth_beta, style.near) == (64, 0.05, 0.09, 2)
    assert [each.amplitude.sum().item() for each in (style.colour, style.depth)] == pytest.approx([863.4424, 1.586474])


def test_a_version_2_model():
    model = segfast.load(V2).double()
    assert (model.config.head, model.config.encoder.conv_norm_eps, model.config.short_side) == ("mmseg", 0.25, 48)
    images = torch.linspace(0, 1, 3 * 32 * 32, dtype=torch.float64).view(1, 3, 32, 32)
    assert model(images).mean((0, 2, 3)).tolist() == pytest.approx([-0.152620184, -0.175362005, 0.512957584])

"""The default recipe: what it chooses, what it says, and what cannot sway it."""

from dataclasses import astuple
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import segfast
from segfast.methods.teacher import Teacher
from segfast.models.config import ENCODERS
from segfast.models.weights import loading
from segfast.models.weights.pretrained import Pretrained
from segfast.training.sizing import MANY_FRAMES, Sizing
from tests.support import builders
from tests.support.builders import own_folder, trainer_for
from tests.support.checkpoints import SMALL_VIT, model_on
from tests.support.methods import METHODS
from tests.support.runs import assert_same_weights

CPU, GPU = torch.device("cpu"), torch.device("cuda")
SIZES = ("encoder", "head", "scale", "short_side", "crop", "batch_size", "steps", "freeze", "lr")


@pytest.fixture(autouse=True)
def _a_small_dinov2_on_the_hub(monkeypatch):
    monkeypatch.setitem(ENCODERS, "dinov2_s", SMALL_VIT)
    whole, read = Pretrained.of(model_on("vit")), loading.read
    encoder = Pretrained(**vars(whole) | {"model": None})
    monkeypatch.setattr(loading, "read", lambda name, *more: encoder if "facebook/" in str(name) else read(name, *more))


def chosen(**options):
    resolved = trainer_for(device="cpu", **options).options.resolved
    return {name: resolved[name] for name in SIZES}


def test_naming_data_is_enough(data, capsys):
    assert chosen(**data) == {
        **{"encoder": "dinov2_s", "head": "light", "scale": 3.79, "short_side": None, "crop": 48, "batch_size": 2},
        **{"steps": 1500, "freeze": "encoder", "lr": 5e-5},
    }
    said = " ".join(capsys.readouterr().err.split())
    assert "1,500 steps" in said and "cropped to 48 pixels" in said and said.count("--recipe misfit") == 1


def test_the_baseline_and_the_fused_run_are_sized_alike(data):
    assert chosen(**data) == chosen(**data, fused=True) == chosen(source=data["source"])
    assert trainer_for(source=data["source"]).method.teacher is None


def test_what_is_given_wins(data):
    options = {"head": "segformer", "scale": 1.5, "short_side": 40, "crop": 36, "batch_size": 3, "steps": 7}
    options |= {"freeze": 1, "lr": 1e-3}
    assert chosen(**data, **options) == {"encoder": "dinov2_s", **options}
    assert chosen(**data, init=model_on("vit", scale=1.25))["scale"] == 1.25


@pytest.mark.parametrize("encoder", ["dinov2_s", "mit_tiny", "timm/test_resnet"])
def test_random_weights_are_never_frozen(data, encoder):
    found = chosen(**data, encoder=encoder, init="random")
    assert (found["encoder"], found["freeze"], found["lr"]) == (encoder, 0, 6e-4)


@pytest.mark.parametrize(
    ("source", "target", "short_side", "scale"),
    [(192, 192, None, 2), (192, 256, None, 1.5), (500, 192, 192, 2), (420, 500, 384, 1), (40, 400, 40, 4)],
)
def test_frames_are_brought_to_one_size(tmp_path, capsys, source, target, short_side, scale):
    sides = {"source": source, "target": target, "val": target + 1}
    folders = {role: own_folder(tmp_path / role, 1, (side, side + 8), depth=False) for role, side in sides.items()}
    trainer = trainer_for(**folders, device="cpu")
    assert (trainer.method.student.config.short_side, trainer.method.student.config.scale) == (short_side, scale)
    assert {each.dataset.short_side for each in (*trainer.data.sources, *trainer.data.targets)} == {short_side}
    assert "depth" not in capsys.readouterr().err


def test_small_frames_are_not_enlarged_at_the_cost_of_context():
    """Enlarged three times, the cells' crops showed too little, and self-training lost 9 points."""
    found = Sizing.of([range(25)], CPU)
    assert (found.enlargement(128), found.crop(128, 2)) == (2, 91)


def sizing(frames, gigabytes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=gigabytes * 1e9))
        return Sizing.of([range(frames)], GPU if gigabytes else CPU)


@given(frames=st.lists(st.integers(1, 10**5), min_size=2, max_size=2), gigabytes=st.sampled_from([0, 8, 16, 80]))
def test_more_frames_never_make_a_smaller_run(frames, gigabytes):
    fewer, more = (astuple(sizing(count, gigabytes))[1:] for count in sorted(frames))
    assert all(low <= high for low, high in zip(fewer, more, strict=True))


def test_gta_on_a_large_gpu_has_vfm_udas_sizes():
    found = sizing(MANY_FRAMES, 80)
    assert (found.encoder, found.steps, found.batch_size, found.seen_crop) == ("dinov2_b", 40_000, 8, 1120)
    assert found.crop(512, found.enlargement(512)) in (511, 512)


def test_scoring_steers_nothing_and_a_stopped_run_resumes(tmp_path, data, interrupt, capsys):
    options = {**data, "device": "cpu", "fused": True, "steps": 26, "log_every": 13, "save_every": 3, "scale": 1}
    whole = segfast.fit(**options | {"val": None}, out=tmp_path / "whole")
    assert "training will take about" in capsys.readouterr().err
    unsaid = dict.fromkeys(builders.small(source=True))
    interrupt(4, **unsaid | options, val_every=2, out=tmp_path / "resumed")
    segfast.fit(**options, out=tmp_path / "resumed")
    assert_same_weights(tmp_path / "whole", tmp_path / "resumed")
    torch.testing.assert_close(whole.model.encoder.state_dict(), model_on("vit").encoder.state_dict())


def test_a_half_done_run_keeps_its_recipe(tmp_path, data, interrupt, monkeypatch):
    options = builders.small(**data, save_every=1, out=tmp_path / "run") | {"recipe": None}
    with monkeypatch.context() as earlier:
        earlier.setattr(segfast.training.recipes.OPTIONS["recipe"], "default", "memcdt")
        interrupt(2, **options)
    assert "cross_domain" in segfast.fit(**options).metrics[-1]


def test_nothing_is_learnt_under_the_mask(monkeypatch):
    method = METHODS["adapt"](True)
    batch = builders.random_batch(method)
    batch["mask"][:, :32], batch["mask"][:, 32:] = 0.39, 0.41  # the upper half is hidden
    confidence = (torch.arange(64) < 16).float().expand(2, 64, 64)
    monkeypatch.setattr(Teacher, "pseudo_labels", lambda *_: (torch.full((2, 64, 64), 4), confidence))
    target = method.inputs(batch)["target"]
    assert not target.images[:, :, :32].any() and target.images[:, :, 32:].all()
    assert target.labels().weight[0, :, 0].tolist() == [0] * 32 + [0.25] * 32

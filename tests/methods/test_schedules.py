"""The papers' settings at the papers' length, and what changes for a short run or random weights."""

import pytest
import torch

from segfast.methods.augment import distort
from segfast.methods.memcdt import Memcdt
from segfast.models.weights import storage
from segfast.training.recipes import make_plan
from segfast.training.settings import SELF_TRAINING, Settings
from tests.support.builders import own_folder, random_batch, tiny_model
from tests.support.methods import METHODS


def teacher_rates(name, steps):
    method = METHODS[name](True)
    return [method.schedule(step, steps)["teacher_rate"] for step in range(steps)]


@pytest.mark.parametrize("steps", [40_000, 100_000])
def test_daformers_teacher_is_exactly_the_papers_at_their_length_and_beyond(steps):
    assert teacher_rates("daformer", steps) == [max(1 / (step + 1), 1 - 0.999) for step in range(steps)]


@pytest.mark.parametrize("steps", [301, 40_000])
def test_misfits_teacher_is_the_papers_at_any_length(steps):
    moves = {step: rate for step, rate in enumerate(teacher_rates("misfit-adapt", steps)) if rate}
    assert moves == dict.fromkeys(range(100, steps, 100), 1 - 0.99)


def test_a_short_runs_teacher_lags_by_a_fortieth_of_it():
    rates = teacher_rates("memcdt", 800)
    assert rates == pytest.approx([1 / (step + 1) for step in range(20)] + [1 / 20] * 780)


@pytest.mark.parametrize("steps", [1, 3, 39])
def test_a_teacher_never_moves_past_its_student(steps):
    assert teacher_rates("daformer", steps) == [1] * steps


@pytest.mark.parametrize("recipe", SELF_TRAINING)
@pytest.mark.parametrize("from_random", [True, False])
def test_the_source_is_distorted_only_from_random_weights(tmp_path, recipe, from_random):
    folder, trained = own_folder(tmp_path / "data"), tmp_path / "trained.safetensors"
    storage.save(tiny_model(classes=3), trained)
    init = "random" if from_random else str(trained)
    settings = Settings(recipe, source=folder, target=folder, encoder="mit_tiny", head="segformer", init=init)
    method = make_plan(settings.resolved()).method
    batch = random_batch(method)

    pixels = batch["source_image"].float()
    expected = distort(pixels, batch["distort"]) if from_random else pixels
    assert torch.equal(expected, pixels) != from_random
    assert torch.equal(method.lessons(batch)["source"].images, method.student.normalise(expected))
    assert torch.equal(method.pictures(batch)["source"], expected)


def test_distorting_the_source_leaves_the_mixed_image_and_its_labels_alone():
    distorting, papers = (Memcdt(tiny_model(), (), distorts_source) for distorts_source in (True, False))
    batch = random_batch(distorting)
    ours, theirs = (method.lessons(batch)["target"] for method in (distorting, papers))
    torch.testing.assert_close((ours.images, ours.answer()), (theirs.images, theirs.answer()), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("recipe", "options", "expected"),
    [
        ("supervised", {}, (0.5, 2)),
        ("supervised", {"steps": 9999}, (1, 1)),
        ("supervised", {"steps": 100, "scaling": 2}, (0.5, 2)),
        ("supervised", {"scaling": 1}, (1, 1)),
        ("misfit-adapt", {}, (0.5, 2)),
        ("misfit-adapt", {"steps": 200}, (1, 1)),
        ("memcdt", {}, (1, 1)),
        ("daformer", {"scaling": 4}, (0.25, 4)),
    ],
)
def test_crops_are_scaled_as_in_the_papers_unless_the_run_is_short(tmp_path, recipe, options, expected):
    folder, trained = own_folder(tmp_path / "data"), tmp_path / "trained.safetensors"
    storage.save(tiny_model(classes=3), trained)
    settings = Settings(recipe, source=folder, target=folder, init=str(trained), **options)
    assert {crops.scales for crops in make_plan(settings.resolved()).crops} == {expected}

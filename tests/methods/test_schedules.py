"""The papers' settings at the papers' length, and what changes for a short run or random weights."""

import pytest
import torch

from segfast.methods.augment import distort
from segfast.methods.config import DaformerConfig
from segfast.methods.daformer import Daformer
from segfast.models.weights import storage
from tests.support.builders import own_folder, random_batch, tiny_model, trainer_for


@pytest.fixture
def built(tmp_path):
    folder, trained = own_folder(tmp_path / "data"), tmp_path / "trained.safetensors"
    storage.save(tiny_model(classes=3), trained)

    def build(recipe, **options):
        data = {"source": None if recipe == "misfit-adapt" else folder, "target": folder}
        return trainer_for(recipe=recipe, **data | {"init": trained} | options)

    return build


@pytest.fixture
def teacher_rates(built):
    def rates(recipe, steps):
        method = built(recipe, steps=steps).method
        return [method.schedule(step, steps)["teacher_rate"] for step in range(steps)]

    return rates


@pytest.mark.parametrize("steps", [40_000, 100_000])
def test_daformers_teacher_is_exactly_the_papers_at_their_length_and_beyond(teacher_rates, steps):
    assert teacher_rates("daformer", steps) == [max(1 / (step + 1), 0.001) for step in range(steps)]


@pytest.mark.parametrize("steps", [301, 40_000])
def test_misfits_teacher_is_the_papers_at_any_length(teacher_rates, steps):
    moves = {step: rate for step, rate in enumerate(teacher_rates("misfit-adapt", steps)) if rate}
    assert moves == dict.fromkeys(range(100, steps, 100), 0.01)


def test_a_short_runs_teacher_lags_by_a_fortieth_of_it(teacher_rates):
    rates = teacher_rates("memcdt", 800)
    assert rates == pytest.approx([1 / (step + 1) for step in range(20)] + [1 / 20] * 780)


@pytest.mark.parametrize("steps", [1, 3, 39])
def test_a_teacher_never_moves_past_its_student(teacher_rates, steps):
    assert teacher_rates("daformer", steps) == [1] * steps


@pytest.mark.parametrize("recipe", ["daformer", "memcdt"])
@pytest.mark.parametrize("from_random", [True, False])
def test_the_source_is_distorted_only_from_random_weights(built, recipe, from_random):
    method = built(
        recipe, **{"init": "random", "encoder": "mit_tiny", "head": "segformer"} if from_random else {}
    ).method
    batch = random_batch(method)

    pixels = batch["source_image"].float()
    expected = distort(pixels, batch["distort"]) if from_random else pixels
    assert torch.equal(expected, pixels) != from_random
    assert torch.equal(method.inputs(batch)["source"].images, method.student.normalise(expected))
    assert (method.pictures(batch)["source"] - expected).abs().max() <= 0.501


def test_distorting_the_source_leaves_the_mixed_image_and_its_labels_alone():
    distorting, papers = (Daformer(tiny_model(), DaformerConfig(distort_source=each)) for each in (True, False))
    batch = random_batch(distorting)
    ours, theirs = (method.inputs(batch)["target"] for method in (distorting, papers))
    torch.testing.assert_close(
        (ours.images, vars(ours.labels())), (theirs.images, vars(theirs.labels())), atol=0, rtol=0
    )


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
def test_crops_are_scaled_as_in_the_papers_unless_the_run_is_short(built, recipe, options, expected):
    trainer = built(recipe, **options)
    assert {crops.scales for crops in trainer.data.crops(trainer.sampling)} == {expected}

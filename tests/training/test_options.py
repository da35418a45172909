"""Every option does what it says, or is refused."""

import pytest
import torch

import segfast as library
from segfast.methods.samples import sample_batch
from segfast.options import declared
from segfast.runtime import Runtime
from segfast.training.config import OptimiserConfig
from segfast.training.optimiser import parameter_groups
from segfast.training.recipes import RECIPES
from segfast.training.stepper import Stepper
from tests.support.builders import NAMES, backward, own_folder, small, tiny_model, train, trainer_for
from tests.support.runs import assert_same_weights

CPU = torch.device("cpu")


@pytest.mark.parametrize("recipe", ["memcdt", "misfit-adapt"])
def test_every_number_of_a_method_changes_its_step(tmp_path, data, recipe):
    (data["source"] / "classes.txt").write_text("\n".join(f"{name} thing" for name in NAMES))
    adapts = recipe == "misfit-adapt"
    usual = {"source": None, "confidence": 0.99} if adapts else {"mask_ratio": 0.7, "mask_cell": 16, "thing_share": 0.5}
    model = tiny_model(classes=3, **{"fusion": "key-swap"} if adapts else {})

    def outcome(**changed):
        trainer = trainer_for(recipe=recipe, **data | usual | changed, init=model, crop=64, fused=True)
        method = trainer.method
        method.student.encoder.stages[-1].norm.bias.data += 1  # away from the frozen encoder
        batch = sample_batch(method, 2, 64)
        batch["source_label"][:, :12] = 0
        batch["jitter" if "jitter" in batch else "distort"][:, 0] = 0.3
        batch.get("blur", torch.zeros(1, 2))[:] = 0.3
        return method.step(batch, backward)["loss"].item(), [method.schedule(step, 40_000) for step in (7, 5000)]

    values = {"mask_cell": 8, "teacher_every": 7, "distort_source": True, "thing_share": 0.9}
    unchanged = outcome()
    names = declared(*RECIPES[recipe].configs)
    assert [name for name in names if outcome(**{name: values.get(name, 0.1)}) == unchanged] == []


def test_rates_decay_by_layer():
    groups = parameter_groups(tiny_model(), OptimiserConfig(lr=1, layer_decay=0.5, head_lr_factor=3, weight_decay=0.2))
    rates = [groups[f"encoder.stages.{stage}.blocks.0.attention.q.weight"] for stage in range(4)]
    assert rates == [(1 / 8, 0.2), (1 / 4, 0.2), (1 / 2, 0.2), (1, 0.2)]
    assert (groups["encoder.stages.0.embed.norm.weight"], groups["head.classifier.bias"]) == ((1 / 16, 0), (3, 0.2))


@pytest.mark.parametrize(
    ("recipe", "freeze", "precision", "fused"),
    [
        ("memcdt", 2, "bf16", True),
        pytest.param("cdtrans", "encoder", "fp32", None, marks=pytest.mark.long),
        pytest.param("misfit", "encoder", "bf16", True, marks=pytest.mark.long),
    ],
)
def test_what_is_frozen_stays_so_and_has_no_optimiser_state(
    tmp_path, data, interrupt, recipe, freeze, precision, fused
):
    (data["source"] / "classes.txt").write_text("\n".join(NAMES) + " thing")
    library.save(start := tiny_model(classes=3), tmp_path / "start.safetensors")
    options = {"recipe": recipe, **data, "init": tmp_path / "start.safetensors", "freeze": freeze, "fused": fused}
    options |= {"precision": precision, "save_every": 2}
    run = train(**options, out=tmp_path / "run")
    ends = dict(library.load(run).named_parameters())
    still = {name for name, value in start.named_parameters() if value.equal(ends[name])}
    frozen = ("encoder.stages.0", "encoder.stages.1") if freeze == 2 else "encoder."
    assert {name for name in ends if name.startswith(frozen) and "stages.1.norm" not in name} <= still
    assert not {name for name in still if not name.startswith(frozen) and name.endswith("weight")}
    if recipe != "misfit":
        trainer = trainer_for(**small(**options))
        stepper = Stepper(trainer.method, Runtime(CPU), trainer.optimiser)
        assert not set(stepper.optimiser.groups) & {name for name in still if name.startswith(frozen)}
        interrupt(2, **options, out=tmp_path / "halves")
        assert_same_weights(train(**options, out=tmp_path / "halves"), run)


def test_a_stage_that_its_owner_froze_stays_so(tmp_path, data):
    model = tiny_model(classes=3)
    model.encoder.stages[2].requires_grad_(False)
    tuned = library.fit(**small(**data, init=model, out=tmp_path / "run")).model
    torch.testing.assert_close(
        tuned.encoder.stages[2].state_dict(), model.encoder.stages[2].state_dict(), atol=0, rtol=0
    )
    assert not tuned.encoder.stages[0].embed.conv.weight.equal(model.encoder.stages[0].embed.conv.weight)


def test_several_sources_are_all_trained_on_and_must_agree(tmp_path, capsys, data):
    few = own_folder(tmp_path / "few", frames=2, brightness=0.7)
    several = {"source": [data["source"], few], "target": [data["target"], few]}
    run = train(**several, out=tmp_path / "run")
    assert "4 + 2 source images and 4 + 2 target images" in capsys.readouterr().err
    assert_same_weights(library.fit(config=run / "settings.yaml", out=tmp_path / "again").folder, run)
    (few / "classes.txt").write_text("ground\nsky\ncat")
    with pytest.raises(SystemExit, match="different classes: only the latter has 'cat'"):
        train(**several, out=tmp_path / "other")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "nowhere"}, "nowhere does not exist"),
        ({"beta": 0.5}, "reads --beta"),
        ({"style": "target", "depth_beta": 0.5}, "reads --depth-beta"),
        ({"near": 2}, "reads --near"),
        ({"depth_unit": "mm"}, "reads --depth-unit"),
        ({"rare_class_temperature": 1}, "reads --rare-class-temperature"),
        ({"fused": None, "order": "lean"}, "reads --order"),
        ({"confidence": 0.968}, "--confidence belongs to"),
        ({"recipe": "memcdt", "mask_cell": 8}, "reads --mask-cell"),
        ({"recipe": "memcdt", "thing_share": 0.5}, "reads --thing-share"),
        ({"val": ["a", "b"]}, "--val must be one dataset"),
    ],
)
def test_an_option_that_nothing_reads_is_an_error(tmp_path, data, options, message):
    with pytest.raises(SystemExit, match=message):
        train(**{"recipe": "supervised", **data} | options, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_runs_settings_serve_for_a_longer_run_and_another_recipe(tmp_path, data):
    settings = train(**data, out=tmp_path / "run", steps=1, confidence=0.968) / "settings.yaml"
    longer = trainer_for(config=settings, out=tmp_path / "longer", steps=40_000, recipe="mic")
    assert (longer.optimiser.warm_up, longer.method.config.teacher_rate) == (1500, 0.001)
    assert longer.method.masking.mask_ratio == 0.7
    assert trainer_for(config=settings, out=tmp_path / "baseline", recipe="supervised").sampling.rare_class_share == 0


def test_a_target_that_exists_may_go_unused(tmp_path, capsys, data):
    train(recipe="supervised", **data, out=tmp_path / "run", steps=1)
    assert capsys.readouterr().err.count("--target is unused") == 1

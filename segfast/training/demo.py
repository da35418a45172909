"""Training with no data named: adapt a small model on generated scenes, and show what adapting gained."""

from dataclasses import replace
from pathlib import Path

from .. import runtime
from ..console import messages, results
from ..data.scenes import write_scenes
from ..inference.pictures import contact_sheet, palette
from ..inference.predictor import Predictor
from ..inference.scores import percent
from ..models.loading import load
from .recipes import open_data
from .run import run
from .settings import SELF_TRAINING, Settings

STEPS = 800
PICTURED_FRAMES = 5


def on_scenes(settings: Settings, scenes: Path) -> Settings:
    """The settings, with the scenes as their data and a model small enough for a laptop."""
    data = {split: scenes / split for split in ("source", "target", "val")}
    settings = settings.with_defaults(**data, crop=64, batch_size=4)
    if settings.recipe == "misfit":
        settings = settings.with_defaults(adapt_steps=settings.steps or STEPS // 4)
    if settings.init in (None, "random") and settings.recipe != "misfit-adapt":
        settings = settings.with_defaults(init="random", encoder="mit_tiny", head="segformer", head_width=64, lr=2e-3)
    return settings.with_defaults(steps=STEPS)


def run_demo(given: Settings) -> None:
    given = given.with_out()
    assert given.out is not None
    settings = on_scenes(given, given.out / "scenes")
    settings.resolved()  # refuses bad settings before anything is written
    messages.print(f"No data named: generating street scenes, noon and dusk, in {given.out / 'scenes'}")
    write_scenes(given.out / "scenes")

    scores = run(settings)
    assert scores is not None
    runs = {f"After {settings.recipe}": (settings, scores.miou())}
    if settings.recipe in (*SELF_TRAINING, "misfit"):
        baseline = _source_only(settings)
        baseline_scores = run(baseline)
        assert baseline_scores is not None
        runs = {"Without adaptation": (baseline, baseline_scores.miou()), "With adaptation": (settings, scores.miou())}

    results.print(scores.as_table())
    for name, (_, miou) in runs.items():
        results.print(f"{name}: {percent(miou)} mIoU on the target")
    results.print(f"Predictions: {_draw_predictions({name: each for name, (each, _) in runs.items()}, settings)}")


def _source_only(settings: Settings) -> Settings:
    """The same model for as many steps in all, never seeing the target."""
    assert settings.out and settings.steps
    return replace(
        settings.with_defaults(fusion=settings.resolved().fusion).as_stage("supervised"),
        out=settings.out / "source-only",
        steps=settings.steps + (settings.adapt_steps or 0),
        style="none",
    )


def _draw_predictions(runs: dict[str, Settings], settings: Settings) -> Path:
    assert settings.out is not None
    where = runtime.for_inference(settings.device)
    predictors = {name: Predictor(load(str(each.out)), where) for name, each in runs.items()}
    config = next(iter(predictors.values())).model.config
    source, val = (open_data(settings, role, config.takes_depth) for role in ("source", "val"))
    frames, colours = [val.read(index) for index in range(PICTURED_FRAMES)], palette(config.classes)
    columns = {
        "Source": [source.read(index).image for index in range(PICTURED_FRAMES)],
        "Target": [pixels.image for pixels in frames],
        **{name: [colours[each.mask(pixels, None)] for pixels in frames] for name, each in predictors.items()},
        "Truth": [colours[pixels.label] for pixels in frames],
    }
    picture = settings.out / "predictions.png"
    contact_sheet(columns).save(picture)
    return picture

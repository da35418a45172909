"""Training with no data named: adapt a small model on generated scenes, and show what adapting gained."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from .. import runtime
from ..classes import read_classes
from ..console import messages, results
from ..data.folders import CLASSES_NAME
from ..data.scenes import PAINTS, write_scenes
from ..errors import SegfastError
from ..files import replacing, scratch
from ..inference.pictures import contact_sheet, palette
from ..inference.predictor import Predictor
from ..inference.scores import percent
from ..models.weights.loading import load
from .ranks import Ranks
from .recipes import open_data
from .run import run
from .run_folder import RunFolder
from .settings import SELF_TRAINING, Settings

STEPS = 800
PICTURED_FRAMES = 5
SCENES_NAME, PICTURE_NAME = "scenes", "predictions.png"


def on_scenes(settings: Settings, scenes: Path) -> Settings:
    """The settings, with the scenes as their data and a model small enough for a laptop."""
    data = {split: scenes / split for split in ("source", "target", "val")}
    settings = settings.with_defaults(**data, crop=64, batch_size=4)
    if settings.recipe == "misfit":
        settings = settings.with_defaults(adapt_steps=settings.steps or STEPS // 4)
    if settings.init in (None, "random") and settings.recipe != "misfit-adapt":
        settings = settings.with_defaults(init="random", encoder="mit_tiny", head="segformer", head_width=64, lr=2e-3)
    return settings.with_defaults(steps=STEPS)


def run_demo(given: Settings, ranks: Ranks) -> None:
    given = given.with_out()
    assert given.out is not None
    settings = on_scenes(given, given.out / SCENES_NAME)
    settings.resolved()  # refuses bad settings before anything is written
    ranks.from_first(partial(_provide_scenes, given.out))

    scores = run(settings, ranks)
    assert scores is not None
    runs = {f"After {settings.recipe}": (settings, scores.miou())}
    if settings.recipe in (*SELF_TRAINING, "misfit"):
        baseline = _source_only(settings)
        baseline_scores = run(baseline, ranks)
        assert baseline_scores is not None
        runs = {"Without adaptation": (baseline, baseline_scores.miou()), "With adaptation": (settings, scores.miou())}

    results.print(scores.as_table())
    for name, (_, miou) in runs.items():
        results.print(f"{name}: {percent(miou)} mIoU on the target")
    if ranks.is_first:
        results.print(f"Predictions: {_draw_predictions({name: each for name, (each, _) in runs.items()}, settings)}")


def _provide_scenes(out: Path) -> None:
    """They appear whole or not at all, so those that a resumed run finds are good."""
    folder, scenes = RunFolder(out), out / SCENES_NAME
    folder.check_holds_nothing_foreign(PICTURE_NAME)
    if scenes.exists():
        if not (scenes / CLASSES_NAME).exists() or read_classes(scenes / CLASSES_NAME).names != tuple(PAINTS):
            raise SegfastError(f"{scenes} does not hold the demo's scenes. Move it, or choose another --out.")
        return
    messages.print(f"No data named: generating street scenes, noon and dusk, in {scenes}")
    out.mkdir(parents=True, exist_ok=True)
    with scratch(out) as unfinished:
        write_scenes(unfinished / SCENES_NAME)
        (unfinished / SCENES_NAME).rename(scenes)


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
    with replacing(settings.out / PICTURE_NAME) as picture:
        contact_sheet(columns).save(picture)
    return settings.out / PICTURE_NAME

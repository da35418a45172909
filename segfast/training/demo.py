"""Training with no data named: adapt a small model on generated scenes, and show what adapting gained."""

from functools import partial
from pathlib import Path

from ..console import messages, results
from ..data.class_lists import CLASSES_NAME, read_classes
from ..data.layouts import open_dataset
from ..data.request import Request
from ..data.scenes import PAINTS, write_scenes
from ..errors import SegfastError
from ..files import replacing, scratch
from ..inference.pictures import contact_sheet, palette
from ..inference.predictor import Predictor
from ..inference.scores import percent
from .callbacks import Run
from .distributed import joined
from .fitting import build, session
from .options import Options
from .recipes import COMMON_OPTIONS, OPTIONS, RECIPES, StagesConfig
from .run_folder import RunFolder

STEPS = 800
PICTURED_FRAMES = 5
SCENES_NAME, PICTURE_NAME = "scenes", "predictions.png"


def run_demo(options: Options) -> None:
    options.default(recipe="memcdt")
    recipe = options.take_recipe()
    with session(options) as options, joined(options.peek("device")) as ranks:
        out = options.given["out"]
        ranks.from_first(partial(_provide_scenes, out))
        options = on_scenes(options, out / SCENES_NAME)
        runs = {f"After {recipe}": (run := build(options).fit())}
        if RECIPES[recipe].adapts:
            runs = {"Without adaptation": build(_source_only(options, run)).fit(), "With adaptation": run}

        assert run.scores is not None
        results.print(run.scores.as_table())
        for name, each in runs.items():
            results.print(f"{name}: {percent(each.scores.miou() if each.scores else None)} mIoU on the target")
        ranks.from_first(partial(_draw_predictions, runs, out, options.peek("device")))
        results.print(f"Predictions: {out / PICTURE_NAME}")


def on_scenes(options: Options, scenes: Path) -> Options:
    """The options, with the scenes as their data and a model small enough for a laptop."""
    options = options.changed()
    options.default(**{split: scenes / split for split in ("source", "target", "val")}, crop=64, batch_size=4)
    if StagesConfig in RECIPES[options.peek("recipe")].configs:
        options.default(adapt_steps=options.given.get("steps", STEPS // 4))
    if options.given.get("init") in (None, "random"):
        options.default(init="random", encoder="mit_tiny", head="segformer", head_width=64, scale=1, lr=2e-3)
    options.default(steps=STEPS)
    return options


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


def _source_only(options: Options, adapted: Run) -> Options:
    """The same model for as many steps in all, never seeing the target."""
    steps = options.given.get("steps", STEPS) + (options.peek("adapt_steps") or 0)
    return options.changed(
        [
            *OPTIONS.keys() - COMMON_OPTIONS.keys(),
            "order",
            *(name for name in OPTIONS if name.startswith("rare_class")),
        ],
        recipe="supervised",
        out=adapted.folder / "source-only",
        steps=steps,
        fusion=adapted.model.config.fusion,
    )


def _draw_predictions(runs: dict[str, Run], out: Path, device: str) -> None:
    predictors = {name: Predictor(run.model, device=device) for name, run in runs.items()}
    config = next(iter(runs.values())).model.config
    request = Request("val", labels=True, depth=config.takes_depth)
    source, val = (open_dataset(out / SCENES_NAME / split, request) for split in ("source", "val"))
    frames, colours = [val.read(index) for index in range(PICTURED_FRAMES)], palette(config.classes)
    columns = {
        "Source": [source.read(index).image for index in range(PICTURED_FRAMES)],
        "Target": [pixels.image for pixels in frames],
        **{name: [colours[each.mask(pixels, None)] for pixels in frames] for name, each in predictors.items()},
        "Truth": [colours[pixels.label] for pixels in frames],
    }
    with replacing(out / PICTURE_NAME) as picture:
        contact_sheet(columns).save(picture)

"""SegFormer's training on source labels, optionally with a depth stream and a target's style."""

from dataclasses import replace
from pathlib import Path

from segfast_kernels import Style

from ...methods.config import StyleConfig
from ...methods.supervised import Restyle, Supervised
from ...models.weights import storage
from ..checkpoints import last_checkpoint
from ..data import TrainingData, open_data
from ..options import Options
from ..run_folder import RunFolder
from ..student import new_student
from ..styles import NEAR_TOLERANCE, DomainStyle, default_near
from ..trainer import Trainer

STEPS_TO_LEARN_SCALES = 10_000  # a shorter run does better to spend its steps on the one scale that it is scored at


def supervised(options: Options) -> Trainer:
    options.require("source", "That is a labelled dataset.")
    options.default(steps=160_000, batch_size=4)
    default_scaling(options)
    name, depth = options["style"], options["fusion"] != "none"
    windows = {"beta": name != "none", "depth_beta": name != "none" and depth}
    config = options.config(StyleConfig, unused=[window for window, is_used in windows.items() if not is_used])
    if name == "target":
        options.require("target", "The style is the target's. Or pass --style with a file, or --style none.")
    style = None if name in ("target", "none") or options.earlier else DomainStyle.read(Path(name))

    data = open_data(options, roles=("source", "target") if name == "target" else ("source",))
    near = _near(options, data, style) if depth else None
    student = new_student(options, data)
    if options.earlier:
        styles = _saved_styles(options)
    else:
        if style:
            style.check_fits(name, options["crop"], config.beta, config.depth_beta, near)
        elif targets := [target.dataset for target in data.targets]:
            style = DomainStyle.measure(targets, options["crop"], config.beta, config.depth_beta, near)
        styles = [style.colour, style.depth if depth else None] if style else [None, None]
    swaps = (
        Restyle(each, beta) if each else None
        for each, beta in zip(styles, (config.beta, config.depth_beta), strict=True)
    )
    return Trainer(Supervised(student, *swaps), replace(data, targets=()), options)


def default_scaling(options: Options) -> None:
    options.default(scaling=2 if options["steps"] >= STEPS_TO_LEARN_SCALES else 1)


def _saved_styles(options: Options) -> list[Style | None]:
    """Of colour and of depth, from the checkpoint, so that a style file may be gone."""
    state = storage.read_training_state(last_checkpoint(RunFolder(options.given["out"])))
    amplitudes = (state.get(f"method/restyle_{part}.amplitude") for part in ("colour", "depth"))
    return [None if amplitude is None else Style(amplitude) for amplitude in amplitudes]


def _near(options: Options, data: TrainingData, style: DomainStyle | None) -> float:
    """A style is made without sight of the source, so its `near` stands in for one measured close to it."""
    near = min(default_near(source.dataset, source.metres) for source in data.sources)
    is_measured = not all(source.dataset.is_street_benchmark for source in data.sources)
    if is_measured and style and style.near and 1 / NEAR_TOLERANCE <= style.near / near <= NEAR_TOLERANCE:
        near = style.near
    options.default(near=near)
    data.check_depth(options["near"])
    return options["near"]

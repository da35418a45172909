"""SegFormer's training on source labels, optionally with a depth stream and a target's style."""

from dataclasses import replace
from pathlib import Path

from ...methods.config import StyleConfig
from ...methods.supervised import Restyle, Supervised
from ..data import TrainingData, open_data
from ..options import Options
from ..student import new_student
from ..styles import NEAR_TOLERANCE, DomainStyle, default_near
from ..trainer import Trainer

STEPS_TO_LEARN_SCALES = 10_000  # a shorter run does better to spend its steps on the one scale that it is scored at


def supervised(options: Options) -> Trainer:
    options.require("source", "That is a labelled dataset.")
    options.default(steps=160_000, batch_size=4)
    default_scaling(options)
    name, depth = options["style"], options["fusion"] != "none"
    config = options.config(
        StyleConfig, unused=["beta", "depth_beta"] if name == "none" else ["depth_beta"] * (not depth)
    )
    if name == "target":
        options.require("target", "The style is the target's. Or pass --style with a file, or --style none.")
    style = None if name in ("target", "none") else DomainStyle.read(Path(name))

    data = open_data(options, roles=("source", "target") if name == "target" else ("source",))
    near = _near(options, data, style) if depth else None
    student = new_student(options, data)
    if style:
        style.check_fits(name, options["crop"], config.beta, config.depth_beta, near)
    elif data.targets:
        targets = [target.dataset for target in data.targets]
        style = DomainStyle.measure(targets, options["crop"], config.beta, config.depth_beta, near)
    restyle_colour = Restyle(style.colour, config.beta) if style else None
    restyle_depth = Restyle(style.depth, config.depth_beta) if style and style.depth and depth else None
    return Trainer(Supervised(student, restyle_colour, restyle_depth), replace(data, targets=()), options)


def default_scaling(options: Options) -> None:
    options.default(scaling=2 if options["steps"] >= STEPS_TO_LEARN_SCALES else 1)


def _near(options: Options, data: TrainingData, style: DomainStyle | None) -> float:
    """A style is made without sight of the source, so its `near` stands in for one measured close to it."""
    near = min(default_near(source.dataset, source.metres) for source in data.sources)
    is_measured = not all(source.dataset.is_street_benchmark for source in data.sources)
    if is_measured and style and style.near and 1 / NEAR_TOLERANCE <= style.near / near <= NEAR_TOLERANCE:
        near = style.near
    options.default(near=near)
    data.check_depth(options["near"])
    return options["near"]

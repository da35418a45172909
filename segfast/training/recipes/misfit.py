"""MISFIT: pre-training on a restyled RGB-D source, and then adapting without it."""

from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from ...console import messages
from ...methods.config import MisfitConfig, StyleConfig
from ...methods.misfit import MisfitAdapt
from ...options import declared
from ..config import ModelOptions
from ..data import open_data
from ..distributed import joined
from ..fitting import build
from ..options import Options
from ..run_folder import RunFolder
from ..student import trained_student
from ..trainer import Trainer
from .supervised import default_scaling, supervised

ONLY_PRETRAINING = (
    *("source", "rare_class_share", "rare_class_temperature", "rare_class_pixels"),
    *(name for name in declared(StyleConfig, ModelOptions) if name != "freeze"),
)


def pretrain(options: Options) -> Trainer:
    options.default(fusion="key-swap", style="target")
    return supervised(options)


def adapt(options: Options, trained_before: Collection[str] = ()) -> Trainer:
    options.require("target", "That is the dataset to adapt to.")
    student = trained_student(options)
    model = student.config
    options.default(steps=40_000, batch_size=2, short_side=model.short_side, entropy_weight=float(model.takes_depth))
    options.default(bands=model.reading.bands)
    default_scaling(options)
    data = open_data(options, roles=("target",), classes=model.classes, trained_before=trained_before)
    data.check_depth(model.near)
    student.config = replace(model, short_side=data.short_side)
    return Trainer(MisfitAdapt(student, options.config(MisfitConfig)), data, options)


def both_stages(options: Options) -> Trainer:
    """Pre-trains, in a folder inside the run's. The run's own folder and this Trainer are the adaptation's."""
    options.require("target", "To pre-train without it, use --recipe misfit-pretrain.")
    folder = RunFolder(options.given["out"])
    unused = ["target"] * (options.peek("style", "target") != "target")
    first = options.changed(
        ["adapt_steps", *declared(MisfitConfig), *unused], recipe="misfit-pretrain", out=folder.root / "pretrain"
    )
    # A rate for starting from nothing would undo the start.
    restart = ["lr", "head_lr_factor"] * (first.peek("init") == "random")
    second = options.changed(["adapt_steps", *ONLY_PRETRAINING, *restart], recipe="misfit-adapt")
    if steps := options.peek("adapt_steps"):
        second = second.changed(["steps"], steps=steps)
    second.default(init=first.given["out"])
    if not second.earlier:
        return adapt(second, _pretrain_within(folder, first, second))

    # Adapting needs neither the source nor the first stage's folder. Where they are there, they must be as they were.
    if first.earlier:
        first.earlier.check_same(first.given, first.given["out"])
    has_source = all(source.exists() for source in first.peek("source") if isinstance(source, Path))
    if first.earlier and has_source:
        return adapt(second, build(first).data.frames["trained"])
    gone = "--source" if first.earlier else first.given["out"]
    messages.print(f"{gone} is gone, so the second stage carries on without checking it.")
    return adapt(second)


def _pretrain_within(folder: RunFolder, first: Options, second: Options) -> list[str]:
    """Returns the images whose labels it trained on."""
    trainer = build(first)
    model = trainer.method.student.config
    if "target" not in first.resolved:  # the second stage's data is checked before the first one's hours
        data = open_data(second.changed(["val"], fusion=model.fusion), roles=("target",), classes=model.classes)
        data.check_depth(model.near)
    with joined(first.peek("device")) as ranks, ExitStack() as held:
        ranks.from_first(lambda: held.enter_context(folder.locked()))
        trainer.fit()
    return trainer.data.frames["trained"]

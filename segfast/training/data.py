"""A run's data: opened, checked, kept apart from what is scored, and held to what the run began with."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from torch import nn

from ..classes import Classes
from ..console import messages
from ..data import splitting
from ..data.cache import contents
from ..data.cache.store import cache_folder
from ..data.class_lists import read_classes
from ..data.config import DataConfig, SamplingConfig
from ..data.dataset import Array, Dataset
from ..data.excerpts import file_of
from ..data.faults import some
from ..data.layouts import scan_dataset
from ..data.listing import subfolder
from ..data.matching import matched
from ..data.rare_classes import RareClasses
from ..data.request import Request
from ..data.sampling import Crops
from ..data.survey import Survey, accept, check_depth_scale, examine
from ..errors import SegfastError
from ..reading import Range, Reading
from .options import Options
from .record import other_run
from .run_folder import RunFolder

ROLES = ("source", "target")
# For each model that a run has returned, the images whose labels went into it.
trained_into: WeakKeyDictionary[nn.Module, list[str]] = WeakKeyDictionary()


@dataclass(frozen=True)
class TrainingData:
    """Each survey has its `dataset`, the `sizes` of its frames, and their `label_counts`."""

    sources: tuple[Survey, ...]
    targets: tuple[Survey, ...]
    val: Survey | None
    classes: Classes
    reading: Reading  # for the model to keep
    frames: dict[str, Any]  # for the run's record

    @property
    def short_side(self) -> int | None:
        """The size at which the model will be used."""
        return (self.targets or self.sources)[0].dataset.short_side

    @property
    def typical_side(self) -> int:
        """The median shorter side of the frames on which it will be used, once they are shrunk."""
        side = int(np.median((self.targets or self.sources)[0].sizes.min(1)))
        return min(side, self.short_side or side)

    @property
    def class_pixels(self) -> Array:
        """How many of the sources' pixels each class has."""
        totals = sum((source.label_counts.sum(0) for source in self.sources), np.zeros(256, np.int64))
        return totals[: len(self.classes)]

    def crops(self, config: SamplingConfig) -> tuple[Crops, ...]:
        scales = 1 / config.scaling, config.scaling
        rare = [RareClasses(source, config) if config.rare_class_share else None for source in self.sources]
        return (
            *(Crops(each.dataset, "source", config.crop, scales, rare[i]) for i, each in enumerate(self.sources)),
            *(Crops(each.dataset, "target", config.crop, scales) for each in self.targets),
        )

    def check_depth(self, near: float | None) -> None:
        for survey in (*self.sources, *self.targets, self.val):
            if near and survey:
                check_depth_scale(survey.dataset, survey.metres, near)

    def __str__(self) -> str:
        roles = zip(ROLES, (self.sources, self.targets), strict=True)
        counts = {role: " + ".join(str(len(each.dataset)) for each in surveys) for role, surveys in roles}
        return " and ".join(f"{count} {role} images" for role, count in counts.items() if count)


def open_data(
    options: Options,
    roles: Collection[str] = ROLES,
    classes: Classes | None = None,
    trained_before: Collection[str] = (),
    short_side: Callable[[list[Dataset], list[Dataset]], int | None] | None = None,
) -> TrainingData:
    """The datasets that the options give for these roles, and `val`. Every file that the run will read is checked.

    `classes` are a trained model's, for a run with no source. `trained_before` are images whose labels it has seen.
    `short_side` gives that option's default, from the sources and the targets.
    """
    if options.earlier:
        options.earlier.check_same(options.given, options.given["out"])
    depth = options["fusion"] != "none"
    config = options.config(DataConfig, unused=[*set(ROLES) - set(roles), *["depth_unit"] * (not depth)])
    if not (config.source or (config.target and classes)):
        raise SegfastError("Name a labelled dataset with --source, or a target for a model that is trained already.")

    def scan(role: str, assumed: Classes | None) -> list[Dataset]:
        request, given = request_for(config, role, depth, assumed), getattr(config, role)
        found = [scan_dataset(each, request, role + f" {i}" * (len(given) > 1)) for i, each in enumerate(given, 1)]
        return [matched(each, assumed) for each in found] if assumed else found

    sources, targets = scan("source", None), scan("target", None)
    classes = _agreed_classes(sources) or classes
    if classes and any(source.classes is None or source.classes.names != classes.names for source in sources):
        sources = scan("source", classes)
    if short_side and not (options.earlier or config.short_side):
        options.default(short_side=short_side(sources, targets))
        config = replace(config, short_side=options["short_side"])
        sources, targets = (
            [replace(each, short_side=each.short_side or config.short_side) for each in role]
            for role in (sources, targets)
        )
    scan("val", classes)  # a mistyped folder is refused before the others are read

    recorded = RunFolder(options.given["out"]).read_frames() if options.earlier else None
    ranges = recorded.get("ranges", {}) if recorded else {}
    # The target goes first: it is the smaller as a rule, so each of its frames repays its room in the cache more often.
    in_targets, in_sources = (
        [examine(_with_range(each, ranges.get(f"{role} {i}")), keep_pixels=True) for i, each in enumerate(datasets)]
        for role, datasets in (("target", targets), ("source", sources))
    )
    reading = reduce(Reading.otherwise, (each.dataset.reading for each in (*in_targets, *in_sources)))
    classes = classes or max((each.classes for each in in_sources if each.classes), key=len, default=None)
    val = next((examine(replace(each, reading=reading)) for each in scan("val", classes)), None)
    accept(*in_sources, *in_targets, val)
    assert classes is not None
    for survey in filter(None, (*in_sources, *in_targets, val)) if "out" in options.given else ():
        _check_apart(survey.dataset, options.given["out"])

    data = TrainingData(tuple(in_sources), tuple(in_targets), val, classes, reading, {})
    data = _as_recorded(data, options, recorded, trained_before)
    if cache := next((each.dataset.cache for each in (*in_targets, *in_sources) if each.dataset.cache), None):
        messages.print(contents.summary(cache))
    absent = [name for name, count in zip(classes.names, data.class_pixels, strict=True) if not count]
    if data.sources and absent:
        messages.print(f"Absent from the source's labels, and so not learnt: {', '.join(absent)}.")
    return data


def request_for(config: DataConfig, role: str, depth: bool, assumed_classes: Classes | None = None) -> Request:
    """A target's labels are never asked for."""
    return Request(
        split="val" if role == "val" else "train",
        labels=role != "target",
        depth=depth,
        cache=cache_folder(config.cache),
        reading=config.otherwise(Reading()),
        classes=read_classes(config.classes) if config.classes and role != "target" else None,
        assumed_classes=assumed_classes,
        depth_unit=config.depth_unit,
        short_side=config.short_side,
    )


def _with_range(dataset: Dataset, recorded: Range | None) -> Dataset:
    return replace(dataset, reading=dataset.reading.otherwise(Reading(value_range=recorded)))


def _check_apart(dataset: Dataset, out: Path) -> None:
    """A run may have a folder of its own in a dataset, or lie beside images/. Elsewhere its plots would be frames."""
    root = dataset.root
    if not out.is_relative_to(root) or (out == root and subfolder(root, "images").is_dir()):
        return
    if any(file_of(frame.image).is_relative_to(out) for frame in dataset.frames):
        raise SegfastError(
            f"{out} holds images of the dataset, so the run's files would join them. Choose another --out."
        )


def _agreed_classes(sources: Sequence[Dataset]) -> Classes | None:
    """The longest of their lists, which must name the classes of all. A source with no list takes it."""
    listed = [(source.root, source.classes) for source in sources if source.classes]
    owner, longest = max(listed, key=lambda each: len(each[1]), default=(None, None))
    for root, classes in listed:
        if longest and (others := [name for name in classes.names if longest.id_of(name) is None]):
            raise SegfastError(
                f"{owner} and {root} have different classes: only the latter has {some(map(repr, others))}. "
                "Give every source the same list."
            )
    return longest


def _as_recorded(
    data: TrainingData, options: Options, recorded: dict[str, Any] | None, trained_before: Collection[str]
) -> TrainingData:
    """A resumed run must find the frames that it began with, and trains on the same ones of them."""
    frames = {
        role: [dict(zip((frame.name for frame in each.dataset.frames), each.contents, strict=True)) for each in found]
        for role, found in zip(ROLES, (data.sources, data.targets), strict=True)
    }
    if not options.earlier:
        held = splitting.held_out(data.sources, data.val) if data.val else set()
        before = {*trained_before, *_trained_on_by(options.peek("init"))}
    elif recorded:
        _check_unchanged(recorded, frames, options.given["out"])
        held, before = set(recorded["held_out"]), {*trained_before, *recorded["trained"]}
    else:
        held, before = _held_out_by_an_earlier_release(data, options), set(trained_before)

    remedy = "Name other frames with --val, or leave it out."
    sources = tuple(splitting.without(source, held, "held out for --val", remedy) for source in data.sources)
    trained = before | {image for source in sources for image in source.images}
    val = data.val and splitting.without(data.val, trained, "trained on, and so no test of the model", remedy)
    ranges = {
        f"{role} {i}": each.dataset.reading.value_range
        for role, found in zip(ROLES, (data.sources, data.targets), strict=True)
        for i, each in enumerate(found)
    }
    decided = {"held_out": sorted(held), "trained": sorted(trained), "ranges": ranges}
    return replace(data, sources=sources, val=val, frames=frames | decided)


def _trained_on_by(init: Any) -> list[str]:
    """The images whose labels went into `--init`, where that is one of our runs, a file in one, or its model."""
    if isinstance(init, nn.Module):
        return trained_into.get(init, [])
    if not isinstance(init, str) or not Path(init).is_absolute():
        return []
    folder = RunFolder(Path(init) if Path(init).is_dir() else Path(init).parent)
    is_the_runs = Path(init) in (folder.root, folder.model, folder.checkpoint) and folder.frames.exists()
    return ((is_the_runs and folder.read_frames()) or {"trained": []})["trained"]


def _check_unchanged(recorded: dict[str, Any], frames: dict[str, Any], root: Path) -> None:
    for role in ROLES:
        if len(recorded[role]) != len(frames[role]):
            raise other_run(root, f"{len(recorded[role])} of --{role}, not {len(frames[role])}")
        for old, new in zip(recorded[role], frames[role], strict=True):
            changes = {
                "added": [name for name in new if name not in old],
                "removed": [name for name in old if name not in new],
                "changed": [name for name in new if old.get(name, new[name]) != new[name]],
            }
            if found := "; ".join(f"{len(names)} {how} ({some(names)})" for how, names in changes.items() if names):
                raise SegfastError(
                    f"{root} holds a run on other data. Frames of --{role}: {found}. To train on the data as it is "
                    f"now, choose another --out, with --init {root} to start from this model. To resume, put it back."
                )


def _held_out_by_an_earlier_release(data: TrainingData, options: Options) -> set[str]:
    """It knew its data only by path, and held frames out only of SYNTHIA, SELMA and GTA5."""
    assert options.earlier is not None
    earlier = options.earlier.options
    for role in ROLES:
        if (now := options.resolved.get(role)) and now != earlier.get(role):
            raise other_run(options.given["out"], f"--{role} {some(earlier.get(role, ()))}, not {some(now)}")
    if not data.sources or earlier.get("val") != earlier["source"]:
        return set()
    has_places = len({frame.place for frame in data.sources[0].dataset.frames}) > 1
    return splitting.every_tenth_place(data.sources[0]) if has_places else set()

"""Read a dataset before it is used, so that a bad file stops a run at its start and not hours in."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from ..classes import IGNORE, Classes
from ..console import messages, track
from ..errors import SegfastError
from .cache.contents import expire
from .cache.filling import Outcome, facts_of
from .dataset import Array, Dataset
from .depth import check_scale
from .excerpts import Source
from .faults import Fault, refuse, some
from .given import GivenDataset
from .images import read_image
from .measuring import measured
from .parts import Facts, Part, parts_of
from .video import VideoFrame, with_video_frames


@dataclass(frozen=True)
class Survey:
    """A file that cannot be read counts as zeros."""

    dataset: Dataset  # with its videos' frames, and its images' range
    sizes: Array  # (frames, 2): height and width
    label_counts: Array  # (frames, 256): pixels of each value; all zero without labels
    images: tuple[str, ...]  # a digest of each frame's image
    contents: tuple[str, ...]  # and of its image, label and depth together
    metres: Array  # a sample of the valid depth; empty without depth
    classes: Classes | None  # listed, or else read off the labels
    faults: tuple[Fault, ...]
    notes: tuple[str, ...]

    def only(self, kept: list[bool]) -> "Survey":
        return replace(
            self,
            dataset=replace(self.dataset, frames=tuple(compress(self.dataset.frames, kept))),
            sizes=self.sizes[kept],
            label_counts=self.label_counts[kept],
            images=tuple(compress(self.images, kept)),
            contents=tuple(compress(self.contents, kept)),
        )


def survey(dataset: Dataset, keep_pixels: bool = False) -> Survey:
    """Of a dataset that must be sound."""
    found = examine(dataset, keep_pixels)
    accept(found)
    return found


def accept(*surveys: Survey | None) -> None:
    """Say what was passed over or mended, and raise one error for all the faults."""
    present = [found for found in surveys if found]
    for note in dict.fromkeys(note for found in present for note in found.notes):
        messages.print(note)
    refuse(fault for found in present for fault in found.faults)


def examine(dataset: Dataset, keep_pixels: bool = False) -> Survey:
    """Find every fault, and raise none. `keep_pixels` also fills the cache for training."""
    if dataset.cache:
        expire(dataset.cache)
    dataset = measured(with_video_frames(dataset))
    faults, notes = list(dataset.faults), list(dataset.notes)
    if keep_pixels and not dataset.cache and any(isinstance(frame.image, VideoFrame) for frame in dataset.frames):
        notes.append("With --cache off, each crop decodes its video from the start, which is very slow for a long one.")
    facts: dict[str, dict[Source | None, Facts]] = {"image": {}, "label": {}, "depth": {}}
    for part, path, outcome in _outcomes(dataset, keep_pixels):
        if isinstance(outcome, Facts):
            facts[part.name][path] = outcome
        else:
            faults.append(Fault.of(outcome))

    sizes, counts = np.zeros((len(dataset), 2), np.int64), np.zeros((len(dataset), 256), np.int64)
    samples, stretched, images, contents = [np.zeros(0, np.float32)], [], [], []
    for index, frame in enumerate(dataset.frames):
        image, label, depth = (of_part.get(getattr(frame, name)) for name, of_part in facts.items())
        images.append(image.digest if image else "")
        # The same depth file means other metres under another unit, which its first reading shows.
        unit = [f"{metres:.6g}" for metres in depth.summary[:1]] if depth else []
        contents.append(" ".join([*(each.digest for each in (image, label, depth) if each), *unit]))
        if label:
            counts[index] = label.summary
        if depth:
            samples.append(np.array(depth.summary, np.float32))
        if image:
            sizes[index] = image.size
            faults += dataset.size_faults(frame, image.size, *(each.size if each else None for each in (label, depth)))
            if label and dataset.stretches_labels and label.size != image.size:
                stretched.append(frame.name)
    if stretched:
        notes.append(
            f"{len(stretched)} {dataset.layout} labels differ in size from their images, and are resized to them: "
            f"{some(stretched)}."
        )

    classes, metres = dataset.classes, np.concatenate(samples)
    if facts["label"]:
        try:
            check_label_totals(dataset, counts.sum(0))
            classes = classes or _infer_classes(dataset, counts.sum(0))
        except SegfastError as error:
            faults.append(Fault.of(error))
    if facts["depth"] and not metres.size:
        example = next(iter(facts["depth"]))
        faults.append(Fault("no depth", f"No depth file in {dataset.root} has a valid reading. {example} is one."))
    return Survey(dataset, sizes, counts, tuple(images), tuple(contents), metres, classes, tuple(faults), tuple(notes))


def _outcomes(dataset: Dataset, keep_pixels: bool) -> Iterator[tuple[Part, Source | None, Outcome]]:
    if not isinstance(dataset, GivenDataset):
        for part in parts_of(dataset):
            yield from ((part, *found) for found in facts_of(dataset, part, keep_pixels).items())
        return
    parts = [Part(name, read_image, None, None) for name in ("image", "label", "depth")]
    for index, frame in enumerate(track(dataset.frames, f"Checking {dataset.root}", len(dataset))):
        try:
            for part, array in zip(parts, dataset.read(index), strict=True):
                if array is not None:
                    yield part, part.path(frame), part.facts(array)
        except SegfastError as error:
            yield parts[0], frame.image, error


def check_label_totals(dataset: Dataset, totals: Array) -> None:
    """Faults that no single file shows. `totals` counts the pixels of each value in all labels."""
    example = next((frame.label for frame in dataset.frames if frame.label), None)
    if not totals[:IGNORE].any():
        raise SegfastError(f"Every pixel of every label in {dataset.root} is ignored. Check the values in {example}.")
    if totals[IGNORE] and not totals[1:IGNORE].any() and len(dataset.classes or ()) <= 2:
        raise SegfastError(
            f"Labels such as {example} hold only 0 and 255, and 255 means ignore. If it is a class, save it as 1, "
            "or give colours in the class list: `background 0,0,0` and `object 255,255,255`."
        )
    if len(present := np.flatnonzero(totals[:IGNORE])) == 1:
        name = repr(dataset.classes.names[present[0]]) if dataset.classes else present[0]
        raise SegfastError(
            f"The labels in {dataset.root} hold only one class, {name}, so there is nothing to learn or to score. "
            f"Check what {example} holds."
        )


def _infer_classes(dataset: Dataset, totals: Array) -> Classes:
    """For a folder with no class list."""
    present = np.flatnonzero(totals[:IGNORE])
    count = int(present[-1]) + 1
    if count > 2 * len(present) + 8:
        raise SegfastError(
            f"The labels in {dataset.root} hold the values {', '.join(map(str, present[:12]))}, which do not look "
            "like class ids counted from 0. Pass --classes, with the colour of each class if they are shades of grey."
        )
    return Classes.numbered(count)


def check_depth_scale(dataset: Dataset, metres: Array, near: float) -> None:
    if not dataset.is_street_benchmark:
        remedy = "Is the unit right? Each folder can state its own in depth/unit.txt."
        check_scale(metres, near, f"Depth such as {dataset.frames[0].depth}", remedy)

"""A dataset's sizes, class shares, depth and faults, as training would find them."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
from rich.table import Table

from ..classes import IGNORE, Classes
from ..console import results
from ..data.dataset import Array, Dataset, size_text
from ..data.faults import some
from ..data.layouts import holds, scan_dataset
from ..data.layouts.splits import SPLITS
from ..data.request import Request
from ..data.survey import Survey, examine
from ..errors import SegfastError
from . import sheet


def report(root: Path, request: Request, out: Path | None) -> None:
    """`request` says the most that may be read. Ends in an error if there are faults."""
    datasets = _splits(root, request)
    out = sheet.destination(root, out)
    surveys = [examine(dataset) for dataset in datasets]
    for found in surveys:
        _describe(found.dataset, found)
    if sheet.write(surveys[0].dataset, surveys[0], out):
        _say(f"Contact sheet: {out}")
    faults = dict.fromkeys(fault.text for found in surveys for fault in found.faults)
    for text in faults:
        _say(f"Fault: {text}")
    if faults:
        raise SegfastError(f"{root} has {len(faults):,} fault{'s' * (len(faults) > 1)}, listed above.")
    _say("No faults.")


def _splits(root: Path, request: Request) -> list[Dataset]:
    """Those that are there, each with whatever it has of labels and depth."""
    datasets: dict[str, Dataset] = {}
    for split in SPLITS:
        wanted = replace(request, split=split)
        labels, depth = holds(root, wanted, "label"), request.depth and holds(root, wanted, "depth")
        dataset = scan_dataset(root, replace(wanted, labels=labels, depth=depth))
        datasets.setdefault(dataset.split, dataset)
        if not dataset.split:
            break
    return [each for each in datasets.values() if each.frames] or list(datasets.values())[:1]


def _describe(dataset: Dataset, found: Survey) -> None:
    kind = f"{'your own folder' if dataset.layout == 'folder' else dataset.layout} {dataset.split}".strip()
    labels, depth = "labels" if dataset.read_label else "no labels", "depth" if dataset.read_depth else "no depth"
    _say(f"{dataset.root}: {kind}, {len(dataset):,} images, {labels}, {depth}.")
    if dataset.how_labelled:
        _say(dataset.how_labelled)
    if sizes := Counter((height, width) for height, width in found.sizes.tolist() if height):
        _say(f"Sizes: {some(f'{size_text(size)} ({count:,})' for size, count in sizes.most_common())}.")
    if found.metres.size:
        near, median, far = np.percentile(found.metres, (1, 50, 99), method="lower")
        _say(f"Depth: median {median:.3g} m, and 98% from {near:.3g} to {far:.3g} m.")
    if found.classes and found.label_counts[:, :IGNORE].any():
        results.print(_class_table(found.classes, found.label_counts))
    for note in found.notes:
        _say(note)
    _say("")


def _class_table(classes: Classes, counts: Array) -> Table:
    """`counts` is (frames, 256). Shares are of the labelled pixels, as in rare class sampling."""
    totals, images = counts.sum(0), np.count_nonzero(counts, axis=0)
    table = Table(
        "Id", "Class", "Share", "Images", caption=f"{totals[IGNORE] / totals.sum():.1%} of pixels are ignored"
    )
    for column in (0, 2, 3):
        table.columns[column].justify = "right"
    for index, name in enumerate(classes.names):
        share = f"{100 * totals[index] / totals[:IGNORE].sum():.3g}%" if totals[index] else "absent"
        table.add_row(str(index), name + " (thing)" * (index in classes.things), share, f"{images[index]:,}")
    return table


def _say(text: str) -> None:
    results.print(text.encode(errors="backslashreplace").decode())  # a file's name need not be valid Unicode

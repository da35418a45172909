"""A comparison as JSON, as tables, and as a sheet of pictures."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import mean, stdev
from typing import Any

import numpy as np
from rich.table import Table
from rich.text import Text

from ..classes import IGNORE
from ..inference.pictures import blend, palette
from ..inference.scores import percent
from . import sheet
from .comparison import CONFIDENT, Comparison, changed

NO_LABELS = (
    "Without labels, none of this says which model is better: a model can be sure and wrong. A class whose share is "
    "far from what you expect is the sign to look for."
)


def as_json(comparison: Comparison, seed_groups: Sequence[dict[int, int]]) -> dict[str, Any]:
    """Shares run from 0 to 1, and scores are in percent. A seed group maps seeds to places in the list of models."""
    names, models = comparison.classes.names, []
    for tally in comparison.tallies:
        scores = comparison.scores(tally).as_json() if comparison.has_labels else {"miou": None, "iou": None}
        models.append(
            {
                "model": tally.name,
                "shares": dict(zip(names, tally.shares.tolist(), strict=False)),
                "confidence": tally.confidence_sum / tally.pixels,
                "confident_share": tally.confident_pixels / tally.pixels,
                "changed_share": tally.changed_share,
                **{name: value for name, value in scores.items() if "iou" in name},
            }
        )
    groups = []
    for group in seed_groups if comparison.has_labels else ():
        members: list[Any] = [models[place] for place in group.values()]
        mious = [member["miou"] for member in members]
        described = {"models": [member["model"] for member in members], "seeds": list(group)}
        groups.append(described | {"miou_mean": mean(mious), "miou_std": stdev(mious)})
    return {
        "frames": len(comparison.dataset),
        "models": models,
        "seed_groups": groups,
        "most_changed": [{"frame": each.name, "changed_share": each.changed_share} for each in comparison.examples],
    }


def as_tables(report: dict[str, Any]) -> Iterator[Table | Text]:
    """Models are numbered, so that long paths leave room for the figures."""
    models, has_labels = report["models"], report["models"][0]["iou"] is not None
    figures = {"Confidence": "confidence", f"Over {CONFIDENT}": "confident_share", "Changed from 1": "changed_share"}
    yield _table(
        f"{report['frames']} frame{'s' * (report['frames'] != 1)}",
        ["Model", *figures, *["mIoU"] * has_labels],
        (
            [f"{number}: {model['model']}", *(f"{model[key]:.1%}" for key in figures.values())]
            + [percent(model["miou"])] * has_labels
            for number, model in enumerate(models, 1)
        ),
    )
    header, classes = ["Class", *map(str, range(1, len(models) + 1))], models[0]["shares"]
    yield _table(
        "Share of pixels", header, ([name, *(f"{each['shares'][name]:.1%}" for each in models)] for name in classes)
    )
    if not has_labels:
        yield Text(NO_LABELS)
        return
    yield _table("IoU", header, ([name, *(percent(each["iou"][name]) for each in models)] for name in classes))
    if groups := report["seed_groups"]:
        rows = (
            [
                "\n".join(each["models"]),
                "\n".join(map(str, each["seeds"])),
                "{miou_mean:.1f} ± {miou_std:.1f}".format(**each),
            ]
            for each in groups
        )
        yield _table("Runs that differ only by seed", ["Models", "Seeds", "mIoU, mean ± deviation"], rows)


def write_sheet(comparison: Comparison, out: Path) -> None:
    examples, colours = comparison.examples, palette(comparison.classes)
    size = sheet.tile_size([each.pixels.image for each in examples])
    columns: dict[str, list[Any]] = {}

    def add(caption: str, picture: Any, *lines: sheet.Line) -> None:
        columns.setdefault(caption, []).append(sheet.tile(picture, size, lines))

    for example in examples:
        image, label, _ = example.pixels
        add("Image", image, (example.name, None))
        if label is not None:
            add("Label", blend(image, label, colours))
        for number, (tally, mask) in enumerate(zip(comparison.tallies, example.masks, strict=True), 1):
            add(f"{number}: {tally.name[-28:]}", blend(image, mask, colours))
        shown = np.setdiff1d(example.masks if label is None else [label, *example.masks], IGNORE)
        legend = [(comparison.classes.names[each], tuple(colours[each].tolist())) for each in shown]
        dimmed = np.where(changed(example.masks)[..., None], 255, image // 3).astype(np.uint8)
        add("Changed, in white", dimmed, (f"{example.changed_share:.1%}", None))
        add("Classes", np.full_like(image, 64), *legend)
    sheet.save(columns, out)


def _table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    table = Table(title=Text(title))
    for index, name in enumerate(header):
        table.add_column(name, justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    return table

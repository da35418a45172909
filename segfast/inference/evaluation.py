"""`segfast.evaluate`: a model's scores on a labelled dataset."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from ..data.class_lists import read_classes
from ..data.config import DataConfig, Items
from ..data.layouts.splits import SPLITS
from ..data.request import Request
from ..data.survey import check_label_totals
from ..errors import SegfastError
from ..models.segmenter import Segmenter
from ..options import path
from .inputs import check_not_inputs, open_input
from .predictor import Predictor
from .scores import Scores, score

PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def evaluate(
    model: Segmenter | str | os.PathLike[str],
    data: Items | str | os.PathLike[str],
    *,
    split: Literal["train", "val", "test"] | None = None,
    classes: Sequence[str] | str | os.PathLike[str] | None = None,
    depth_unit: str | None = None,
    plot: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Scores:
    """`model` is left as it is, or names one. The keywords are the options of `segfast evaluate`."""
    config = DataConfig(val=data, classes=classes, depth_unit=depth_unit)  # type: ignore[arg-type]
    plots = [path(plot)] if plot else []
    if plots and plots[0].suffix.lower() not in PLOT_SUFFIXES:
        raise SegfastError(f"--plot must end in one of {', '.join(PLOT_SUFFIXES)}, not {plots[0].name!r}.")
    if split not in (None, *SPLITS) or not config.val:
        raise SegfastError(
            f"--split must be train, val or test, not {split!r}." if config.val else "The dataset is empty."
        )

    if isinstance(model, str | os.PathLike):
        predictor = Predictor.load(os.fspath(model), **options)
    else:
        predictor = Predictor(model, **options)
    request = Request(
        "val",
        labels=True,
        depth=predictor.model.config.takes_depth,
        classes=read_classes(config.classes) if config.classes else None,
        assumed_classes=predictor.classes,
        depth_unit=config.depth_unit,
    )
    dataset = open_input(config.val[0], request, split)
    check_not_inputs(plots, [dataset], "--plot")
    scores = score(predictor, predictor.prepared(dataset))
    check_label_totals(replace(dataset, classes=scores.classes), scores.counts.sum(1))
    if plots:
        from .confusion_plot import save_confusion_plot  # matplotlib is slow to import

        save_confusion_plot(scores, plots[0])
    return scores

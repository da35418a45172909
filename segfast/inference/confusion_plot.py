"""The confusion matrix as a picture."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from ..files import replacing
from .pictures import short_name
from .scores import Scores, percent

MAX_NUMBERED = 40  # classes; past it, cells are too small to hold a number
PLAIN_TEXT: Any = {
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "svg.fonttype": "none",
}


def save_confusion_plot(scores: Scores, path: Path) -> None:
    """In the format that the suffix names."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with rc_context(PLAIN_TEXT), replacing(path) as partial:
        _figure(scores).savefig(partial, format=path.suffix[1:].lower(), bbox_inches="tight")


def _figure(scores: Scores) -> Figure:
    count = len(scores.classes)
    counts = scores.counts[:count, :count]
    shares = 100 * np.ma.divide(counts, counts.sum(1, keepdims=True))  # masked for a class that is in no label
    side = 3 + count * (0.3 if count <= MAX_NUMBERED else 0.14)  # inches
    figure = Figure((side + 1, side))
    axes = figure.subplots()
    cells = axes.imshow(shares, cmap="Blues", vmin=0, vmax=100, interpolation="none")
    figure.colorbar(cells, label="% of the true class's pixels", shrink=0.7)
    names = [short_name(name) for name in scores.classes.names]
    axes.set_xticks(range(count), names, rotation=90, fontsize=8)
    axes.set_yticks(range(count), names, fontsize=8)
    title = f"{scores.title()}\n{scores.mean_label()}: {percent(scores.miou())}"
    axes.set(xlabel="Predicted", ylabel="Truth", title=title)
    for row, column in np.argwhere(shares.filled(0) > 0.5).tolist() if count <= MAX_NUMBERED else ():
        share = shares[row, column]
        axes.text(column, row, f"{share:.0f}", ha="center", va="center", size=7, c="white" if share > 50 else "black")
    return figure

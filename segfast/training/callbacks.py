"""What a Trainer gives back, and how to watch it along the way."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import SegfastError
from ..graphs import Tensors
from ..inference.scores import Scores
from ..models.segmenter import Segmenter
from .logs import Line

if TYPE_CHECKING:
    from .trainer import Trainer


@dataclass(frozen=True)
class Run:
    model: Segmenter  # as saved: on the CPU, in eval mode
    scores: Scores | None  # on `val`
    metrics: list[Line]  # the lines of metrics.jsonl
    folder: Path

    def __repr__(self) -> str:
        scored = f", {self.scores.miou():.1f} mIoU" if self.scores else ""
        return f"<Run in {self.folder}{scored}>"


class Callback:
    """Every process of a run calls these. `trainer.step` is the number of steps taken."""

    def on_start(self, trainer: "Trainer") -> None:
        """After any checkpoint has been restored."""

    def on_step(self, trainer: "Trainer", metrics: Tensors) -> None:
        """`metrics` are on the device, where reading one waits for the step, and the next step overwrites them."""

    def on_log(self, trainer: "Trainer", line: Line) -> None:
        """Before a line goes to metrics.jsonl and TensorBoard. Numbers that are added to it go there too."""

    def on_end(self, trainer: "Trainer", run: Run) -> None:
        """After the run has finished, and all its files are written."""


def checked(callbacks: Iterable[Callback] | Callback) -> list[Callback]:
    found = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
    for each in found:
        if not isinstance(each, Callback):
            raise SegfastError(f"Each callback must be an instance of a subclass of segfast.Callback, unlike {each!r}.")
    return found

"""How far and how fast a run goes: a bar on a terminal, and a line at each log elsewhere."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import torch
from rich import progress

from ..console import messages
from ..graphs import Tensors
from .callbacks import Callback

if TYPE_CHECKING:
    from .trainer import Trainer

TIMED_STEPS = 5, 25


class Progress:
    def __init__(self, description: str, done: int, steps: int) -> None:
        self._steps = steps
        self._bar = progress.Progress(
            "{task.description}",
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            "{task.fields[state]}",
            progress.TimeRemainingColumn(elapsed_when_finished=True),
            console=messages,
            disable=not messages.is_terminal,
        )
        self._task = self._bar.add_task(description, total=steps, completed=done, state="")
        self._lap_step, self._lap_start = done, time.perf_counter()

    def __enter__(self) -> "Progress":
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *error: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def advance(self) -> None:
        self._bar.advance(self._task)

    def lap(self, done: int, loss: float) -> float:
        """Show where the run stands, and return the mean seconds of the steps since the last lap."""
        now = time.perf_counter()
        seconds = (now - self._lap_start) / (done - self._lap_step)
        self._lap_step, self._lap_start = done, now
        state = f"loss {loss:.3f}  {1 / seconds:.2f} steps/s"
        self._bar.update(self._task, state=state)
        if self._bar.disable:
            messages.print(f"step {done}/{self._steps}  {state}  {_clock(seconds * (self._steps - done))} left")
        return seconds

    @contextmanager
    def hidden(self) -> Iterator[None]:
        """Make way for another bar."""
        self._bar.live.transient = True
        self.__exit__()
        try:
            yield
        finally:
            self._bar.live.transient = False
            self.__enter__()

    @contextmanager
    def off_the_clock(self) -> Iterator[None]:
        """For work that is not a step. The device must be idle when it begins."""
        start = time.perf_counter()
        yield
        self._lap_start += time.perf_counter() - start


class Forecast(Callback):
    """Says how long a run will take, once a few steps have been timed. The first ones compile and record."""

    def on_start(self, trainer: "Trainer") -> None:
        self.first, self.last = (trainer.step + step for step in TIMED_STEPS)

    def on_step(self, trainer: "Trainer", metrics: Tensors) -> None:
        if trainer.step in (self.first, self.last):
            metrics["loss"].item()  # waits for the device
        if trainer.step == self.first:
            self.start = time.perf_counter()
        elif trainer.step == self.last:
            a_step = (time.perf_counter() - self.start) / (self.last - self.first)
            minutes = a_step * (trainer.optimiser.steps - trainer.step) / 60
            span = f"{minutes / 60:.1f} hours" if minutes > 90 else f"{round(minutes)} minutes"
            messages.print(f"At this rate, training will take about {span if minutes > 1.5 else 'a minute'}.")


def peak_memory_gib(device: torch.device) -> float | None:
    if device.type == "cuda":  # reserved, since a graph's activations never count as allocated once it is recorded
        return torch.cuda.max_memory_reserved(device) / 2**30
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)


def _clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"

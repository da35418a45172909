"""The training loop."""

import os
import time
from collections.abc import Iterator

import cv2
import torch
from rich import progress
from torch.utils.data import DataLoader

from ..console import messages
from ..data.sampling import Batches
from ..methods.method import Tensors
from .run_folder import RunFolder
from .settings import Settings
from .stepper import Stepper


def train(stepper: Stepper, batches: Batches, folder: RunFolder, settings: Settings, first_step: int) -> None:
    steps = range(first_step, stepper.steps)
    with _progress_bar() as bar:
        task = bar.add_task(settings.recipe, total=stepper.steps, completed=first_step, loss="")
        logged_at, logged_step = time.perf_counter(), first_step
        for step, batch in zip(steps, _loaded(batches, steps, stepper.runtime.device, settings.workers), strict=True):
            metrics = stepper(step, batch)
            done = step + 1
            bar.advance(task)
            if done % settings.log_every == 0 or done == stepper.steps:
                stepper.check_finite(done)  # waits for the device, so the clock is read after it
                now = time.perf_counter()
                line = {name: value.item() for name, value in metrics.items()}
                seconds = (now - logged_at) / (done - logged_step)
                folder.log({"step": done, **line, "step_seconds": seconds})
                logged_at, logged_step = now, done
                bar.update(task, loss=f"loss {line['loss']:.3f}")
                if not messages.is_terminal:
                    left = _clock(seconds * (stepper.steps - done))
                    messages.print(
                        f"step {done}/{stepper.steps}  loss {line['loss']:.3f}  {1 / seconds:.2f} steps/s  {left} left"
                    )
            if done % settings.save_every == 0 or done == stepper.steps:
                stepper.check_finite(done)
                folder.save(stepper, done)


def _loaded(batches: Batches, steps: range, device: torch.device, workers: int | None) -> Iterator[Tensors]:
    on_gpu = device.type == "cuda"
    if workers is None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        workers = min(8, cores - 1) if on_gpu else 0
    return iter(
        DataLoader(batches, None, sampler=steps, num_workers=workers, pin_memory=on_gpu, worker_init_fn=_one_thread)
    )


def _one_thread(worker: int) -> None:
    cv2.setNumThreads(0)


class _SpeedColumn(progress.ProgressColumn):
    def render(self, task: progress.Task) -> str:
        speed = task.finished_speed or task.speed
        return f"{speed:.2f} steps/s" if speed else ""


def _progress_bar() -> progress.Progress:
    return progress.Progress(
        "{task.description}",
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        "{task.fields[loss]}",
        _SpeedColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=messages,
        disable=not messages.is_terminal,
    )


def _clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"

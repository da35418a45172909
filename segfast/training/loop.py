"""The training loop."""

from contextlib import closing
from dataclasses import dataclass

from ..console import messages
from ..data.sampling import Batches
from ..errors import SegfastError, if_out_of_memory
from ..inference.scores import Scores, percent
from ..methods.method import Tensors
from . import figures
from .checkpoints import Saver
from .feeding import default_workers, feed
from .journal import Journal, Line
from .progress import Progress, peak_memory_gib
from .ranks import Ranks
from .recipes import Plan
from .stepper import Stepper
from .stopping import StopRequests, stop_requests
from .validation import as_metrics, validate


@dataclass
class Loop:
    plan: Plan
    stepper: Stepper
    ranks: Ranks
    journal: Journal | None  # only the first rank has these two
    saver: Saver | None
    last_scores: Scores | None = None

    def train(self, first_step: int) -> None:
        settings, stepper, ranks, device = self.plan.settings, self.stepper, self.ranks, self.stepper.runtime.device
        assert settings.batch_size is not None
        draws, steps = stepper.method.draws_per_item(), range(first_step, stepper.steps)
        batches = Batches(self.plan.crops, draws, settings.batch_size, settings.seed, ranks.rank, ranks.count)
        workers = default_workers(device, ranks.on_this_machine) if settings.workers is None else settings.workers
        with (
            stop_requests() as stop,
            closing(feed(batches, steps, workers, pinned=device.type == "cuda")) as fed,
            Progress(settings.recipe, first_step, stepper.steps) as progress,
        ):
            try:
                for step, batch in zip(steps, fed, strict=False):
                    self._stop_if_asked(step, stop.pending or (batch if isinstance(batch, SegfastError) else None))
                    assert not isinstance(batch, SegfastError)
                    metrics = stepper(step, batch)
                    progress.advance()
                    self._after(step + 1, batch, metrics, progress, stop)
            finally:
                if self.saver:
                    self.saver.finish()
            self._stop_if_asked(stepper.steps, stop.pending)

    def _stop_if_asked(self, done: int, own_reason: BaseException | None) -> None:
        if self.saver:
            self.saver.raise_if_failed()
        if reason := self.ranks.any_error(own_reason):
            self.stepper.check_finite(done)
            # All wait for the file, since a launcher kills the rest soon after one has left.
            self.ranks.from_first(lambda: self._save_and_wait(done))
            raise reason

    def _save_and_wait(self, done: int) -> None:
        assert self.saver is not None
        self.saver.save(done)
        self.saver.wait()

    def _after(self, done: int, batch: Tensors, metrics: Tensors, progress: Progress, stop: StopRequests) -> None:
        """Whatever is due. A step's line is written before its checkpoint, so resuming never leaves a gap."""
        settings, stepper = self.plan.settings, self.stepper
        logs, saves, validates, shows = (
            done == stepper.steps or (every > 0 and done % every == 0)
            for every in (settings.log_every, settings.save_every, settings.val_every, settings.picture_every)
        )
        validates = validates and self.plan.val is not None
        if not (logs or saves or validates or shows):
            return
        stepper.check_finite(done)  # waits for the device, so the clock is read after it
        line = self._line(done, metrics, progress) if logs or validates else {}
        with progress.off_the_clock():
            try:
                if done == stepper.steps:
                    stepper.release()  # its memory is better spent on whole images
                if validates or shows:
                    with progress.hidden(), stop.honoured_at_once():
                        self._look(done, batch, line, validates, shows)
            except BaseException:
                saves = True
                raise
            finally:
                if self.journal and line:
                    self.journal.log(done, line)
                if self.saver and saves:
                    self.saver.save(done)

    def _line(self, done: int, metrics: Tensors, progress: Progress) -> Line:
        line = {name: value.item() for name, value in metrics.items()}
        line["step_seconds"] = progress.lap(done, line["loss"])
        memory = peak_memory_gib(self.stepper.runtime.device)
        return line if memory is None else line | {"peak_memory_gib": memory}

    def _look(self, done: int, batch: Tensors, line: Line, validates: bool, shows: bool) -> None:
        student = self.stepper.method.student
        if self.journal and shows:
            with if_out_of_memory(f"Out of memory while drawing step {done}. Resume with --picture-every 0."):
                self.journal.show(done, figures.panel(self.stepper.pictures(batch), student.config.classes))
        if self.plan.val and validates:
            with if_out_of_memory(f"Out of memory while scoring step {done}. Resume with --val-every 0."):
                self.last_scores = validate(student, self.plan.val, str(self.stepper.runtime.device), self.ranks)
            line |= as_metrics(self.last_scores)
            if done < self.stepper.steps:
                messages.print(f"step {done}: {percent(self.last_scores.miou())} mIoU on --val")

"""The Trainer: a method, its data, and the loop that takes it from its first step or its checkpoint to a model."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace

from .. import runtime
from ..classes import IGNORE
from ..console import messages
from ..data.config import SamplingConfig
from ..data.sampling import Batches
from ..errors import SegfastError, if_out_of_memory
from ..graphs import Tensors
from ..inference.predictor import Predictor
from ..inference.scores import Scores, percent
from ..methods.method import Method
from ..models.config import encoder_name
from ..models.weights.loading import load
from . import checkpoints, execution, figures
from .callbacks import Callback, Run, checked
from .collapse import CollapseWatch
from .config import OptimiserConfig, RunConfig
from .data import TrainingData, trained_into
from .distributed import Ranks, joined
from .loader import default_workers, load_batches
from .logs import JPEG_QUALITY, Line, RunLog, read_lines
from .options import Options
from .progress import Progress, peak_memory_gib
from .record import other_run
from .run_folder import RunFolder, new_folder
from .stepper import Stepper
from .stopping import StopRequests, stop_requests
from .validation import as_metrics, validate

OUT_OF_MEMORY = "Out of memory. Lower --batch-size or --crop, or choose a smaller --encoder."
OUT_OF_MEMORY_AT_THE_END = "Out of memory on whole images. The model is saved; see `segfast evaluate --help`."
LEAN_HINT = " --fused --order lean needs the least."


class Trainer:
    """Making one settles and checks every option, and writes nothing. `fit` then trains the method's student."""

    step: int  # how many have been taken. This and the next three are there once `fit` has begun
    ranks: Ranks
    folder: RunFolder
    stepper: Stepper

    def __init__(
        self, method: Method, data: TrainingData, options: Options, callbacks: Sequence[Callback] = ()
    ) -> None:
        self.method, self.data, self.options = method, data, options
        watch = [CollapseWatch()] if method.teacher and data.targets else []
        self.callbacks = [*watch, *checked(callbacks), *options.callbacks]
        self.name = options["recipe"] if options.has_recipe else type(method).__name__
        options.default(fused=method.student.fused, warm_up=min(OptimiserConfig.warm_up, options["steps"] // 10))
        self.config = options.config(RunConfig, unused=["order"] * (not method.student.fused))
        self.optimiser = options.config(OptimiserConfig)
        unused = ["rare_class_share"] * (not data.sources)
        if unused or not options.peek("rare_class_share"):
            unused += ["rare_class_temperature", "rare_class_pixels"]
        self.sampling = options.config(SamplingConfig, unused)
        options.check_all_read()

        self._check_parts_fit()
        method.student.config = replace(method.student.config, reading=data.reading)
        if self.optimiser.class_weights:
            method.weigh_classes(self.optimiser.class_weights)
        self._record = options.record("" if options.has_recipe else f"{self.name} of {method.branches}")
        self._log: RunLog | None = None  # only the first rank has these two
        self._saver: checkpoints.Saver | None = None
        self._scores: Scores | None = None

    def fit(self) -> Run:
        """Train, or resume. Then save the model, and score it if there is a `val`."""
        may_be_leaner = len(self.method.branches) > 1 and self.config.order != "lean"
        with (
            joined(self.config.device) as self.ranks,
            if_out_of_memory(OUT_OF_MEMORY + LEAN_HINT * may_be_leaner),
            ExitStack() as held,
        ):
            self.options.check_same_on(self.ranks)
            self._start(held)
            for callback in self.callbacks:
                callback.on_start(self)
            self._train()
            messages.print(f"Saved {self.folder.model}")
            with if_out_of_memory(OUT_OF_MEMORY_AT_THE_END, overrides=True):
                run = self._finish()
            for callback in self.callbacks:
                callback.on_end(self, run)
        return run

    def _start(self, held: ExitStack) -> None:
        """Take the folder, decide how to execute, restore any checkpoint, and only then write."""
        method, ranks, earlier = self.method, self.ranks, self.options.earlier
        kept = earlier.choices if earlier else {}
        where = execution.choose_runtime(self.config, ranks, kept)
        self.folder = folder = RunFolder(self.config.out or ranks.from_first(lambda: new_folder(self.name)))
        if (count := kept.get("ranks", ranks.count)) != ranks.count:
            raise other_run(folder.root, f"{count} process{'es' * (count > 1)}, not {ranks.count}")
        ranks.from_first(lambda: held.enter_context(folder.locked()))
        if error := ranks.any_error(self._changed_meanwhile()):
            raise error
        held.enter_context(execution.torch_settings(where, self.config.deterministic))

        self._announce(where)
        order = execution.choose_order(method, self.config, self.sampling, where, ranks, kept)
        method.train().lean = order == "lean"
        if not earlier:  # one seed gives other weights on another kind of processor
            ranks.copy_from_first(method.cpu().state_dict().values())
        self.stepper = Stepper(method, where, self.optimiser, ranks.count)
        held.callback(self.stepper.release)
        self.step = checkpoints.restore(self.stepper, folder) if earlier else 0
        if self.step:
            messages.print(f"Resuming at step {self.step} of {self.optimiser.steps}.")
        choices = {"ranks": ranks.count, "precision": where.precision, "order": order, "paths": {}}
        if self.config.fused:
            choices |= execution.choose_kernels(self.stepper, self.sampling, ranks, kept)

        if len(set(ranks.gathered(self.step))) > 1:  # also, all have now read the files that the first will change
            raise SegfastError(f"The processes see different copies of {folder.root}. All machines must share it.")
        if ranks.is_first:
            record = replace(self._record, options=self._record.options | {"out": folder.root}, choices=choices)
            folder.begin(record, self.data.frames, will_train=self.step < self.optimiser.steps)
            if earlier:
                checkpoints.mend(folder, method.student)
            self._log, self._saver = RunLog(folder, self.step), checkpoints.Saver(self.stepper, folder, self.step)

    def _train(self) -> None:
        sampling, ranks, device = self.sampling, self.ranks, self.stepper.runtime.device
        crops, draws = self.data.crops(sampling), self.method.all_draws(sampling.crop)
        batches = Batches(crops, draws, sampling.batch_size, sampling.seed, ranks.rank, ranks.count)
        workers = default_workers(device, ranks.on_this_machine) if self.config.workers is None else self.config.workers
        steps = range(self.step, self.optimiser.steps)
        with (
            stop_requests() as stop,
            closing(load_batches(batches, steps, workers, pinned=device.type == "cuda")) as loaded,
            Progress(self.name, self.step, steps.stop) as progress,
        ):
            try:
                for batch in loaded:
                    self._stop_if_asked(stop.pending or (batch if isinstance(batch, SegfastError) else None))
                    assert not isinstance(batch, SegfastError)
                    metrics = self.stepper(self.step, batch)
                    self.step += 1
                    progress.advance()
                    for callback in self.callbacks:
                        callback.on_step(self, metrics)
                    self._do_what_is_due(batch, metrics, progress, stop)
            finally:
                if self._saver:
                    self._saver.finish()
            self._stop_if_asked(stop.pending)

    def _stop_if_asked(self, own_reason: BaseException | None) -> None:
        if self._saver:
            self._saver.raise_if_failed()
        if reason := self.ranks.any_error(own_reason):
            self.stepper.check_finite(self.step)
            # All wait for the file, since a launcher kills the rest soon after one has left.
            self.ranks.from_first(self._save_and_wait)
            raise reason

    def _save_and_wait(self) -> None:
        assert self._saver is not None
        self._saver.save(self.step)
        self._saver.wait()

    def _do_what_is_due(self, batch: Tensors, metrics: Tensors, progress: Progress, stop: StopRequests) -> None:
        """Logging, pictures, scoring and saving. A step's line comes before its checkpoint, so none is ever missing."""
        config, step, is_last = self.config, self.step, self.step == self.optimiser.steps
        logs, saves, scores, draws = (
            is_last or (every > 0 and step % every == 0)
            for every in (config.log_every, config.save_every, config.val_every, config.picture_every)
        )
        scores = scores and self.data.val is not None
        if not (logs or saves or scores or draws):
            return
        self.stepper.check_finite(step)  # waits for the device, so the clock is read after it
        line = self._line(metrics, progress) if logs or scores else {}
        with progress.off_the_clock():
            try:
                if is_last:
                    self.stepper.release()  # its memory is better spent on whole images
                if draws or scores:
                    with progress.hidden(), stop.honoured_at_once():
                        if draws:
                            self._draw(batch)
                        line |= self._score() if scores else {}
                for callback in self.callbacks if line else ():
                    callback.on_log(self, line)
            except BaseException:
                saves = True
                raise
            finally:
                if self._log and line:
                    self._log.log(step, line)
                if self._saver and saves:
                    self._saver.save(step)

    def _line(self, metrics: Tensors, progress: Progress) -> Line:
        line = {name: value.item() for name, value in metrics.items()}
        line["step_seconds"] = progress.lap(self.step, line["loss"])
        memory = peak_memory_gib(self.stepper.runtime.device)
        return line if memory is None else line | {"peak_memory_gib": memory}

    def _draw(self, batch: Tensors) -> None:
        if self._log:
            with if_out_of_memory(f"Out of memory while drawing step {self.step}. Resume with --picture-every 0."):
                pictures = self.stepper.pictures(self.step - 1, batch)
                self._log.show(self.step, figures.panel(pictures, self.data.classes))

    def _score(self) -> Line:
        assert self.data.val is not None
        advice = f"Out of memory while scoring step {self.step}. Resume with --val-every 0."
        with if_out_of_memory(advice, overrides=True):
            self._scores = validate(self.method.student, self.data.val.dataset, self._device, self.ranks)
        if self.step < self.optimiser.steps:
            messages.print(f"step {self.step}: {percent(self._scores.miou())} mIoU on --val")
        return as_metrics(self._scores)

    def _finish(self) -> Run:
        folder, val = self.folder, self.data.val  # the ranks have met since the first one's last write
        model = load(folder.model, self.config.fused)
        trained_into[model] = self.data.frames["trained"]
        if val and not self._scores:
            self._scores = validate(model, val.dataset, self._device, self.ranks)
        run = Run(model, self._scores, read_lines(folder.metrics), folder.root)
        self.ranks.from_first(lambda: self._write_results(run))
        return run

    def _write_results(self, run: Run) -> None:
        folder, data = self.folder, self.data
        folder.previous_checkpoint.unlink(missing_ok=True)
        if run.scores:
            folder.write_json(folder.scores, run.scores.as_json())
        predictor = Predictor(load(folder.model), runtime.for_inference(self._device))
        shown = data.val or (data.targets or data.sources)[0]
        for path, picture in (
            (folder.curves, figures.curves(run.metrics)),
            (folder.overlays, figures.overlays(predictor, shown.dataset)),
        ):
            with folder.writing(path) as partial:
                picture.save(partial, quality=JPEG_QUALITY)

    @property
    def _device(self) -> str:
        return str(self.stepper.runtime.device)

    def _announce(self, where: runtime.Runtime) -> None:
        model, processes = self.method.student.config, f", in {self.ranks.count} processes" * (self.ranks.count > 1)
        messages.print(
            f"{self.name}: {encoder_name(model.encoder)} with the {model.head} head, {self.data}, "
            f"on {where}{processes}, into {self.folder.root}"
        )
        if "target" in self.options.given and "target" not in self.options.resolved:
            messages.print("--target is unused: this run trains on the source alone.")

    def _changed_meanwhile(self) -> SegfastError | None:
        if self.folder.resumable() == self.options.earlier:
            return None
        return SegfastError(f"{self.folder.root} has changed since the options were read. Start again to resume it.")

    def _check_parts_fit(self) -> None:
        student = self.method.student
        if self.config.fused != student.fused:
            raise SegfastError(f"The model was made with fused={student.fused}, and the options must agree with it.")
        for survey in filter(None, (*self.data.sources, self.data.val)):
            if survey.dataset.classes and (reason := student.config.classes.disagreement(survey.dataset.classes)):
                raise SegfastError(f"The model and {survey.dataset.root} have different classes: {reason}.")
            if survey.label_counts[:, len(student.config.classes) : IGNORE].any():
                raise SegfastError(
                    f"{survey.dataset.root} has more classes than the model. Make a model with them all."
                )
        learning = [name for name, parameter in self.method.named_parameters() if parameter.requires_grad]
        if strays := [name for name in learning if not name.startswith("student.")]:
            raise SegfastError(f"Only the student is trained, so {strays[0]} must not require a gradient.")
        if not learning:
            raise SegfastError("Every parameter of the model is frozen, so there is nothing to train.")

"""Saving a run and restoring it. Training waits only for a copy to the host; a thread writes that."""

from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import torch

from ..console import messages
from ..errors import SegfastError
from ..files import sync
from ..graphs import Tensors
from ..models.config import ModelConfig
from ..models.segmenter import Segmenter
from ..models.weights import storage
from ..models.weights.pretrained import Pretrained
from ..tensor_files import CHECKSUM, DamagedFileError
from .earlier_runs import looks_zeroed
from .record import other_run
from .run_folder import RunFolder
from .stepper import Stepper


def on_host(tensors: Tensors) -> Tensors:
    """Copies that training cannot change. From a GPU they go to pinned memory, with one wait for all."""
    copies = {name: tensor.detach().to("cpu", non_blocking=True, copy=True) for name, tensor in tensors.items()}
    for device in {tensor.device for tensor in tensors.values() if tensor.is_cuda}:
        torch.cuda.synchronize(device)
    return copies


def model_around(config: ModelConfig, weights: Tensors) -> Segmenter:
    return Pretrained.whole("The student", config, weights).segmenter(fused=True)


def last_checkpoint(folder: RunFolder) -> Path:
    """A checkpoint that is missing or damaged gives way to the one before it."""
    for path in (folder.checkpoint, folder.previous_checkpoint):
        if path.is_file() and _is_sound(path, path.stat().st_ctime_ns):
            return path
    raise SegfastError(
        f"{folder.checkpoint} is cut short or damaged. Put back a copy of it, "
        f"or start from the run's model with --init {folder.root} and another --out."
    )


@lru_cache(maxsize=4)
def _is_sound(path: Path, changed_at: int) -> bool:
    if not storage.MODEL_FORMAT.holds(path):
        return False
    try:
        _, metadata = storage.MODEL_FORMAT.read(path, keep=lambda name: False)
    except DamagedFileError:
        return False
    return CHECKSUM in metadata or not looks_zeroed(storage.MODEL_FORMAT.read(path)[0])


def restore(stepper: Stepper, folder: RunFolder) -> int:
    """Returns the steps that were taken."""
    path = last_checkpoint(folder)
    (config, student), state = storage.read(path), storage.read_training_state(path)
    if "step" not in state:
        raise SegfastError(f"{path} holds a model, and no run to resume. Choose another --out.")
    wanted = {name: live.shape for name, live in stepper.state().items()}
    config = replace(config, reading=stepper.method.student.config.reading)  # which the run's record settles
    if config != stepper.method.student.config or wanted != {
        name: state[name].shape for name in state.keys() - {"step"}
    }:
        raise SegfastError(f"{folder.root} holds a run with another model or method. Choose another --out.")
    if (done := int(state["step"])) > stepper.config.steps:
        raise other_run(folder.root, f"{done} steps taken, not --steps {stepper.config.steps}")
    stepper.restore(student, state)
    return done


def mend(folder: RunFolder, student: Segmenter) -> None:
    """Bring the files in line with the checkpoint that was restored. A finished run's sound model is left alone."""
    if last_checkpoint(folder) != folder.checkpoint:
        messages.print(f"{folder.checkpoint} is cut short, damaged or missing, so the one before it takes its place.")
        folder.previous_checkpoint.replace(folder.checkpoint)
    is_finished = folder.overlays.exists()  # the last file of all
    if not (is_finished and folder.model.is_file() and _is_sound(folder.model, folder.model.stat().st_ctime_ns)):
        with folder.if_writing_fails():
            storage.save(student, folder.model)


class Saver:
    """One save at a time. A failure comes up at the next call."""

    def __init__(self, stepper: Stepper, folder: RunFolder, saved: int) -> None:
        self.stepper, self.folder, self.saved = stepper, folder, saved
        self._thread = ThreadPoolExecutor(1, "saver")
        self._writing: Future[None] | None = None

    def save(self, done: int) -> None:
        if done != self.saved:
            self.wait()
            student, state = on_host(self.stepper.method.student.state_dict()), on_host(self.stepper.state())
            self._writing, self.saved = self._thread.submit(self._write, student, state, done), done

    def wait(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def finish(self) -> None:
        self._thread.shutdown()
        self.wait()

    def raise_if_failed(self) -> None:
        if self._writing and self._writing.done():
            self.wait()

    def _write(self, student: Tensors, state: Tensors, done: int) -> None:
        # An update can overflow though its loss and gradients did not.
        for name, tensor in (student | state).items():
            if tensor.is_floating_point() and not tensor.isfinite().all():
                raise SegfastError(f"Stopped by step {done}: {name} became NaN or infinite. Try a lower --lr.")
        folder, model = self.folder, model_around(self.stepper.method.student.config, student)
        with folder.if_writing_fails():
            sync(folder.metrics)  # a checkpoint never outlives the lines of its steps
            folder.previous_checkpoint.unlink(missing_ok=True)
            with suppress(OSError):  # there is no checkpoint yet, or the file system has no links
                folder.previous_checkpoint.hardlink_to(folder.checkpoint)
            storage.save(model, folder.checkpoint, state | {"step": torch.tensor(done)})
            storage.save(model, folder.model)

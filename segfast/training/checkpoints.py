"""Saving a run and restoring it. Training waits only for a copy to the host; a thread writes that."""

from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import torch

from ..console import messages
from ..errors import SegfastError
from ..files import sync
from ..methods.method import Tensors
from ..models.config import ModelConfig
from ..models.segmenter import Segmenter
from ..models.weights import storage
from .run_folder import RunFolder
from .stepper import Stepper


def on_host(tensors: Tensors) -> Tensors:
    """Copies that training cannot change. From a GPU they go to pinned memory, with one wait for all."""
    copies = {name: tensor.detach().to("cpu", non_blocking=True, copy=True) for name, tensor in tensors.items()}
    for device in {tensor.device for tensor in tensors.values() if tensor.is_cuda}:
        torch.cuda.synchronize(device)
    return copies


def model_around(config: ModelConfig, weights: Tensors) -> Segmenter:
    with torch.device("meta"):
        model = Segmenter(config)
    model.load_state_dict(weights, assign=True)
    return model.eval()


def steps_saved(folder: RunFolder) -> int:
    """A checkpoint that is missing or cut short gives way to the one before it."""
    if not folder.can_resume():
        return 0
    if not _is_whole(folder.checkpoint):
        if not _is_whole(folder.previous_checkpoint):
            raise SegfastError(
                f"{folder.checkpoint} is cut short or damaged. Put back a copy of it, "
                f"or start from the run's model with --init {folder.root} and another --out."
            )
        messages.print(f"{folder.checkpoint} is cut short or missing, so the checkpoint before it takes its place.")
        folder.previous_checkpoint.replace(folder.checkpoint)
    step_name = f"{storage.TRAINING_PREFIX}step"
    found, _ = storage.MODEL_FORMAT.read(folder.checkpoint, keep=step_name.__eq__)
    if not found:
        raise SegfastError(f"{folder.checkpoint} holds a model, and no run to resume. Choose another --out.")
    return int(found[step_name])


def restore(stepper: Stepper, folder: RunFolder, done: int) -> None:
    state = storage.read_training_state(folder.checkpoint) if folder.checkpoint.exists() else {}
    if int(state.get("step", 0)) != done:
        raise SegfastError(f"This process sees another {folder.root} than the first. All machines must share it.")
    config, student = storage.read(folder.checkpoint)
    if config != stepper.method.student.config:
        raise SegfastError(f"{folder.root} holds a run with other classes or another model. Choose another --out.")
    stepper.restore(student, state)


def _is_whole(path: Path) -> bool:
    return path.is_file() and storage.MODEL_FORMAT.holds(path)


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

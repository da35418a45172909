"""Things that befall a training process. Each is set up inside a child, before its command starts."""

import ctypes
import multiprocessing
import os
import resource
import signal
import sys
import time
from pathlib import Path

import torch
from safetensors.torch import save_file

from segfast import self_check, tensor_files
from segfast.data import scenes
from segfast.methods.method import Method
from segfast.training import memory, trainer, watchdog
from segfast.training.stepper import Stepper

FILE_EVENTS = ("open", "os.rename", "os.remove", "os.link", "os.mkdir", "os.chmod")


def at_step(step, mishap, recipe=None):
    """Once, in the middle of the first step from `step` on: the gradients are there, the update is not."""
    train, waiting = trainer.Trainer._train, [mishap]

    def watched(self):
        method_step, steps = self.stepper.method.step, iter(range(self.step, sys.maxsize))

        def then_mishap(*arguments):
            results = method_step(*arguments)
            if next(steps) >= step and recipe in (None, self.name) and waiting:
                waiting.pop()()
            return results

        self.stepper.method.step = then_mishap
        train(self)

    trainer.Trainer._train = watched


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def run_out_of_memory():
    raise torch.OutOfMemoryError("CUDA out of memory.")


def die_among_files(folder, operations):
    """Just before the run's `operations`-th next operation on a file in `folder`."""
    left = [operations]

    def count(event, arguments):
        if event in FILE_EVENTS and str(arguments[0]).startswith(str(folder)):
            left[0] -= 1
            if left[0] <= 0:
                die()

    sys.addaudithook(count)


def die_mid_save(name):
    def half_written(tensors, path, metadata):
        save_file(tensors, path, metadata)
        if path.name == name:
            os.truncate(path, path.stat().st_size // 2)
            die()

    tensor_files.save_file = half_written


def signal_the_job(number):
    """As terminals and schedulers do, the loader's workers included."""
    os.killpg(0, number)


def signal_while_scoring(number):
    def endless(*arguments):
        signal_the_job(number)
        time.sleep(600)

    trainer.validate = endless


def press_ctrl_c_twice():
    signal_the_job(signal.SIGINT)
    time.sleep(1.1)
    signal_the_job(signal.SIGINT)
    time.sleep(600)


def kill_a_worker():
    worker = multiprocessing.active_children()[0]
    worker.kill()
    worker.join()


def limit_files_to(size):
    """Writes past it fail in the kernel, as on a full disk."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def wait_for_ever(flag):
    flag.touch()
    time.sleep(600)


def few_scenes():
    scenes.SPLITS = {"source": (6, False), "target": (6, True), "val": (5, True)}


def note_memory(path):
    """The resident pages, at every line of the metrics. Free ones go back first: how many malloc keeps is chance."""
    log = trainer.RunLog.log

    def noted(*arguments):
        ctypes.CDLL(None).malloc_trim(0)
        with path.open("a") as file:
            print(Path("/proc/self/statm").read_text().split()[1], file=file)
        log(*arguments)

    trainer.RunLog.log = noted


def keep_own_state(folder):
    """What this rank holds at the end of each stage, and the first batch that it saw."""
    train = trainer.Trainer._train

    def kept(self):
        method, seen = self.stepper.method, {}
        method_step = method.step

        def noting(batch, *arguments):
            seen.setdefault("images", batch.get("source_image", batch.get("target_image")).clone())
            return method_step(batch, *arguments)

        method.step = noting
        train(self)
        tensors = dict(method.named_parameters()) | seen
        save_file(
            {name: value.detach().contiguous().clone() for name, value in tensors.items()},
            folder / f"{self.name}-{self.ranks.rank}.safetensors",
        )

    trainer.Trainer._train = kept


def fill_batches(name, value):
    get = trainer.Batches.__getitem__

    def filled(self, step):
        batch = get(self, step)
        return {key: torch.full_like(each, value) if key == name else each for key, each in batch.items()}

    trainer.Batches.__getitem__ = filled


def work_in(folder):
    """Programs started from there still find this checkout."""
    os.environ["PYTHONPATH"] = os.pathsep.join(os.path.abspath(path) for path in sys.path)  # noqa: PTH100
    os.chdir(folder)


def spoil_the_next_input():
    Method.pixels = lambda self, images: images * torch.nan


def self_check_finds(failures):
    """As on a card of this rank's own."""
    os.environ.pop("SEGFAST_STRICT", None)
    self_check.is_needed = lambda device: True
    self_check.Verdict.try_kernels = lambda verdict, *_, **__: verdict.fail(failures)


def wait_as_a_gpu_would():
    """For a collective in a replayed graph, which nothing times out and no error ends."""
    watchdog.GRACE_SECONDS = 0.5
    Stepper.release = lambda self: time.sleep(600)


def little_memory():
    memory.room = lambda *_: 0

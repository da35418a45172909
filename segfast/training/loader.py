"""Batches in the order of their steps, read ahead by worker processes."""

import os
import signal
import sys
import threading
from collections.abc import Generator
from dataclasses import dataclass

import cv2
import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info

from ..data.sampling import Batches
from ..errors import SegfastError
from ..graphs import Tensors
from .stopping import SIGNALS

MAX_WORKERS = 8
# Python's own default would run the user's script again in each worker, and could not take a dataset from a notebook.
START_METHOD = "fork" if sys.platform == "linux" else "spawn"


def default_workers(device: torch.device, processes_here: int) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(0, min(MAX_WORKERS, cores // processes_here - 1)) if device.type == "cuda" else 0


def load_batches(
    batches: Batches, steps: range, workers: int, pinned: bool
) -> Generator[Tensors | SegfastError, None, None]:
    """Each step's batch, or why there is none. Trouble thus reaches the loop between steps, where it can save."""
    loader = DataLoader(
        _Guarded(batches),
        None,
        sampler=steps,
        num_workers=workers,
        pin_memory=pinned,
        worker_init_fn=_set_up_worker,
        multiprocessing_context=START_METHOD if workers else None,
        generator=torch.Generator(),  # or starting it would take a number from the caller's
    )
    # PyTorch's SIGCHLD handler would raise in the middle of a step. The iterator notices a dead worker without it.
    handles_children = hasattr(signal, "SIGCHLD") and threading.current_thread() is threading.main_thread()
    earlier = signal.getsignal(signal.SIGCHLD) if handles_children else None
    loaded = iter(loader)
    if earlier is not None:
        signal.signal(signal.SIGCHLD, earlier)
    try:
        yield from loaded
    except (RuntimeError, OSError, EOFError) as error:
        if not workers or (isinstance(error, RuntimeError) and "exited unexpectedly" not in str(error)):
            raise
        yield SegfastError(
            "A process that reads the data died, most often for want of memory. "
            f"Repeat the command to resume, with --workers below {workers} if it happens again."
        )
    finally:
        if workers:  # now: they ignore the SIGTERM with which Python would end them at exit
            loaded._shutdown_workers()  # type: ignore[attr-defined]


@dataclass(frozen=True)
class _Guarded(Dataset[Tensors | SegfastError]):
    """An error raised in a worker comes back with a traceback for its message. One returned comes back as it is."""

    batches: Batches

    def __getitem__(self, step: int) -> Tensors | SegfastError:
        try:
            batch = self.batches[step]
        except (SegfastError, OSError) as error:
            return SegfastError(str(error))
        if get_worker_info() is None:
            return batch
        try:  # left to the queue's thread, a failure would lose the batch, and the run would wait for ever
            return {name: tensor.share_memory_() for name, tensor in batch.items()}
        except RuntimeError:
            return SegfastError("Out of shared memory. Lower --workers, or enlarge /dev/shm (Docker: --shm-size).")


def _set_up_worker(worker: int) -> None:
    cv2.setNumThreads(0)
    for number in SIGNALS:  # terminals and schedulers signal every process of a job, but the loop says when to stop
        signal.signal(number, signal.SIG_IGN)

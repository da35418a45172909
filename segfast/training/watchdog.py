"""Ends a process that is left waiting for one that is gone.

NCCL watches the calls that Python makes, but not those that a CUDA graph replays. If a rank dies, the others' GPUs
wait for it for ever, and so does whatever then waits for a GPU: a read, a copy, a launch, or freeing the graph. No
such wait can be interrupted, so a thread keeps in touch with the other ranks from host to host.
"""

import os
import sys
import threading
from contextlib import suppress
from datetime import timedelta

import torch
from torch import distributed

BEAT_SECONDS = 0.5
SILENCE = timedelta(minutes=10)  # a machine that loses power closes no connection
GRACE_SECONDS = 60.0  # for the main thread to notice by itself, and to finish a save
LOST = (
    "Lost touch with another process of this run ({cause}). Its own output may say why. "
    "Repeat the command to resume from the last checkpoint."
)


class Watchdog:
    """Once any rank has left this context or died, every other must leave it within `GRACE_SECONDS`."""

    def __init__(self, group: distributed.ProcessGroup) -> None:
        self._group, self._leaving = group, threading.Event()
        self._thread = threading.Thread(target=self._watch, name="watchdog", daemon=True)

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, *error: object) -> None:
        self._leaving.set()
        self._thread.join(GRACE_SECONDS)

    def _watch(self) -> None:
        have_left = torch.tensor(0)
        with suppress(RuntimeError):  # Gloo's, when a connection is closed or silent
            while not have_left:
                have_left = torch.tensor(int(self._leaving.wait(BEAT_SECONDS)))
                self._group.allreduce([have_left]).wait(SILENCE)
        if not self._leaving.wait(GRACE_SECONDS):
            print("error:", LOST.format(cause="this one was left waiting for it"), file=sys.stderr, flush=True)
            os._exit(1)

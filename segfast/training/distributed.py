"""The processes that `torchrun` starts for one run. The first of them speaks and writes for all."""

import atexit
import functools
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, distributed

from .. import runtime
from ..console import messages, results
from ..errors import SegfastError
from .watchdog import LOST, Watchdog


@dataclass(frozen=True)
class Ranks:
    """What they tell each other here goes from host to host, so it never waits for a GPU."""

    rank: int = 0
    count: int = 1
    on_this_machine: int = 1
    gpu: int | None = None
    hosts: Any = None  # a Gloo process group
    watchers: Any = None  # and another, for the watchdogs' threads

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def device(self, given: str) -> str:
        return given if self.gpu is None else f"cuda:{self.gpu}"

    def from_first[T](self, work: Callable[[], T]) -> T:
        """Only the first does the work. All wait for it, and get its result or its refusal."""
        if self.count == 1:
            return work()
        try:
            outcome: list[Any] = [work() if self.is_first else None]
        except (SegfastError, OSError) as error:
            outcome = [error]
        distributed.broadcast_object_list(outcome, 0, self.hosts)
        if isinstance(outcome[0], Exception):
            raise outcome[0]
        return outcome[0]

    def any_error(self, own: BaseException | None) -> BaseException | None:
        """The same for all, so that they stop at the same step. While there is none, one number travels."""
        if self.count == 1:
            return own
        failures = torch.tensor(int(own is not None))
        distributed.all_reduce(failures, group=self.hosts)
        return next(filter(None, self.gathered(own))) if failures else None

    def gathered[T](self, own: T) -> list[T]:
        """Every rank's value, in their order."""
        values = [own] * self.count
        if self.count > 1:
            distributed.all_gather_object(values, own, self.hosts)
        return values

    def copy_from_first(self, tensors: Iterable[Tensor]) -> None:
        """In place, for tensors on the host."""
        if self.count > 1:
            for tensor in tensors:
                dense = tensor.contiguous()
                distributed.broadcast(dense, 0, self.hosts)
                tensor.copy_(dense)


ALONE = Ranks()
_joined: list[Ranks] = []


@contextmanager
def joined(device: str) -> Iterator[Ranks]:
    """Work with the other processes, if the environment says that there are any. It may be nested."""
    if not {"RANK", "MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys() or os.environ.get("WORLD_SIZE", "1") == "1":
        yield ALONE
        return
    if _joined:
        yield _joined[0]
        return
    with _if_one_is_lost():
        ranks = _meet(device)
        atexit.unregister(_part)  # after a failure, NCCL would wait there for ranks that are not leaving
        _joined.append(ranks)
        messages.quiet = results.quiet = not ranks.is_first
        try:
            with Watchdog(ranks.watchers):
                yield ranks
                distributed.barrier(ranks.hosts)  # so that no watchdog takes a slow rank for a stuck one
        finally:
            messages.quiet = results.quiet = False
            _joined.clear()
        atexit.register(_part)


@functools.cache
def _meet(device: str) -> Ranks:
    """Once for all of a script's runs, since a launcher's store serves only one meeting."""
    on_this_machine = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    gpu = _own_gpu(device, int(os.environ.get("LOCAL_RANK", 0)), on_this_machine)
    if gpu is not None:
        torch.cuda.set_device(gpu)
    if not distributed.is_initialized():
        backend, card = ("gloo", None) if gpu is None else ("nccl", torch.device("cuda", gpu))
        distributed.init_process_group(backend, device_id=card)
    hosts, watchers = (distributed.new_group(backend="gloo") for _ in range(2))
    return Ranks(distributed.get_rank(), distributed.get_world_size(), on_this_machine, gpu, hosts, watchers)


def _part() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()


def _own_gpu(device: str, local_rank: int, on_this_machine: int) -> int | None:
    given = runtime.for_inference(device).device
    if given.type == "cpu":
        return None
    if given.index is not None and on_this_machine > 1:
        raise SegfastError(f"Several processes cannot share --device {device}. Choose GPUs with CUDA_VISIBLE_DEVICES.")
    if (present := torch.cuda.device_count()) < on_this_machine:
        raise SegfastError(f"Each process needs a GPU, and this machine has {present}. Lower --nproc-per-node.")
    return local_rank if given.index is None else given.index


@contextmanager
def _if_one_is_lost() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not isinstance(error, distributed.DistError) and "gloo/transport" not in str(error):
            raise
        cause = str(error).strip().splitlines()[0].rpartition("] ")[2].partition(". ")[0]
        raise SegfastError(LOST.format(cause=cause)) from error

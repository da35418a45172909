"""Try the kernels before a job relies on them, and remember the verdict for this card and these versions."""

import functools
import hashlib
import json
import os
import platform
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path

import torch
from torch import nn

import segfast_kernels as sk
from segfast_kernels import backends
from segfast_kernels.checking import CheckedOps, describe

from . import graphs
from .console import messages
from .errors import SegfastError
from .files import default_cache, read_text, replacing
from .models.segmenter import Segmenter
from .runtime import device_name

REPLAY_TOLERANCE = 0.02  # both run the same kernels, but cuDNN and cuBLAS may add in another order each time
Failures = dict[str, str]  # the reason for each kernel, or for the graph


def is_needed(device: torch.device) -> bool:
    return graphs.can_record(device) or backends.triton_obstacle(device) is None


def versions(device: torch.device) -> dict[str, str]:
    found = {"device": device_name(device)}
    if device.type == "cuda":
        found |= {"architecture": backends.architecture(device), "CUDA": str(torch.version.cuda)}
    for package in ("segfast", "torch", "triton"):
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found | {"source": _source_digest(), "Python": platform.python_version(), "system": platform.platform()}


class Verdict:
    """On one job, such as a recipe at its shapes. Failures that are remembered take effect at once."""

    def __init__(self, job: str, device: torch.device) -> None:
        self.subject = {"job": job, "withheld": sorted(backends.fallbacks(device)), **versions(device)}
        digest = hashlib.sha256(json.dumps(self.subject).encode()).hexdigest()[:16]
        self.path = _folder() / f"{digest}.json"
        self.failures: Failures = {}
        self.is_known = False
        with suppress(OSError, ValueError, KeyError):
            if not _is_strict():
                remembered = json.loads(read_text(self.path))
                self.failures, self.is_known = remembered["failures"], remembered["finished"]
        backends.withheld.update(self.failures)

    def fail(self, failures: Failures) -> None:
        self.failures |= failures
        backends.withheld.update(failures)

    @contextmanager
    def being_found(self) -> Iterator[None]:
        """A bad memory access ends all use of a GPU in its process. The next process then knows what to avoid."""
        earlier = len(self.failures)
        try:
            yield
            self.is_known = True
        except RuntimeError as error:
            if len(self.failures) == earlier or isinstance(error, torch.OutOfMemoryError):
                raise
            name, reason = list(self.failures.items())[earlier]
            message = f"The GPU failed in the check of {name} ({reason}). Repeat the command to go on without it."
            raise SegfastError(message) from error
        finally:
            self._remember()

    def try_kernels(self, owner: nn.Module, work: Callable[[], object], gradients: bool) -> None:
        """Each op that `work` has a model in `owner` call is first compared with its definition."""
        ops, models = CheckedOps(gradients), [each for each in owner.modules() if isinstance(each, Segmenter)]
        try:
            for model in models:
                model.checked_ops = ops
            work()
        finally:
            for model in models:
                model.checked_ops = None
            self.fail(ops.failures)

    @contextmanager
    def trying_the_graph(self) -> Iterator[None]:
        try:
            yield
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            self.fail({graphs.NAME: f"it raised {describe(error)}"})

    def compare_replay(self, replayed: graphs.Tensors, direct: graphs.Tensors) -> None:
        for name, expected in direct.items():
            # Gradients may overflow under fp16's first loss scale.
            error, size = (each.float().where(expected.isfinite(), 0) for each in (replayed[name] - expected, expected))
            if not error.norm() <= REPLAY_TOLERANCE * size.norm():
                self.fail({graphs.NAME: f"a replay gives other {name} than a direct call"})
                return

    def announce(self) -> None:
        if self.failures:
            found = "; ".join(f"{name} ({reason})" for name, reason in self.failures.items())
            if _is_strict():
                raise SegfastError(f"Failed the self-check: {found}.")
            messages.print(f"Failed the self-check, so plain PyTorch takes over: {found}. `segfast check` tries again.")

    def _remember(self) -> None:
        with suppress(OSError):  # a cache that cannot be written only costs the check's seconds again
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(self.path) as partial:
                partial.write_text(json.dumps(self.subject | {"failures": self.failures, "finished": self.is_known}))


def forget() -> None:
    shutil.rmtree(_folder(), ignore_errors=True)


@contextmanager
def kept_apart() -> Iterator[None]:
    """What is withheld inside is not outside, where another job has had its own check."""
    before = dict(backends.withheld)
    try:
        yield
    finally:
        backends.withheld.clear()
        backends.withheld.update(before)


def paths(device: torch.device) -> dict[str, str | None]:
    """For each kernel and the graph: None if it runs, or else why PyTorch's plain way does."""
    graph = None if graphs.can_record(device) else backends.NOT_NVIDIA
    return dict.fromkeys(backends.KERNELS) | {graphs.NAME: graph} | sk.fallbacks(device)


def report_obstacles(device: torch.device, already_told: Failures) -> None:
    names_by_reason: dict[str, list[str]] = {}
    for name, reason in sk.fallbacks(device).items():
        if name not in already_told:
            names_by_reason.setdefault(reason, []).append(name)
    parts = [
        f"{'every op' if set(names) >= set(backends.KERNELS) else ', '.join(names)}, because {reason}"
        for reason, names in names_by_reason.items()
    ]
    if parts:
        messages.print(f"Running in PyTorch: {'; '.join(parts)}.")


def _folder() -> Path:
    return default_cache() / "self-check"


def _is_strict() -> bool:
    """For tests and benchmarks, where a failure is a failure."""
    return os.environ.get("SEGFAST_STRICT") == "1"


@functools.cache
def _source_digest() -> str:
    """The version number stays the same between releases, where the kernels may not."""
    files = sorted(Path(sk.__file__).parent.rglob("*.py")) + list(filter(Path.exists, [backends.LIBRARY_PATH]))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:12]

"""Try the kernels before a job relies on them, and remember the verdict for this card and these versions."""

import functools
import hashlib
import json
import os
import platform
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from importlib import metadata
from pathlib import Path

import torch

import segfast_kernels as sk
from segfast_kernels import backends
from segfast_kernels.checking import Check, describe

from . import graphs, race
from .console import messages
from .errors import SegfastError
from .files import default_cache, read_text, replacing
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


@dataclass
class Findings:
    failures: Failures = field(default_factory=dict)
    speedups: dict[str, float] = field(default_factory=dict)  # of each kernel that raced, over its PyTorch form

    @property
    def outpaced(self) -> dict[str, str]:
        slower = {name: 1 / speedup for name, speedup in self.speedups.items() if speedup < race.TIE}
        return {name: f"PyTorch was {ratio:.2f} times as fast at these shapes" for name, ratio in slower.items()}


class Verdict:
    """On one job, such as a recipe at its shapes. Findings that are remembered take effect at once."""

    def __init__(self, job: str, device: torch.device, may_race: bool = True) -> None:
        # A timing differs from run to run, and whatever it decides would too.
        must_repeat = _is_strict() or torch.are_deterministic_algorithms_enabled()
        self.races = may_race and graphs.can_record(device) and not must_repeat
        self.subject = {"job": job, "races": self.races, "withheld": sorted(backends.fallbacks(device))}
        self.subject |= versions(device)
        digest = hashlib.sha256(json.dumps(self.subject).encode()).hexdigest()[:16]
        self.path = _folder() / f"{digest}.json"
        self.findings, self.is_known = Findings(), False
        with suppress(OSError, ValueError, KeyError, TypeError):
            if not _is_strict():
                remembered = json.loads(read_text(self.path))
                self.adopt(Findings(**remembered["findings"]))
                self.is_known = remembered["finished"]

    @property
    def failures(self) -> Failures:
        return self.findings.failures

    def adopt(self, other: Findings) -> None:
        """Of two timings the worse counts, so ranks that adopt each other's findings agree."""
        own = self.findings
        own.failures |= other.failures
        own.speedups |= {name: min(ratio, own.speedups.get(name, ratio)) for name, ratio in other.speedups.items()}
        backends.withheld.update(own.outpaced | own.failures)

    def fail(self, failures: Failures) -> None:
        self.adopt(Findings(failures))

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

    def try_kernels(self, work: Callable[[], object], gradients: bool) -> None:
        """Each kernel that `work` calls is first compared with its definition. Those that pass then race PyTorch."""
        check = Check(gradients)
        try:
            with check.watching():
                work()
        finally:
            self.fail(check.failures)
        if self.races:
            with self.trying_the_graph():
                self.adopt(Findings(speedups=race.speedups(check)))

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
        if speedups := self.findings.speedups:
            ratios = ", ".join(f"{name} {ratio:.2f}×" for name, ratio in speedups.items())
            losers = f" PyTorch takes over: {', '.join(self.findings.outpaced)}." if self.findings.outpaced else ""
            messages.print(f"Speed of the kernels over PyTorch at these shapes: {ratios}.{losers}")

    def _remember(self) -> None:
        with suppress(OSError):  # a cache that cannot be written only costs the check's seconds again
            self.path.parent.mkdir(parents=True, exist_ok=True)
            outcome = {"findings": asdict(self.findings), "finished": self.is_known}
            with replacing(self.path) as partial:
                partial.write_text(json.dumps(self.subject | outcome))


def forget() -> None:
    shutil.rmtree(_folder(), ignore_errors=True)


def kept_apart() -> AbstractContextManager[None]:
    """What is withheld inside is not outside, where another job has had its own check."""
    return backends.withholding({})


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

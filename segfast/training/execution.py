"""How a run executes: its precision, order and kernels. A resumed run keeps them, since its numbers depend on them."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch.utils.deterministic

from segfast_kernels import backends

from .. import runtime, self_check
from ..console import messages
from ..data.config import SamplingConfig
from ..errors import SegfastError
from ..methods.method import Method
from . import memory
from .config import RunConfig
from .distributed import Ranks
from .step_check import check_step
from .stepper import Stepper

Choices = dict[str, Any]  # the run's record has them under "choices"
FUSED, IN_PYTORCH = "fused", "in PyTorch, because "


def choose_runtime(config: RunConfig, ranks: Ranks, kept: Choices) -> runtime.Runtime:
    device = ranks.device(config.device)
    found = runtime.for_training(device, config.precision, config.fused)
    precision = kept.get("precision") or ranks.from_first(lambda: found.precision)
    try:
        return runtime.for_training(device, precision, config.fused)
    except SegfastError:
        raise SegfastError(f"This run trains in {precision}, which this GPU lacks. Use one from sm_80 on.") from None


def choose_order(
    method: Method, config: RunConfig, sampling: SamplingConfig, where: runtime.Runtime, ranks: Ranks, kept: Choices
) -> str:
    if not config.fused or len(method.branches) == 1:
        return "one-batch" if config.fused else "plain"
    if order := kept.get("order") if config.order == "auto" else config.order:
        return order
    needed = memory.one_batch_bytes(method, sampling.batch_size, sampling.crop, where)
    if all(ranks.gathered(needed <= memory.room(where.device, ranks.on_this_machine))):
        return "one-batch"
    messages.print("The branches run in turn, since one batch of them would not fit in memory.")
    return "lean"


def choose_kernels(stepper: Stepper, sampling: SamplingConfig, ranks: Ranks, kept: Choices) -> Choices:
    """What ran in PyTorch before stays there, unless that was only for want of a GPU.

    The rest is checked. Only a run that has used no kernel yet races them, since a timing must not change its path.
    """
    earlier = kept.get("paths", {})
    for name, path in earlier.items():
        if path not in (FUSED, IN_PYTORCH + backends.NOT_NVIDIA):
            backends.withheld[name] = path.removeprefix(IN_PYTORCH)
    device = stepper.runtime.device
    found = check_step(stepper, sampling.batch_size, sampling.crop, ranks, may_race=FUSED not in earlier.values())
    self_check.report_obstacles(device, already_told=found.failures | found.outpaced)
    paths = {name: IN_PYTORCH + reason if reason else FUSED for name, reason in self_check.paths(device).items()}
    return {"paths": paths, "speedups": kept.get("speedups", {}) | found.speedups}


@contextmanager
def torch_settings(where: runtime.Runtime, deterministic: bool) -> Iterator[None]:
    """All that a run changes for its whole process, put back afterwards."""
    with ExitStack() as stack:
        stack.enter_context(self_check.kept_apart())
        if where.device.type == "cuda":
            stack.enter_context(torch.cuda.device(where.device))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch.autocast(where.device.type, enabled=False))  # a caller's would change the precision
        if deterministic:
            stack.enter_context(_deterministic())
        yield


@contextmanager
def _deterministic() -> Iterator[None]:
    """PyTorch would also fill all fresh memory, at a launch each. No op of a step reads what it has not written."""
    settings: Any = torch.utils.deterministic
    was_on = torch.are_deterministic_algorithms_enabled()
    warned, filled = torch.is_deterministic_algorithms_warn_only_enabled(), settings.fill_uninitialized_memory
    workspace_was_set = "CUBLAS_WORKSPACE_CONFIG" in os.environ
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True)
    settings.fill_uninitialized_memory = False
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(was_on, warn_only=warned)
        settings.fill_uninitialized_memory = filled
        if not workspace_was_set:
            del os.environ["CUBLAS_WORKSPACE_CONFIG"]

"""What a run decides for itself. A resumed run keeps these, since its numbers depend on them."""

from dataclasses import dataclass, replace
from typing import Any

import torch

from segfast_kernels import backends

from .. import runtime, self_check
from ..errors import SegfastError
from . import memory
from .ranks import Ranks
from .recipes import Plan
from .settings import Settings

FUSED, IN_PYTORCH = "fused", "in PyTorch, because "


@dataclass(frozen=True)
class Choices:
    """Each is stored as JSON under its own name."""

    ranks: int
    precision: str
    order: str  # of the branches: "one-batch", "lean", or without --fused "plain"
    paths: dict[str, str]  # of each kernel and the graph


def choose(plan: Plan, ranks: Ranks, kept: dict[str, Any]) -> Choices:
    """`kept` has the choices of the run being resumed, as far as it recorded any."""
    settings = plan.settings
    device = ranks.device(settings.device)
    precision = kept.get("precision") or ranks.from_first(
        lambda: runtime.for_training(device, settings.precision, settings.fused).precision
    )
    choices = Choices(ranks.count, precision, "plain", kept.get("paths", {}))
    if not settings.fused:
        return choices
    assert settings.batch_size and settings.crop
    order = kept.get("order") if settings.order == "auto" else settings.order
    if len(plan.method.BRANCH_NAMES) == 1:
        order = "one-batch"
    elif not order:
        where = runtime_for(choices, settings, ranks)
        needed = memory.one_batch_bytes(plan.method, settings.batch_size, settings.crop, where)
        fits = needed <= memory.room(where.device, ranks.on_this_machine)
        order = "one-batch" if all(ranks.gathered(fits)) else "lean"
    return replace(choices, order=order)


def keep_paths(choices: Choices) -> None:
    """What ran in PyTorch stays there, unless that was only for want of a GPU."""
    for name, path in choices.paths.items():
        if path not in (FUSED, IN_PYTORCH + backends.NOT_NVIDIA):
            backends.withheld[name] = path.removeprefix(IN_PYTORCH)


def with_paths(choices: Choices, device: torch.device) -> Choices:
    paths = {name: IN_PYTORCH + reason if reason else FUSED for name, reason in self_check.paths(device).items()}
    return replace(choices, paths=paths)


def runtime_for(choices: Choices, settings: Settings, ranks: Ranks) -> runtime.Runtime:
    try:
        return runtime.for_training(ranks.device(settings.device), choices.precision, settings.fused)
    except SegfastError:
        raise SegfastError(
            f"{settings.out} trains in {choices.precision}, which this GPU lacks. Use one from sm_80 on."
        ) from None

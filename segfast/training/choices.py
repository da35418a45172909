"""What a run decides for itself. A resumed run keeps these, since its numbers depend on them."""

from dataclasses import dataclass
from typing import Any

from .. import runtime
from ..errors import SegfastError
from .ranks import Ranks
from .settings import Settings


@dataclass(frozen=True)
class Choices:
    """Each is stored as JSON under its own name."""

    ranks: int
    precision: str


def choose(settings: Settings, ranks: Ranks, kept: dict[str, Any]) -> Choices:
    """`kept` has the choices of the run being resumed, as far as it recorded any."""
    device = ranks.device(settings.device)
    return Choices(
        ranks=ranks.count,
        precision=kept.get("precision") or runtime.for_training(device, settings.precision, settings.fused).precision,
    )


def runtime_for(choices: Choices, settings: Settings, ranks: Ranks) -> runtime.Runtime:
    try:
        return runtime.for_training(ranks.device(settings.device), choices.precision, settings.fused)
    except SegfastError:
        raise SegfastError(
            f"{settings.out} trains in {choices.precision}, which this GPU lacks. Use one from sm_80 on."
        ) from None

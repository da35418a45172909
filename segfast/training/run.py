"""Run a recipe from start to scores."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch

from .. import runtime
from ..errors import SegfastError, if_out_of_memory
from ..inference.scores import Scores
from .ranks import ALONE, Ranks
from .recipes import check_data, make_plan, open_data
from .run_folder import RunFolder
from .settings import SELF_TRAINING, Settings
from .stage import carry_out

MAY_DIFFER_BETWEEN_RANKS = ("device", "workers", "cache")
OUT_OF_MEMORY = "Out of memory. Lower --batch-size or --crop, or choose a smaller --encoder."
LEAN_HINT = " --fused --order lean needs the least."


def run(given: Settings, ranks: Ranks = ALONE) -> Scores | None:
    """Train, save, and score on `val` if there is one."""
    settings = given.resolved()
    assert settings.out is not None
    difference = settings.difference(ranks.from_first(lambda: settings), MAY_DIFFER_BETWEEN_RANKS)
    refusal = SegfastError(f"Rank {ranks.rank} has {difference} like rank 0. Give every machine the same command.")
    if error := ranks.any_error(refusal if difference else None):
        raise error
    device = runtime.for_training(ranks.device(settings.device), settings.precision, settings.fused).device
    if device.index is not None:
        torch.cuda.set_device(device)

    advice = OUT_OF_MEMORY + LEAN_HINT * (settings.recipe in SELF_TRAINING and settings.order != "lean")
    with _repeatable(settings.deterministic), if_out_of_memory(advice), RunFolder(settings.out) as folder:
        if settings.recipe == "misfit":
            return _both_stages(replace(given, out=settings.out), folder, ranks)
        ranks.from_first(lambda: folder.reserve(settings, ranks.count))
        return carry_out(make_plan(settings), folder, ranks)


def _both_stages(given: Settings, folder: RunFolder, ranks: Ranks) -> Scores | None:
    """Adaptation has the run folder, and pre-training a folder inside it."""
    settings = given.resolved()
    with RunFolder(folder.root / "pretrain") as inner:
        pretraining = replace(settings.as_stage("misfit-pretrain"), out=inner.root)
        adaptation = given.adaptation_stage(inner.root).resolved()
        ranks.from_first(lambda: folder.reserve(adaptation, ranks.count))
        ranks.from_first(lambda: inner.reserve(pretraining, ranks.count))
        if ranks.from_first(lambda: not (folder.can_resume() and inner.can_resume())):
            plan = make_plan(pretraining)
            if pretraining.style != "target":  # the second stage's data, before the first one's hours
                check_data(open_data(settings, "target", settings.fusion != "none"), plan.settings.near)
            ranks.from_first(folder.lock)
            carry_out(plan, inner, ranks)
            del plan
    return carry_out(make_plan(adaptation), folder, ranks)


@contextmanager
def _repeatable(wanted: bool) -> Iterator[None]:
    if not wanted or torch.are_deterministic_algorithms_enabled():
        yield
        return
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)

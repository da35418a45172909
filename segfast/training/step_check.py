"""A fused run's self-check: each kernel against its definition, and then a replayed step against a direct one."""

from collections.abc import Callable

import torch

from .. import self_check
from ..graphs import Tensors
from ..methods.samples import sample_batch
from ..self_check import Findings, Verdict
from .distributed import Ranks
from .stepper import Stepper


def check_step(stepper: Stepper, batch_size: int, crop: int, ranks: Ranks, may_race: bool = True) -> Findings:
    """What fails on any rank is withheld on all. The training state is left as it was."""
    method, where = stepper.method, stepper.runtime
    if not any(ranks.gathered(self_check.is_needed(where.device))):
        return Findings()
    parts = method.student.config, {name: each.shape for name, each in method.named_buffers() if "norm" not in name}
    job = type(method).__name__, method.branches, method.lean, batch_size, crop, where.precision, ranks.count
    verdict = Verdict(repr((*job, torch.are_deterministic_algorithms_enabled(), *parts)), where.device, may_race)

    def agree() -> None:
        for findings in ranks.gathered(verdict.findings):
            verdict.adopt(findings)

    if not all(ranks.gathered(verdict.is_known)):
        first, second = (sample_batch(method, batch_size, crop, seed) for seed in (1, 2))
        with verdict.being_found():
            verdict.try_kernels(lambda: stepper.look_ahead(first), gradients=True)
            agree()
            if stepper.replays:
                with verdict.trying_the_graph():
                    stepper.record(stepper.scheduled(0, first))
            agree()  # a replay would wait for every other rank's
            if stepper.replays:
                with verdict.trying_the_graph():
                    verdict.compare_replay(*_replayed_and_direct(stepper, second))
            stepper.release()
    agree()
    verdict.announce()
    return verdict.findings


def _replayed_and_direct(stepper: Stepper, batch: Tensors) -> tuple[Tensors, Tensors]:
    """On another batch and at another step than the recording's, so that nothing of those can have stuck."""
    step, weights = stepper.config.steps // 2, stepper.student.values
    before = weights.to("cpu", copy=True)

    def outcome(take_step: Callable[[], Tensors]) -> Tensors:
        with stepper.rehearsal():
            return {
                "losses": torch.stack(list(take_step().values())).cpu(),
                "gradients": stepper.optimiser.gradients.values.to("cpu", copy=True),
                # Adam gives a gradient that is only rounding a full step, either way. Their total length is steady.
                "updates": (weights.cpu() - before).abs().sum(),
            }

    replayed = outcome(lambda: stepper(step, batch))
    stepper.release()  # there may be no room for both
    return replayed, outcome(lambda: stepper.on_device(stepper.moved(stepper.scheduled(step, batch))))

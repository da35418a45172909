"""Watching self-training without labels: each class's predicted share of the target, and the confident share.

A step's own pseudo-labels change with its crops. These come from the same crops every time, so a change is the model's.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import torch

from ..console import messages
from ..data.sampling import Batches
from .callbacks import Callback, Run
from .logs import Line, read_lines

if TYPE_CHECKING:
    from .trainer import Trainer

CROPS, LOOKS, LEAST_STEPS_BETWEEN = 16, 12, 50
SHARE, CONFIDENT = "target_share/", "target_confident_share"  # names in metrics.jsonl
SURE = 0.9  # the probability from which a pixel counts as confident
SETTLED = 0.1  # of the run. Before that, shares move because the head is still learning the source
GROWTH, LEAST_GROWTH = 1.5, 0.08  # a spreading class passes both: this factor, and this share of all pixels
NEARLY_ALL, FEW_CONFIDENT = 0.02, 0.1


class CollapseWatch(Callback):
    def on_start(self, trainer: "Trainer") -> None:
        self.said: list[str] = []
        counts = trainer.data.class_pixels
        self.source = dict(zip(trainer.data.classes.names, counts / max(1, counts.sum()), strict=True))

    def on_log(self, trainer: "Trainer", line: Line) -> None:
        steps, log_every = trainer.optimiser.steps, trainer.config.log_every
        between = log_every * -(-max(LEAST_STEPS_BETWEEN, steps // LOOKS) // log_every)
        if trainer.ranks.is_first and (trainer.step % between == 0 or trainer.step == steps):
            line |= look(trainer)
            lines = [*read_lines(trainer.folder.metrics), line | {"step": trainer.step}]
            for sign, sentence in signs(lines, steps, self.source).items():
                if sign not in self.said:
                    self.said.append(sign)
                    if trainer.step < steps:
                        messages.print(f"step {trainer.step}: {sentence}")

    def on_end(self, trainer: "Trainer", run: Run) -> None:
        if trainer.ranks.is_first and (found := signs(run.metrics, trainer.optimiser.steps, self.source)):
            messages.print(
                *found.values(), "Set this model beside one trained on the source alone, with `segfast compare`."
            )


def look(trainer: "Trainer") -> Line:
    """What the teacher makes of the target now."""
    method, names, size = trainer.method, trainer.data.classes.names, trainer.sampling.batch_size
    batches = Batches(replace(trainer.data, sources=()).crops(trainer.sampling), {}, size, seed=0)
    counts, confident = torch.zeros(len(names)), 0
    for index in range(-(-CROPS // size)):
        batch = trainer.stepper.moved(batches[index])
        inside, depth = batch["target_inside"], method.inverse_depth(batch.get("target_depth"))
        with trainer.stepper.only_looking():
            classes, confidence = method.pseudo_labels(method.pixels(batch["target_image"]), inside, depth)
        counts += classes[inside].cpu().bincount(minlength=len(names))
        confident += int((confidence[inside] >= SURE).sum())
    shares = dict(zip(names, (counts / counts.sum()).tolist(), strict=True))
    return {SHARE + name: share for name, share in shares.items()} | {CONFIDENT: confident / counts.sum().item()}


def signs(lines: Sequence[Line], steps: int, source: dict[str, float]) -> dict[str, str]:
    """A sentence for each sign of trouble at the last look. `source` has each class's share of the labels, or 0."""
    looks = [line for line in lines if CONFIDENT in line and line["step"] >= SETTLED * steps]
    if not looks:
        return {}
    found, last = {}, looks[-1]
    for name, labelled in source.items():
        least = min(looks, key=lambda line: line[SHARE + name])
        before, now = least[SHARE + name], last[SHARE + name]
        if 1 - now <= NEARLY_ALL * (1 - (labelled or before)):
            found[name] = f"Self-training has collapsed: {now:.0%} of the target is predicted as {name}."
        elif now > max(GROWTH * before, before + LEAST_GROWTH, GROWTH * labelled):
            found[name] = (
                f"Self-training may be collapsing: {name} has spread from {before:.0%} of the target at step "
                f"{least['step']:.0f} to {now:.0%}" + (f", and is {labelled:.0%} of the source." if labelled else ".")
            )
    if 2 * last["step"] >= steps and last[CONFIDENT] < FEW_CONFIDENT:
        found[CONFIDENT] = (
            f"Self-training is learning next to nothing: the model is sure of only {last[CONFIDENT]:.0%} of the "
            "target. It needs more --steps, or pretrained weights."
        )
    return found

"""Runs any list of branches, forward and backward. All three orders leave the same gradients.

- Literal, without --fused: as the authors' code does. Each branch runs alone, with a backward pass for each loss
  where there are several branches, and a cross branch has its providers encoded again.
- One batch: every branch at once, with one backward pass.
- Lean: each branch runs alone, and only what a cross branch reads outlives it. A provider is encoded again only
  where a gradient must flow back to it.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

import torch
from torch import Tensor

from ..graphs import Tensors
from ..models.branches import Branches
from ..models.segmenter import Segmenter
from .branches import Branch, Input, Output
from .routing import FromRecords, InOneBatch, Recording, Records


class Backward(Protocol):
    def __call__(self, loss: Tensor, retain_graph: bool = False) -> None: ...


@dataclass
class Scheduler:
    """For one step. `inputs` and `noise` are by the branches' names."""

    student: Segmenter
    branches: Sequence[Branch]  # with the cross branches last
    inputs: dict[str, Input]
    noise: Tensors
    class_weights: Tensor | None  # one for each value that a label can take
    backward: Backward
    terms: Tensors = field(default_factory=dict)
    metrics: Tensors = field(default_factory=dict)
    totals: list[Tensor] = field(default_factory=list)  # of the terms, for each backward pass

    def run(self, lean: bool) -> Tensors:
        """Returns "loss", its terms, and the labels' metrics."""
        if self.student.fused and not lean:
            crosses = any(branch.cross for branch in self.branches)
            self._learn(self.branches, InOneBatch(self.student.ops, self.branches) if crosses else None)
        else:
            self._in_turn()
        return {"loss": _total(self.totals), **self.terms, **self.metrics}

    def _in_turn(self) -> None:
        ops, crosses = self.student.ops, {branch.name: branch.cross for branch in self.branches if branch.cross}
        records: dict[str, Records] = {name: {letter: deque() for letter in "qkv"} for name in crosses}
        # Which letters each cross branch reads from each provider, and those that the provider's own pass can leave.
        reads = {
            (reader, provider.name): [letter for letter, name in cross.providers.items() if name == provider.name]
            for reader, cross in crosses.items()
            for provider in self.branches
        }
        carries_gradient = {pair for pair, letters in reads.items() if set(letters) - set(crosses[pair[0]].detached)}
        encoded_again = carries_gradient if self.student.fused else set(reads)

        def recording(pairs: list[tuple[str, str]]) -> Recording | None:
            wanted = [(crosses[pair[0]], letter, records[pair[0]][letter]) for pair in pairs for letter in reads[pair]]
            return Recording(ops, wanted) if wanted else None

        for branch in self.branches:
            if not branch.cross:
                readers = [(reader, branch.name) for reader in crosses]
                self._learn([branch], recording([pair for pair in readers if pair not in encoded_again]))
                continue
            for pair in ((branch.name, provider.name) for provider in self.branches):
                if pair in encoded_again and (attention := recording([pair])):
                    with torch.set_grad_enabled(torch.is_grad_enabled() and pair in carries_gradient):
                        self.student.encode(self.inputs[pair[1]].images, attention, self.noise[pair[1]])
            self._learn([branch], FromRecords(ops, branch.cross, records[branch.name]))

    def _learn(self, branches: Sequence[Branch], attention: Branches | None) -> None:
        """These branches as one batch. Without `attention`, the model's own applies."""
        terms = self._forward(branches, attention)
        if branches[-1] is self.branches[-1]:
            self.inputs.clear()  # the step's peak of memory is near
        apart = len(terms) > 1 and len(self.branches) > 1 and not self.student.fused
        losses = list(terms.values()) if apart or not terms else [_total(list(terms.values()))]
        self.totals += [loss.detach() for loss in losses]
        losses = [loss for loss in losses if loss.requires_grad]  # one may depend on frozen layers alone
        for index, loss in enumerate(losses, 1):
            self.backward(loss, retain_graph=index < len(losses))
        # Dropping the graph frees what a retained pass kept.
        self.terms |= {name: term.detach() for name, term in terms.items()}

    def _forward(self, branches: Sequence[Branch], attention: Branches | None) -> Tensors:
        inputs = [self.inputs[branch.name] for branch in branches]
        depths = [each.depth for each in inputs if each.depth is not None]
        images = _joined([each.images for each in inputs])
        images, own = self.student.streams(images, _joined(depths) if depths else None)
        own.head_batches = len(branches)
        # An RGB-D model's batch has every colour image before any depth, and its noise must follow.
        by_branch = (self.noise[branch.name].split(self.student.noise_size, 1) for branch in branches)
        noise = _joined([part for stream in zip(*by_branch, strict=True) for part in stream])
        logits, features = self.student.segment(images, attention or own, noise)

        terms: Tensors = {}
        for index, (branch, part) in enumerate(zip(branches, logits, strict=True)):
            terms |= self._losses(branch, Output(part, features.narrow(0, index * len(part), len(part))))
        return terms

    def _losses(self, branch: Branch, output: Output) -> Tensors:
        given, terms = self.inputs[branch.name], {}
        if labels := given.awaited_labels():
            weight = labels.weight
            if self.class_weights is not None:
                by_class = self.class_weights[labels.classes.long()]
                weight = by_class if weight is None else weight * by_class
            loss = self.student.ops.upsampled_cross_entropy(output.logits, labels.classes, weight)
            terms[branch.name] = loss if branch.weight == 1 else branch.weight * loss
            self.metrics |= labels.metrics
        if given.losses and branch is next(each for each in self.branches if self.inputs[each.name] is given):
            terms |= given.losses(output)
        return terms


def _joined(tensors: Sequence[Tensor]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(list(tensors))


def _total(losses: list[Tensor]) -> Tensor:
    return losses[0] if len(losses) == 1 else torch.stack(losses).sum()

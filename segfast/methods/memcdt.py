"""MemCDT: DAFormer, and a third branch that averages in attention from target queries to source keys."""

from collections.abc import Sequence

import torch

from ..models.branches import Branches, CrossDomain, CrossFromRecords
from .daformer import Daformer, Lesson
from .method import Backward, Tensors


class Memcdt(Daformer):
    BRANCH_NAMES = ("source", "target", "cross_domain")
    AS_ONE_BATCH = CrossDomain

    def in_turn(self) -> Sequence[Branches]:
        """Only S's keys and values and T's queries outlive their branch."""
        cross = CrossFromRecords(self.student.ops)
        return cross.source, cross.target, cross

    def as_the_authors(self, lessons: dict[str, Lesson], backward: Backward) -> Tensors:
        """S and T are encoded again, without gradients, for TS to read."""
        terms = super().as_the_authors(lessons, backward)
        *records, cross = self.in_turn()
        with torch.no_grad():
            for name, record in zip(("source", "target"), records, strict=True):
                self.student.encode(lessons[name].images, record, lessons[name].noise)
        return terms | self.learn({"cross_domain": lessons["cross_domain"]}, cross, backward)

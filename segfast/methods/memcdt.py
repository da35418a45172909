"""MemCDT: DAFormer, and a third branch that averages in attention from target queries to source keys."""

import torch

from ..models.branches import CrossDomain, CrossFromRecords, Recorded
from .daformer import Daformer, Lesson
from .method import Backward, Tensors


class Memcdt(Daformer):
    BRANCH_NAMES = ("source", "target", "cross_domain")
    AS_ONE_BATCH = CrossDomain

    def in_turn(self, lessons: dict[str, Lesson], backward: Backward) -> Tensors:
        """The authors' order: S and T are encoded again, without gradients, for TS to read."""
        terms = super().in_turn(lessons, backward)
        records = {name: Recorded(self.student.ops) for name in ("source", "target")}
        with torch.no_grad():
            for name, record in records.items():
                self.student.encode(lessons[name].images, record, lessons[name].noise)
        return terms | {"cross_domain": self.learn(lessons["cross_domain"], CrossFromRecords(**records), backward)}

"""The attention of cross branches: within one batch, or from what the other branches recorded when they ran."""

from collections import deque
from collections.abc import Sequence
from types import ModuleType

import torch
from torch import Tensor

from ..models.branches import Branches
from .branches import Branch, Cross

Records = dict[str, deque[Tensor]]  # a cross branch's "q", "k" and "v" for each block that it has yet to run


class InOneBatch(Branches):
    """The batch is `branches` in equal parts, with the cross branches last."""

    def __init__(self, ops: ModuleType, branches: Sequence[Branch]) -> None:
        super().__init__(ops)
        self.head_batches = len(branches)
        self.plain = [branch.name for branch in branches if not branch.cross]
        self.crosses = [branch.cross for branch in branches if branch.cross]
        self.is_memcdt = len(self.plain) == 2 and self.crosses == [Cross(self.plain[1], self.plain[0], "qkv", True)]

    def attend(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        if self.is_memcdt:  # one kernel serves all three
            return self.ops.cross_domain_attention(q, k, v)
        size = len(q) // self.head_batches
        sizes = [size * len(self.plain), *[size] * len(self.crosses)]
        plain, *others = zip(*(each.split(sizes) for each in (q, k, v)), strict=True)
        results = [self.ops.attention(*plain)]
        for cross, own in zip(self.crosses, others, strict=True):
            read = [
                _as_read(cross, letter, each).narrow(0, size * self.plain.index(name), size)
                for (letter, name), each in zip(cross.providers.items(), plain, strict=True)
            ]
            results.append(_cross_attention(self.ops, cross, own, read))
        # Joined token-major, as the ops return them, so that merging the heads stays a view.
        return torch.cat([each.transpose(1, 2) for each in results]).transpose(1, 2)


class Recording(Branches):
    """A branch alone, which leaves some of its q, k and v for cross branches: (their cross, a letter, its queue)."""

    def __init__(self, ops: ModuleType, wanted: Sequence[tuple[Cross, str, deque[Tensor]]]) -> None:
        super().__init__(ops)
        self.wanted = wanted

    def attend(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        for cross, letter, queue in self.wanted:
            queue.append(_as_read(cross, letter, {"q": q, "k": k, "v": v}[letter]))
        return super().attend(q, k, v)


class FromRecords(Branches):
    """A cross branch alone, after its providers have run."""

    def __init__(self, ops: ModuleType, cross: Cross, records: Records) -> None:
        super().__init__(ops)
        self.cross, self.records = cross, records

    def attend(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return _cross_attention(self.ops, self.cross, (q, k, v), [self.records[letter].popleft() for letter in "qkv"])


def _as_read(cross: Cross, letter: str, tensor: Tensor) -> Tensor:
    return tensor.detach() if letter in cross.detached else tensor


def _cross_attention(ops: ModuleType, cross: Cross, own: Sequence[Tensor], read: Sequence[Tensor]) -> Tensor:
    """Both `own` and `read` are q, k and v."""
    q, k, v = read
    if not cross.averaged:
        return ops.attention(q, k, v)
    if set(cross.detached) == set("qkv"):
        return ops.self_cross_attention(*own, k, v, q)
    return (ops.attention(*own) + ops.attention(q, k, v)) / 2

"""What a method declares: its branches, and at each step what they see and what they should answer."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor

from ..graphs import Tensors


@dataclass(frozen=True)
class Cross:
    """In every block, attention(q, k, v) from the projections of other branches, which attend to themselves."""

    queries: str  # the name of the branch that gives them
    keys_and_values: str
    detached: str = ""  # those of "q", "k" and "v" through which no gradient flows
    averaged: bool = False  # with the branch's own attention, which it otherwise replaces

    @property
    def providers(self) -> dict[str, str]:
        return {"q": self.queries, "k": self.keys_and_values, "v": self.keys_and_values}


@dataclass(frozen=True)
class Branch:
    """One pass of the student. Its cross-entropy is logged under its name."""

    name: str
    input: str = ""  # which of the method's inputs it sees, if not the one of its own name
    weight: float = 1.0  # of its cross-entropy
    cross: Cross | None = None


@dataclass(frozen=True)
class Labels:
    classes: Tensor  # (batch, H, W), with 255 to ignore
    weight: Tensor | None = None  # of each pixel
    metrics: Tensors = field(default_factory=dict)  # numbers about them that are worth logging


class Output(NamedTuple):
    logits: Tensor  # (batch, classes, H / 4, W / 4)
    features: Tensor  # the encoder's last map, (batch, h, w, channels)


class Input(NamedTuple):
    """`labels` may be a function, which is called as late as can be, so that a teacher can run meanwhile.

    `losses` gives further terms by name, with their weights in them. It applies to the first branch with this input.
    """

    images: Tensor  # normalised, (batch, 3, H, W)
    labels: Labels | Callable[[], Labels] | None = None
    losses: Callable[[Output], Tensors] | None = None
    depth: Tensor | None = None  # inverse depth, (batch, 1, H, W), for an RGB-D model

    def awaited_labels(self) -> Labels | None:
        return self.labels() if callable(self.labels) else self.labels

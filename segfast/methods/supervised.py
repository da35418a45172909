"""Training on source labels. With a depth stream and a target's style, it is MISFIT's pre-training."""

from types import ModuleType

from torch import Tensor, nn

from segfast_kernels import Style

from ..graphs import Tensors
from ..models.segmenter import Segmenter
from .augment import DISTORT_DRAWS, distort
from .branches import Branch, Input, Labels
from .method import Method


class Restyle(nn.Module):
    """The amplitude swap toward one style, which moves and is saved with the method."""

    amplitude: Tensor

    def __init__(self, style: Style, beta: float) -> None:
        super().__init__()
        self.beta = beta
        self.register_buffer("amplitude", style.amplitude)

    def forward(self, images: Tensor, ops: ModuleType) -> Tensor:
        return ops.amplitude_swap(images, Style(self.amplitude), self.beta)


class Supervised(Method):
    def __init__(self, student: Segmenter, colour: Restyle | None = None, depth: Restyle | None = None) -> None:
        super().__init__(student, [Branch("source")])
        self.restyle_colour, self.restyle_depth = colour, depth

    def draws(self, crop: int) -> dict[str, int]:
        return {"distort": DISTORT_DRAWS}

    def inputs(self, batch: Tensors) -> dict[str, Input]:
        pixels, depth = self.augmented(batch)
        images = self.normalised(pixels, batch["source_inside"])
        return {"source": Input(images, Labels(batch["source_label"]), depth=depth)}

    def augmented(self, batch: Tensors) -> tuple[Tensor, Tensor | None]:
        """Raw values are swapped: on normalised ones, the mean would keep the source's sign."""
        pixels = distort(self.pixels(batch["source_image"]), batch["distort"])
        depth = self.inverse_depth(batch.get("source_depth"))
        if self.restyle_colour is not None:
            pixels = self.restyle_colour(pixels, self.student.ops)
        if self.restyle_depth is not None:
            depth = self.restyle_depth(depth, self.student.ops)
        return pixels, None if depth is None else depth * batch["source_inside"][:, None]

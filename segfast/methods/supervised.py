"""Training on source labels. With a depth stream and a target's style, it is MISFIT's pre-training."""

from types import ModuleType

import torch
from torch import Tensor, nn

from segfast_kernels import Style

from ..models.segmenter import Segmenter
from .augment import DISTORT_DRAWS, distort
from .method import Backward, Method, Tensors, with_total


class Restyle(nn.Module):
    """The amplitude swap toward one style, which moves and is saved with the method."""

    amplitude: Tensor

    def __init__(self, style: Style, beta: float) -> None:
        super().__init__()
        self.beta = beta
        self.register_buffer("amplitude", style.amplitude)

    def forward(self, images: Tensor, ops: ModuleType) -> Tensor:
        return ops.amplitude_swap(images, Style(self.amplitude), self.beta)


class DistortedInput(Method):
    """A student that sees one crop under SegFormer's photometric distortion."""

    def draws_per_item(self) -> dict[str, int]:
        streams = 2 if self.student.config.takes_depth else 1
        return {"distort": DISTORT_DRAWS, "noise": streams * self.student.noise_size}

    def inverse_depth(self, metres: Tensor | None) -> Tensor | None:
        return None if metres is None else self.student.inverse_depth(self.pixels(metres))

    def predict(self, pixels: Tensor, depth: Tensor | None, inside: Tensor, noise: Tensor) -> Tensor:
        """The student's logits."""
        inputs, branches = self.student.streams(self.normalised(pixels, inside), depth)
        (logits,), _ = self.student.segment(inputs, branches, torch.cat(noise.split(self.student.noise_size, 1)))
        return logits


class Supervised(DistortedInput):
    def __init__(self, student: Segmenter, colour: Restyle | None = None, depth: Restyle | None = None) -> None:
        super().__init__(student)
        self.restyle_colour, self.restyle_depth = colour, depth

    def augmented(self, batch: Tensors) -> tuple[Tensor, Tensor | None]:
        """Raw values are swapped: on normalised ones, the mean would keep the source's sign."""
        pixels = distort(self.pixels(batch["source_image"]), batch["distort"])
        depth = self.inverse_depth(batch.get("source_depth"))
        if self.restyle_colour is not None:
            pixels = self.restyle_colour(pixels, self.student.ops)
        if self.restyle_depth is not None:
            depth = self.restyle_depth(depth, self.student.ops)
        return pixels, None if depth is None else depth * batch["source_inside"][:, None]

    def step(self, batch: Tensors, backward: Backward) -> Tensors:
        logits = self.predict(*self.augmented(batch), batch["source_inside"], batch["noise"])
        losses = with_total({"source": self.student.ops.upsampled_cross_entropy(logits, batch["source_label"])})
        backward(losses["loss"])
        return losses

    def pictures(self, batch: Tensors) -> Tensors:
        pixels, depth = self.augmented(batch)
        return self.seen(pixels, batch["source_inside"], depth) | {"label": batch["source_label"]}

"""What heads, methods and the trainer may ask of any encoder. Maps are (batch, height, width, channels)."""

import re
from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from segfast_kernels.autocast import operand_dtype

from ...errors import SegfastError
from ..branches import Branches
from ..config import EncoderConfig
from ..dropping import keep_factors
from ..precision import matrix_operands
from ..resizing import at_least, resized


class Progress(NamedTuple):
    """A batch that has been through an encoder's first blocks."""

    images: Tensor  # as they were given
    blocks: int  # how many have run
    stream: Tensor  # what the next one takes
    maps: tuple[Tensor, ...] = ()  # the feature maps so far

    @staticmethod
    def cat(parts: Sequence["Progress"]) -> "Progress":
        images, blocks, streams, maps = zip(*parts, strict=True)
        joined = tuple(map(torch.cat, zip(*maps, strict=True)))
        return Progress(torch.cat(images), blocks[0], torch.cat(streams), joined)


class Encoder(nn.Module):
    """Images of any size -> feature maps, finest first, that each cover the whole image.

    `config` has their channels and strides. Images are enlarged by `scale`.
    """

    def __init__(self, config: EncoderConfig, scale: float) -> None:
        super().__init__()
        self.config, self.scale = config, scale
        self.frozen_blocks = 0
        self._frozen_norms: list[str] = []

    def forward(
        self, inputs: Tensor | Progress, branches: Branches, noise: Tensor | None = None, drop_path: float = 0
    ) -> list[Tensor]:
        """(batch, 3, H, W), or what `run_frozen` made of it -> the maps of the items that the head reads.

        `noise` is (batch, noise_size) uniform draws, for drop-path at rates that rise from 0 to `drop_path`.
        """
        progress = inputs if isinstance(inputs, Progress) else self._start(inputs)
        path_scales = self._path_scales(noise, drop_path)
        *early, last = self.advance(progress, self.config.blocks, branches, path_scales).maps
        return [*map(branches.for_head, early), last]

    @torch.no_grad()
    def run_frozen(self, images: Tensor, branches: Branches) -> Progress:
        """The work that this encoder and its copies, such as a teacher's, would all do alike."""
        return self.advance(self._start(images), self.frozen_blocks, branches, None)

    def advance(self, progress: Progress, stop: int, branches: Branches, path_scales: Tensor | None) -> Progress:
        """Run on, as near to `stop` blocks as this encoder can pause.

        `path_scales` is drop-path's factor on each residual update: (batch, blocks, 2).
        """
        raise NotImplementedError

    def parameter_groups(self) -> list[list[str]]:
        """Parameters' names by depth: the embedding's, and then each block's."""
        raise NotImplementedError

    def saved_bytes(self, element_size: int) -> float:
        """An estimate of what the backward pass keeps for each pixel of the input."""
        raise NotImplementedError

    @property
    def noise_size(self) -> int:
        """How many uniform draws decide one item's drop-path."""
        return 2 * self.config.blocks

    @property
    def stream_dtype(self) -> torch.dtype:
        """The residual stream keeps the norms' precision, however the matrices are cast."""
        return next(each.weight.dtype for each in self.modules() if isinstance(each, nn.LayerNorm))

    @property
    def operand_dtype(self) -> torch.dtype:
        """What the matrices multiply in, and the maps' dtype."""
        return operand_dtype(next(matrix_operands(self)))

    def decays(self, name: str) -> bool:
        """Whether this parameter takes weight decay."""
        return self.get_parameter(name).ndim > 1 and not re.search(r"pos(itions|_embed)|_token", name)

    def freeze(self, blocks: int | None = None) -> Self:
        """Freeze the embedding and this many blocks, or by default everything.

        What already needs no gradient counts as frozen too. Frozen blocks never drop, and their BatchNorms keep
        their statistics.
        """
        blocks = self.config.blocks if blocks is None else blocks
        if not 0 <= blocks <= self.config.blocks:
            raise SegfastError(f"This encoder has {self.config.blocks} blocks, so {blocks} cannot be frozen.")
        groups = [list(map(self.get_parameter, names)) for names in self.parameter_groups()]
        for group in groups[: blocks + 1] if blocks else ():
            for parameter in group:
                parameter.requires_grad_(False)
        learning = [any(parameter.requires_grad for parameter in group) for group in groups]
        self.frozen_blocks = max(0, [*learning, True].index(True) - 1)
        self._frozen_norms = [
            name
            for name, norm in self.named_modules()
            if isinstance(norm, nn.modules.batchnorm._BatchNorm)
            and not (norm.weight.requires_grad if norm.affine else any(learning))
        ]
        return self.train(self.training)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for name in self._frozen_norms:
            self.get_submodule(name).eval()
        return self

    @property
    def resizes(self) -> bool:
        return (self.scale, self.config.multiple) != (1, 1)

    @property
    def least_multiples(self) -> int:
        """In the side of an input. A smaller one is enlarged."""
        return 1

    def input_size(self, height: int, width: int) -> tuple[int, int]:
        """The size at which the network sees an image: enlarged, and stretched to the nearest multiple."""
        multiple = self.config.multiple
        percent = round(100 * self.scale)  # whole numbers, so that an exported graph rounds as Python does

        def side(length: int) -> int:
            return multiple * at_least(self.least_multiples, (percent * length + 50 * multiple) // (100 * multiple))

        return side(height), side(width)

    def _start(self, images: Tensor) -> Progress:
        pixels = (resized(images, self.input_size(*images.shape[2:])) if self.resizes else images).permute(0, 2, 3, 1)
        pixels = pixels.to(self.operand_dtype, memory_format=torch.contiguous_format).contiguous()
        return Progress(images, 0, pixels)

    def _path_scales(self, noise: Tensor | None, drop_path: float) -> Tensor | None:
        if noise is None or not (self.noise_size and drop_path):
            return None
        rates = torch.linspace(0, drop_path, self.config.blocks, device=noise.device)[:, None]
        if self.frozen_blocks:
            rates[: self.frozen_blocks].zero_()
        return keep_factors(noise.unflatten(1, (-1, 2)), rates).to(self.stream_dtype)

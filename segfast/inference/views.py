"""How the model is shown a frame: which bands and values, at what size, whole or by windows, and mirrored or not."""

from dataclasses import dataclass
from itertools import product

from ..errors import SegfastError
from ..options import flag, number, option
from ..reading import Reading

CELL = 4  # pixels to one logit, each way
MAX_WHOLE_PIXELS = 4096 * 2048  # attention's cost grows with the square of this
LARGE_FRAME_WINDOW = 1024


@dataclass(frozen=True)
class Views(Reading):
    short_side: int | None = option(
        number(int, 1),
        "Shrink larger images until their shorter side has this many pixels. (default: the benchmark's, or the "
        "model's)",
    )
    window: int | None = option(
        number(int, 32),
        "Slide a square window with this side over each image. (default: whole images, up to 4096×2048)",
    )
    stride: int | None = option(
        number(int, 1), "Move the window by this many pixels at a time. (default: 3/4 of --window)"
    )
    flip: bool = option(flag, "Also run the mirrored image, and average the two sets of logits.", False)
    batch_size: int | None = option(
        number(int, 1), "Run this many images or windows at a time. (default: as many as suit their size)"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.stride and self.stride > (self.window or 0):
            raise SegfastError(f"--stride {self.stride} needs a --window at least as large, or pixels would be missed.")

    def windows(self, height: int, width: int, scale: float = 1) -> list[tuple[slice, slice]]:
        """Rows and columns of windows of one size that cover a frame. Each starts on a cell's edge.

        The limits count pixels after the model has enlarged them by `scale`.
        """
        if self.window is None and height * width * scale**2 <= MAX_WHOLE_PIXELS:
            return [(slice(0, height), slice(0, width))]
        window = self.window or round(LARGE_FRAME_WINDOW / scale)
        stride = self.stride or max(1, 3 * window // 4)
        return list(product(_spans(height, window, stride), _spans(width, window, stride)))

    def __str__(self) -> str:
        return (f"windows of {self.window}" if self.window else "whole images") + ", flipped too" * self.flip


def cells(pixels: int) -> int:
    return -(-pixels // CELL)


def _spans(length: int, window: int, stride: int) -> list[slice]:
    """The last span ends with the frame, and sets the length of all: within a cell of `window`."""
    last = CELL * max(0, cells(length) - cells(window))
    return [slice(start, start + length - last) for start in (*range(0, last, CELL * cells(stride)), last)]

"""One path from a frame to a mask, so that what is scored is what is saved."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import torch
from torch import Tensor

from ..classes import IGNORE
from ..console import track
from ..data.dataset import Array, Dataset, Frame, Pixels
from ..data.geometry import resize, working_size
from ..data.survey import check_depth_scale
from ..errors import SegfastError
from ..methods.losses import upsampled
from ..models.segmenter import Segmenter
from ..runtime import Runtime

READ_AHEAD = 4
MAX_UPSAMPLED_VALUES = 2**26  # a larger mask is found a few classes at a time


@dataclass(frozen=True)
class Predictor:
    model: Segmenter
    runtime: Runtime

    def __post_init__(self) -> None:
        if not 2 <= (count := len(self.model.config.classes)) <= IGNORE:
            raise SegfastError(f"This model has {count} outputs, but masks need 2 to {IGNORE} classes.")
        self.model.to(self.runtime.device)

    def masks(self, dataset: Dataset, description: str) -> Iterator[tuple[Frame, Pixels, Array]]:
        scale_is_checked = False
        for frame, pixels in zip(dataset.frames, track(_read_ahead(dataset), description, len(dataset)), strict=True):
            if pixels.depth is not None and self.model.config.near and not scale_is_checked:
                valid = pixels.depth[pixels.depth > 0]
                check_depth_scale(dataset, valid, self.model.config.near)
                scale_is_checked = valid.size > 0
            yield frame, pixels, self.mask(pixels, dataset.short_side or self.model.config.short_side)

    @torch.inference_mode()
    def mask(self, pixels: Pixels, short_side: int | None) -> Array:
        """uint8 class ids at the image's own size."""
        size = pixels.image.shape[:2]
        image, _, metres = resize(pixels._replace(label=None), working_size(size, short_side))
        images = self.model.normalise(self._tensor(image)[None].permute(0, 3, 1, 2))
        depth = None if metres is None else self.model.inverse_depth(self._tensor(metres)[None, None])
        with self.runtime.autocast():
            logits = self.model(images, depth)
        return _upsampled_argmax(logits, size).cpu().numpy()

    def _tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self.runtime.device)


def _upsampled_argmax(logits: Tensor, size: tuple[int, int]) -> Tensor:
    step = max(1, MAX_UPSAMPLED_VALUES // (size[0] * size[1]))
    best, ids = upsampled(logits[:, :step], size)[0].max(0)
    for first in range(step, logits.shape[1], step):
        scores, others = upsampled(logits[:, first : first + step], size)[0].max(0)
        best, ids = torch.maximum(best, scores), torch.where(scores > best, first + others, ids)
    return ids.to(torch.uint8)


def _read_ahead(dataset: Dataset) -> Iterator[Pixels]:
    with ThreadPoolExecutor(READ_AHEAD) as pool:
        waiting: deque[Future[Pixels]] = deque()
        for index in range(len(dataset)):
            waiting.append(pool.submit(dataset.read, index))
            if len(waiting) > READ_AHEAD:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)

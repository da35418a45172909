"""One path from a frame to a mask, so that what is scored is what is saved."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice
from pathlib import Path
from typing import Any, Literal, overload

import numpy as np
import torch
from PIL import Image
from torch import Tensor

import segfast_kernels as sk

from ..classes import IGNORE, Classes
from ..console import messages
from ..data.bands import chosen_bands, to_rgb
from ..data.dataset import Array, Dataset, Pixels
from ..data.depth import check_scale
from ..data.faults import refuse
from ..data.geometry import Size, resize, working_size
from ..data.given import GivenImage, as_pixels, as_rgb
from ..data.measuring import measured
from ..data.survey import check_depth_scale
from ..data.video import Video
from ..errors import SegfastError, if_out_of_memory
from ..models.segmenter import Segmenter
from ..models.weights.loading import load
from ..models.weights.pretrained import Pretrained
from ..options import DeviceConfig, declared, parsed
from ..runtime import Runtime, for_inference
from . import pictures
from .network import Network
from .threads import overlapped
from .views import Views

MAX_BATCH_PIXELS = 2**26  # of the frames at their own size, however small the model sees them
OUT_OF_MEMORY = "Out of memory. Pass --batch-size 1, a --window such as 512, or a smaller --short-side."


@dataclass(frozen=True)
class _Sized:
    pixels: Pixels
    shrunk: Pixels  # as the model sees them

    @property
    def sizes(self) -> tuple[Size, Size]:
        return self.pixels.image.shape[:2], self.shrunk.image.shape[:2]


@dataclass(frozen=True)
class _Running:
    """A batch that the device may still be working on."""

    frames: list[Pixels]
    masks: Tensor  # (batch, H, W)
    confidences: Tensor | None
    logit_sum: Tensor

    def finish(self) -> list[tuple[Any, ...]]:
        """Each frame with its mask, and its confidence if that was asked for."""
        if not math.isfinite(self.logit_sum.item()):
            raise SegfastError("The model's logits are not finite. Try --precision fp32, or else check its weights.")
        planes = (each.cpu().numpy() for each in (self.masks, self.confidences) if each is not None)
        return list(zip(self.frames, *planes, strict=True))


class Predictor:
    def __init__(
        self, model: Segmenter, runtime: Runtime | None = None, views: Views | None = None, **options: Any
    ) -> None:
        """`options` are those of `segfast predict`. The predictor works on a copy of `model`.

        Given a `runtime`, it takes the model over instead: moved to that device, in eval mode and in that precision.
        """
        if runtime is None:
            runtime, views = runtime_and_views(options)
            model = Pretrained.of(model).segmenter(getattr(model, "fused", True))
        if not 2 <= (count := len(model.config.classes)) <= IGNORE:
            raise SegfastError(f"This model has {count} outputs, but masks need 2 to {IGNORE} classes.")
        self.model, self.runtime, self.views = model, runtime, views or Views()
        self.reading = self.views.otherwise(model.config.reading)
        with if_out_of_memory(OUT_OF_MEMORY):
            self._network = Network(model, runtime, self.views)

    @staticmethod
    def load(path_or_hub_name: str | Path, device: str = "auto", precision: str = "auto", **views: Any) -> "Predictor":
        """The arguments are the options of `segfast predict`."""
        chosen = runtime_and_views({"device": device, "precision": precision, **views})
        return Predictor(load(path_or_hub_name), *chosen)

    @property
    def classes(self) -> Classes:
        return self.model.config.classes

    @overload
    def __call__(
        self, image: GivenImage, metres: Array | None = None, *, confidence: Literal[False] = False
    ) -> Array: ...

    @overload
    def __call__(
        self, image: GivenImage, metres: Array | None = None, *, confidence: Literal[True]
    ) -> tuple[Array, Array]: ...

    def __call__(
        self, image: GivenImage, metres: Array | None = None, *, confidence: bool = False
    ) -> Array | tuple[Array, Array]:
        """A file, a Pillow image, an array or a tensor -> (H, W) uint8 class ids. RGB-D models need `metres`.

        With `confidence`, also (H, W) float32: the probability of each pixel's class.
        """
        config = self.model.config
        frame = _sized(as_pixels(image, metres, config.takes_depth, self.reading), self.short_side())
        if config.near and frame.shrunk.depth is not None:
            check_scale(frame.shrunk.depth, config.near, "This depth", "Give it in metres.")
        ((_, mask, *probabilities),) = self._start([frame], confidence).finish()
        return (mask, probabilities[0]) if confidence else mask

    def overlay(self, image: GivenImage, mask: Array) -> Image.Image:
        return pictures.overlay(as_rgb(image, self.reading), mask, self.classes)

    def prepared(self, dataset: Dataset) -> Dataset:
        """The dataset with this model's reading, which must fit it. If the model has no range, it is measured."""
        found = measured(replace(dataset, reading=self.reading, notes=()))
        refuse(found.faults)
        for note in found.notes:
            messages.print(note)
        return found

    def short_side(self, dataset: Dataset | None = None) -> int | None:
        return self.views.short_side or (dataset.short_side if dataset else None) or self.model.config.short_side

    def mask(self, pixels: Pixels, short_side: int | None) -> Array:
        """uint8 class ids at the image's own size."""
        ((_, mask),) = self._start([_sized(pixels, short_side)]).finish()
        return mask

    def map[R](self, finish: Callable[..., R], datasets: Sequence[Dataset], confidence: bool = False) -> Iterator[R]:
        """`finish(number, pixels, mask)` for every frame, in order. It runs on threads, as does decoding.

        With `confidence`, it also gets the probability of each pixel's class.
        """
        return _finished(finish, self._masks(self._read(datasets), confidence))

    def map_video[R](self, finish: Callable[..., R], video: Video, confidence: bool = False) -> Iterator[R]:
        """As `map`. The frames pass through, and only a few are in memory at a time."""

        def read(frame: Array) -> _Sized:
            image = to_rgb(chosen_bands(iter([frame]), self.reading.bands, video.path), None, video.path)
            return _sized(Pixels(image, None, None), self.short_side())

        return _finished(finish, self._masks(overlapped(read, video.frames(), lambda rgb: rgb.size // 3), confidence))

    def confident_masks(self, dataset: Dataset) -> Iterator[tuple[Pixels, Array, Array]]:
        """Every frame in order, with its mask and the probability of each pixel's class."""
        return self._masks(self._read([dataset]), with_confidence=True)

    def _masks(self, frames: Iterable[_Sized], with_confidence: bool) -> Iterator[Any]:
        """The device works on one batch while the next is gathered."""
        running: _Running | None = None
        for batch in self._batches(frames):
            finished = running.finish() if running else []
            running = self._start(batch, with_confidence)
            yield from finished
        if running:
            yield from running.finish()

    def _read(self, datasets: Sequence[Dataset]) -> Iterator[_Sized]:
        def read(place: tuple[Dataset, int]) -> tuple[Dataset, _Sized]:
            dataset, index = place
            return dataset, _sized(dataset.read(index), self.short_side(dataset))

        checked, near = None, self.model.config.near
        places = ((dataset, index) for dataset in datasets for index in range(len(dataset)))
        for dataset, frame in overlapped(read, places, lambda place: place[0].header(place[1]).pixel_count):
            if near and dataset is not checked and (metres := frame.shrunk.depth) is not None:
                valid = metres[metres > 0]
                check_depth_scale(dataset, valid, near)
                checked = dataset if valid.size else None
            yield frame

    def _batches(self, frames: Iterable[_Sized]) -> Iterator[list[_Sized]]:
        """Only neighbours of one size share a batch, because padding would change what attention sees."""
        for ((height, width), shrunk), alike in groupby(frames, lambda frame: frame.sizes):
            count = min(self._network.batch_size(*shrunk), max(1, MAX_BATCH_PIXELS // (height * width)))
            while batch := list(islice(alike, count)):
                yield batch

    @torch.inference_mode()
    @if_out_of_memory(OUT_OF_MEMORY)
    def _start(self, frames: list[_Sized], with_confidence: bool = False) -> _Running:
        planes = {"image": [frame.shrunk.image for frame in frames]}
        if metres := [frame.shrunk.depth for frame in frames if frame.shrunk.depth is not None]:
            planes["metres"] = metres
        batch = {name: torch.from_numpy(np.stack(arrays)).to(self.runtime.device) for name, arrays in planes.items()}
        logits = self._network.logits(batch)
        size = frames[0].sizes[0]
        masks, confidences = (
            sk.upsampled_confidence(logits, size) if with_confidence else (sk.upsampled_argmax(logits, size), None)
        )
        return _Running([frame.pixels for frame in frames], masks, confidences, logits.sum(dtype=torch.float32))


def runtime_and_views(options: dict[str, Any]) -> tuple[Runtime, Views]:
    given = parsed(declared(DeviceConfig, Views), options)
    where = DeviceConfig(**{name: given.pop(name) for name in declared(DeviceConfig) if name in given})
    return for_inference(where.device, where.precision), Views(**given)


def _finished[R](finish: Callable[..., R], masked: Iterable[tuple[Any, ...]]) -> Iterator[R]:
    numbered: Iterator[tuple[Any, ...]] = ((number, *frame) for number, frame in enumerate(masked))
    return overlapped(lambda frame: finish(*frame), numbered, lambda frame: frame[2].size)


def _sized(pixels: Pixels, short_side: int | None) -> _Sized:
    return _Sized(pixels, resize(pixels._replace(label=None), working_size(pixels.image.shape[:2], short_side)))

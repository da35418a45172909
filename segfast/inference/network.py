"""The one place where the model is called: from a batch of 8-bit images to logits."""

from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from segfast_kernels.products.constants import Constants

from .. import graphs, self_check
from ..models.precision import cast_matrices
from ..models.segmenter import Segmenter
from ..runtime import DTYPES, Runtime
from .views import CELL, Views, cells

Batch = dict[str, Tensor]  # "image": (batch, H, W, 3) uint8; for an RGB-D model, "metres": (batch, H, W)

# A GPU needs several frames to fill it. A CPU is quickest while the activations stay in its caches.
GPU_BATCH_PIXELS = 8 * 512 * 1024
CPU_BATCH_PIXELS = 256 * 512
MAX_BATCH = 16
TRIAL_SIZE = (301, 533)


class Network:
    def __init__(self, model: Segmenter, runtime: Runtime, views: Views) -> None:
        self.views, self.scale = views, model.config.scale
        self.batch_pixels = GPU_BATCH_PIXELS if runtime.device.type == "cuda" else CPU_BATCH_PIXELS
        model.to(runtime.device).eval()
        cast_matrices(model, DTYPES[runtime.precision])
        if model.fused and self_check.is_needed(runtime.device):
            _try_out(model, runtime)
        self.forward = graphs.Replayed(partial(_unchanging, Constants(model.parameters()), model, runtime, views.flip))

    def batch_size(self, height: int, width: int) -> int:
        fitting = int(self.batch_pixels / (height * width * self.scale**2 * (1 + self.views.flip)))
        return self.views.batch_size or min(max(1, fitting), MAX_BATCH)

    def logits(self, batch: Batch) -> Tensor:
        """(batch, classes, H / 4, W / 4). Where windows overlap, their mean."""
        frames, height, width, _ = batch["image"].shape
        windows = self.views.windows(height, width, self.scale)
        if len(windows) == 1:
            return self.forward(batch)["logits"]

        at_once = max(1, self.batch_size(*(span.stop for span in windows[0])) // frames)
        groups = (windows[first : first + at_once] for first in range(0, len(windows), at_once))
        parts = chain.from_iterable(self.forward(_cut(batch, group))["logits"].split(frames) for group in groups)
        # Windows are joined at the logits' own stride, in a sixteenth of the memory.
        counts = torch.zeros(cells(height), cells(width), device=batch["image"].device)
        total = None
        for window, part in zip(windows, parts, strict=True):
            rows, columns = (slice(span.start // CELL, cells(span.stop)) for span in window)
            total = counts.new_zeros(*part.shape[:2], *counts.shape) if total is None else total
            total[:, :, rows, columns] += part
            counts[rows, columns] += 1
        assert total is not None
        return total.div_(counts)


def _cut(batch: Batch, windows: list[tuple[slice, slice]]) -> Batch:
    return {name: torch.cat([planes[:, rows, columns] for rows, columns in windows]) for name, planes in batch.items()}


def _unchanging(constants: Constants, *arguments: Any) -> dict[str, Tensor]:
    with constants.assumed():
        return _forward(*arguments)


def _forward(model: Segmenter, runtime: Runtime, flip: bool, batch: Batch) -> dict[str, Tensor]:
    if flip:
        batch = {name: torch.cat([planes, planes.flip(2)]) for name, planes in batch.items()}
    images = model.normalise(batch["image"].permute(0, 3, 1, 2))
    depth = model.inverse_depth(batch["metres"][:, None]) if "metres" in batch else None
    with runtime.arithmetic():
        logits = model(images, depth)
    if flip:
        straight, mirrored = logits.float().chunk(2)
        logits = (straight + mirrored.flip(3)) / 2
    return {"logits": logits}


@torch.inference_mode()
def _try_out(model: Segmenter, runtime: Runtime) -> None:
    """The self-check. The kernels are built for no image size in particular, so one odd size stands for all."""
    verdict = self_check.Verdict(repr(("inference", model.config, runtime.precision)), runtime.device)
    if not verdict.is_known:
        forward = partial(_forward, model, runtime, False)
        first, second = (_noise(model.config.takes_depth, runtime.device, seed) for seed in (1, 2))
        with verdict.being_found():
            verdict.try_kernels(lambda: model.ops.upsampled_argmax(forward(first)["logits"], TRIAL_SIZE), False)
            if graphs.can_record(runtime.device):
                with verdict.trying_the_graph():
                    verdict.compare_replay(graphs.Captured(forward, first, runtime.device)(second), forward(second))
    verdict.announce()


def _noise(with_depth: bool, device: torch.device, seed: int) -> Batch:
    generator = torch.Generator().manual_seed(seed)
    image = torch.randint(256, (2, *TRIAL_SIZE, 3), dtype=torch.uint8, generator=generator).to(device)
    return {"image": image} | ({"metres": image[..., 0].float()} if with_depth else {})

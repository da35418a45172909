"""Each kernel's candidate tiles, timed over the calls that a MemCDT step on MiT-B5 makes."""

from dataclasses import replace
from functools import partial

import pytest
import torch

import segfast_kernels as sk
from benchmarks.operands import BLOCK_OPS, BRANCHES, assert_near, call_of
from benchmarks.sizes import DEVICE, Job, unless_rehearsing
from benchmarks.tiles import neighbours
from benchmarks.timing import replayed
from segfast.models.config import ENCODERS
from segfast_kernels import backends
from segfast_kernels.launching import tiles
from segfast_kernels.tile_table import TILES

if backends.architecture(DEVICE) == "interpreter":
    from tests.support import interpreter

    interpreter.support_bfloat16()

JOB = unless_rehearsing(Job(), Job("mit_tiny", 1, 32, 64))
# A family's ops, each with its calls in a block, or else in a step.
WORK = {
    "attention": {"cross_domain_attention": 1},
    "layer_norm": {"add_layer_norm": 2},
    "depthwise": {"depthwise_gelu": 1, "depthwise_norm_relu": 9},
    "batch_norm": {"batch_norm_relu": 15, "depthwise_norm_relu": 9},
    "resize": {"upsampled_cat": 3, "upsampled_sum": 1},
    "losses": {"upsampled_cross_entropy": 3, "upsampled_confidence": 1},
}


def workload(kernel):
    """For each op and shape, its calls. The encoder's blocks see all three branches at once."""
    (work,) = (work for family, work in WORK.items() if kernel.startswith(family))
    for name, count in work.items():
        job = replace(JOB, batch=3 * JOB.batch) if name in BLOCK_OPS and name not in BRANCHES else JOB
        for stage, blocks in enumerate(ENCODERS[job.encoder].depths if name in BLOCK_OPS else [1]):
            repeats = unless_rehearsing(count * blocks, 1)
            yield [partial(call_of(name, job, stage), getattr(sk, name)) for _ in range(repeats)]


def on_poisoned_memory(call):
    """Or what a tile fails to write could still hold the last call's answer."""
    torch.use_deterministic_algorithms(True)  # which fills new tensors with NaN
    try:
        return call()
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.tiles
@pytest.mark.skipif(backends.triton_obstacle(DEVICE) is not None, reason="needs a GPU")
@pytest.mark.parametrize(
    ("kernel", "change"),
    [
        (kernel, change)
        for kernel, tile in TILES["default"].items()
        for change in [*neighbours(tile)][: unless_rehearsing(None, 2)]
    ],
)
def test_tile(measure, monkeypatch, kernel, change):
    """A candidate must give what the current tile does, which the tests hold to the plain definition."""
    architecture, tile = backends.architecture(DEVICE), neighbours(tiles(kernel, DEVICE))[change]
    shapes = list(workload(kernel))
    expected = [calls[0]() for calls in shapes]
    monkeypatch.setitem(TILES, architecture, TILES.get(architecture, {}) | {kernel: tile})
    for calls, wanted in zip(shapes, expected, strict=True):
        assert_near(on_poisoned_memory(calls[0]), wanted, 0.01)
    run, count = replayed([call for calls in shapes for call in calls])
    measure("tiles", kernel, change, run, count / sum(map(len, shapes)), architecture=architecture, tile=tile)

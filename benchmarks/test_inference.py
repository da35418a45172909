"""A forward pass, from 8-bit images on the device to logits. The peers' weights are cast once."""

from functools import partial

import pytest
import torch

import segfast
from benchmarks import peers, tuned
from benchmarks.operands import assert_near
from benchmarks.results import OURS
from benchmarks.sizes import DEVICE, FUSED, ON_GPU, RESNET, TINY_JOBS, VIT, Job, sized, variations
from benchmarks.timing import Entrant, replayed
from segfast.graphs import FIRST_PATIENCE
from segfast.inference.network import Network
from segfast.inference.views import Views
from segfast.runtime import DTYPES, Runtime, for_inference

JOBS = sized(
    [Job("mit_b2", 1, 512, 1024), Job(VIT, 1, 518, 518), Job(VIT, 8, 518, 518), Job(RESNET, 1, 512, 1024)],
    [
        *(Job(VIT, 1, *size) for size in ((196, 252), (392, 518))),
        *(Job(name, 1, *size) for name in (RESNET, "mit_b0", "mit_b2") for size in ((192, 256), (512, 768))),
    ],
    TINY_JOBS,
)
DEFAULT_PRECISION = for_inference("auto").precision
PRECISIONS = list(dict.fromkeys([DEFAULT_PRECISION, FUSED.precision]))


@torch.no_grad()
def race_forward(race, table, job, precision, compiled=False):
    """On a GPU, a compiled model is also replayed from a graph."""
    torch.compiler.reset()
    images = torch.randint(256, (job.batch, job.height, job.width, 3), dtype=torch.uint8, device=DEVICE)
    plain, dtype = segfast.load(peers.weights(job), fused=False).to(DEVICE), DTYPES[precision]
    normalise, expected = plain.normalise, plain(plain.normalise(images[:1].permute(0, 3, 1, 2)))

    def enter(contender):
        if contender == OURS:
            network = Network(segfast.load(peers.weights(job)), Runtime(DEVICE, precision), Views())
            forward = partial(network.logits, {"image": images})
            for _ in range(FIRST_PATIENCE * ON_GPU):  # after which it has its graph
                forward()
        else:
            model = peers.model(contender, job).to(DEVICE, dtype)

            def forward():
                return model(normalise(images.permute(0, 3, 1, 2)).to(dtype))

            peers.choose_attention(model, forward)

        if is_compiled := "compiled" in contender:
            peers.compile_in_place(model)
        with tuned.freezing():
            assert_near([forward()[:1]], [expected], 1e-3 if precision == "fp32" and not ON_GPU else 0.05)
            return Entrant(*replayed([forward]), tuned.freezing) if is_compiled else Entrant(forward)

    race(table, f"{job}, {precision}", [OURS, *peers.names(job, compiled)], enter, **peers.work(job))


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["eager", "compiled"])
@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("job", JOBS, ids=str)
def test_forward(race, job, precision, compiled):
    race_forward(race, "inference", job, precision, compiled)


@pytest.mark.wide
@pytest.mark.parametrize("job", variations(Job("mit_b0", 1, 256, 256), batches=(4, 16)), ids=str)
def test_on_other_jobs(race, job):
    race_forward(race, "wide-inference", job, DEFAULT_PRECISION)

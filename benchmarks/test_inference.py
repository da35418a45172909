"""A SegFormer's forward pass, from 8-bit images on the device to logits. The peers' weights are cast once."""

from dataclasses import replace
from functools import partial

import pytest
import torch

import segfast
from benchmarks import peers, tuned
from benchmarks.operands import assert_near
from benchmarks.results import OURS
from benchmarks.sizes import DEVICE, FUSED, ON_GPU, TINY, Job, unless_rehearsing, variations
from benchmarks.timing import replayed
from segfast.graphs import FIRST_PATIENCE
from segfast.inference.network import Network
from segfast.inference.views import Views
from segfast.runtime import DTYPES, Runtime, for_inference

JOB = unless_rehearsing(Job("mit_b2", 1, 512, 1024), TINY)
DEFAULT_PRECISION = for_inference("auto").precision
PRECISIONS = list(dict.fromkeys([DEFAULT_PRECISION, FUSED.precision]))


@torch.no_grad()
def time_forward(measure, table, job, precision, contender):
    ours = segfast.load(peers.weights(job)).to(DEVICE)
    images = torch.randint(256, (job.batch, job.height, job.width, 3), dtype=torch.uint8, device=DEVICE)
    normalise, planes = ours.normalise, images.permute(0, 3, 1, 2)
    expected = segfast.load(peers.weights(job), fused=False).to(DEVICE)(normalise(planes[:1, :, :128, :128]))

    if contender == OURS:
        network = Network(ours, Runtime(DEVICE, precision), Views())

        def forward(images):
            return network.logits({"image": images})
    else:
        del ours
        model = peers.model(contender.removeprefix("compiled "), job).to(DEVICE, DTYPES[precision])

        def forward(images):
            return model(normalise(images.permute(0, 3, 1, 2)).to(DTYPES[precision]))

    assert_near([forward(images[:1, :128, :128])], [expected], 1e-3 if precision == "fp32" and not ON_GPU else 0.05)
    run = [partial(forward, images)]
    if "compiled" in contender:
        model = tuned.compiled(model, afresh=True, fullgraph=False)
        forward(images)
        run = replayed(run)
    for _ in range(FIRST_PATIENCE * ON_GPU):  # after which segfast has its graph
        forward(images)
    measure(table, f"{job}, {precision}", contender, *run)


@pytest.mark.parametrize("contender", [OURS, *peers.NAMES])
@pytest.mark.parametrize("precision", PRECISIONS)
def test_forward(measure, precision, contender):
    time_forward(measure, "inference", JOB, precision, contender)


@pytest.mark.slow
@pytest.mark.parametrize("contender", [OURS, "compiled transformers"])
def test_against_the_compiler(measure, contender):
    """On a GPU, the compiled model is also replayed from a graph."""
    job = JOB if ON_GPU else replace(JOB, encoder="mit_b0")
    time_forward(measure, "compiled-inference", job, DEFAULT_PRECISION, contender)


@pytest.mark.wide
@pytest.mark.parametrize("contender", [OURS, *peers.NAMES])
@pytest.mark.parametrize("job", variations(Job("mit_b0", 1, 256, 256), batches=(4, 16)), ids=str)
def test_on_other_jobs(measure, job, contender):
    time_forward(measure, "wide-inference", job, DEFAULT_PRECISION, contender)

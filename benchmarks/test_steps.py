"""Whole training steps, from a batch on the host to updated weights."""

import time
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from unittest import mock

import pytest
import torch
from torch.nn.functional import cross_entropy, interpolate

import segfast
import segfast_kernels as sk
from benchmarks import peers, tuned
from benchmarks.recipes import METHODS, SELF_TRAINING, method_and_batch
from benchmarks.results import OURS
from benchmarks.sizes import DEVICE, FUSED, ON_GPU, TINY, Job, sized, unless_rehearsing
from segfast.methods.samples import sample_batch
from segfast.methods.supervised import Supervised
from segfast.models.heads import Head
from segfast.models.segmenter import Segmenter
from segfast.runtime import Runtime
from segfast.training.config import OptimiserConfig
from segfast.training.stepper import Stepper
from segfast_kernels import backends

JOB = sized(Job(), Job("mit_b0", 2, 256, 256), replace(TINY, encoder="mit_tiny"))
HEADLINE_JOB = sized(JOB, Job("mit_b5", 2, 256, 256), JOB)
STEP, LR = 500, 6e-5
OPTIMISER = OptimiserConfig(2 * STEP, LR, warm_up=STEP // 5)
TOLERANCE = 0.05


class OnPlainOps(Segmenter):
    ops = sk.reference


@dataclass(frozen=True)
class Way:
    """How a step is taken. The defaults are --fused."""

    model: type = Segmenter
    precision: str = FUSED.precision
    fused: bool = True
    lean: bool = False
    graph: bool = ON_GPU
    fold: bool = True
    withheld: tuple = ()
    compiles: bool = False


PLAIN = Way(fused=False, graph=False, fold=False)
WAYS = {
    OURS: Way(),
    f"{OURS}, lean": Way(lean=True),
    "plain": replace(PLAIN, precision="fp32"),
    "plain, equal precision": PLAIN,
    "tuned PyTorch": replace(PLAIN, model=tuned.OnRivals, graph=ON_GPU, compiles=True),
}
IN_FP32 = {
    OURS: Way(),
    "plain": PLAIN,
    "tuned, eager": replace(PLAIN, model=tuned.OnRivals),
    "tuned PyTorch": WAYS["tuned PyTorch"],
}


def techniques():
    """Each adds to the last. The graph comes early, because Python's launches would hide what the kernels gain."""
    ways = {name: WAYS[name] for name in ("plain", "plain, equal precision")}
    ways[f"{OURS}, + branches as one batch"] = way = replace(PLAIN, model=OnPlainOps, fused=True)
    if ON_GPU:
        ways[f"{OURS}, + one CUDA graph"] = way = replace(way, graph=True)
    ways[f"{OURS}, + folded head"] = replace(way, fold=True)
    if not ON_GPU:
        return ways | {OURS: Way()}
    ways[f"{OURS}, + SDPA"] = Way(withheld=backends.TRITON_OPS)
    for count, family in enumerate(backends.TRITON_OPS[:-1], 1):
        ways[f"{OURS}, + {family} kernels"] = Way(withheld=backends.TRITON_OPS[count:])
    return ways | {OURS: Way(), f"{OURS}, all but the graph": Way(graph=False)}


def pinned(batch):
    return {name: value.pin_memory() if ON_GPU else value for name, value in batch.items()}


def time_step(measure, agree, table, recipe, job, contender, way, once=False):
    method, batch = method_and_batch(recipe, job.encoder, job.height, way.fused, model=way.model, device=DEVICE)
    method.lean, batch = way.lean, pinned(batch)
    for head in (module for module in method.modules() if isinstance(module, Head)):
        head.fold = way.fold
    stepper = Stepper(method, Runtime(DEVICE, way.precision), OPTIMISER)
    stepper.captures &= way.graph
    with (
        mock.patch.dict(backends.withheld, dict.fromkeys(way.withheld, "it is the next technique")),
        tuned.tuning(stepper, job) if way.compiles else nullcontext(),
    ):
        loss, gradient = stepper(STEP, batch)["loss"].item(), stepper.optimiser.gradients.values.norm().item()
        case = f"{recipe}, {job.encoder}, crop {job.height}"
        measure(table, case, contender, partial(stepper, STEP, batch), once=once, loss=loss, gradient_norm=gradient)
    stepper.check_finite(STEP)
    assert (stepper.graph is not None) == way.graph
    agree((table, case, "loss"), loss, TOLERANCE)
    # A random teacher's classes are near ties, which rounding decides. fp16's first gradients overflow by design.
    if recipe != "misfit-adapt" and way.precision != "fp16":
        agree((table, case, "gradient"), gradient, 2 * TOLERANCE)


@pytest.mark.parametrize(
    ("recipe", "contender"),
    [
        (recipe, contender)
        for recipe in sorted(METHODS, key="memcdt".__ne__)
        for contender in WAYS
        if "tuned" not in contender and (recipe in SELF_TRAINING or "lean" not in contender)
    ],
)
def test_step(measure, agree, recipe, contender):
    time_step(measure, agree, "steps", recipe, JOB, contender, WAYS[contender])


@pytest.mark.parametrize("contender", techniques())
def test_technique(measure, agree, contender):
    time_step(measure, agree, "techniques", "memcdt", HEADLINE_JOB, contender, techniques()[contender])


@pytest.mark.slow
@pytest.mark.parametrize("contender", [OURS, "tuned PyTorch"])
@pytest.mark.parametrize("recipe", sized(sorted(METHODS, key="memcdt".__ne__), ["memcdt"], METHODS))
def test_against_the_compiler(measure, agree, recipe, contender):
    time_step(measure, agree, "tuned-steps", recipe, JOB, contender, WAYS[contender])


@pytest.mark.slow
@pytest.mark.skipif(ON_GPU, reason="for a CPU")
@pytest.mark.benchmark(timer=time.process_time)
@pytest.mark.parametrize(
    ("encoder", "recipe", "contender"),
    [
        (encoder, recipe, contender)
        for encoder in unless_rehearsing(["mit_b0", "mit_b2", "mit_b5"], ["mit_tiny"])
        for recipe in METHODS
        for contender in IN_FP32
        if encoder != "mit_b5" or recipe in SELF_TRAINING
    ],
)
def test_on_one_core(measure, agree, request, encoder, recipe, contender):
    """In fp32, and by the process's own CPU time, which other work on the machine hardly moves."""
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)
    job, way = replace(JOB, encoder=encoder), replace(IN_FP32[contender], precision="fp32")
    time_step(measure, agree, "one-core", recipe, job, contender, way, once=encoder != JOB.encoder)


@pytest.mark.wide
@pytest.mark.parametrize("contender", [OURS, *peers.NAMES])
@pytest.mark.parametrize("encoder", sized(["mit_b0", "mit_b2", "mit_b5"], ["mit_b0", "mit_b2"], ["mit_b0"]))
def test_against_peers(measure, agree, encoder, contender):
    """Supervised SegFormer. The peers run under autocast with fused AdamW, and are spared the augmentation."""
    job = replace(JOB, encoder=encoder, batch=4)
    method = Supervised(segfast.load(peers.weights(job)))
    batch = sample_batch(method, job.batch, job.height)
    batch = pinned({name: value for name, value in batch.items() if not name.startswith("target")})
    if contender == OURS:
        step = partial(Stepper(method, FUSED, OPTIMISER), STEP, batch)
    else:
        model, normalise = peers.model(contender, job).to(DEVICE).train(), method.student.normalise.to(DEVICE)
        optimiser = torch.optim.AdamW(model.parameters(), LR, fused=True)

        def step():
            images, labels = (batch[f"source_{name}"].to(DEVICE, non_blocking=True) for name in ("image", "label"))
            with FUSED.autocast():
                logits = model(normalise(images))
            loss = cross_entropy(interpolate(logits.float(), labels.shape[1:], mode="bilinear"), labels.long())
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            return {"loss": loss}

    loss = step()["loss"].item()
    measure("peer-steps", job, contender, step)
    agree(job, loss, TOLERANCE)

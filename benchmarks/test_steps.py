"""Whole training steps, from a batch on the host to updated weights."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial

import pytest
import torch

import segfast_kernels as sk
from benchmarks import rivals, tuned
from benchmarks.products import Products
from benchmarks.recipes import METHODS, OTHER_METHODS, SELF_TRAINING, method_and_batch
from benchmarks.results import OURS
from benchmarks.sizes import DEVICE, FUSED, ON_GPU, REHEARSING, TINY, TINY_JOBS, VIT, Job, sized, unless_rehearsing
from benchmarks.timing import Entrant
from segfast.models.heads import Head
from segfast.models.segmenter import Segmenter
from segfast.runtime import Runtime
from segfast.training.config import OptimiserConfig
from segfast.training.stepper import Stepper
from segfast_kernels import backends

JOB = sized(Job(), Job("mit_b0", 2, 256, 256), replace(TINY, encoder="mit_tiny"))
HEADLINE_JOB = sized(JOB, Job("mit_b5", 2, 256, 256), JOB)
DEFAULT_JOBS = sized([Job(VIT, 2, 182, 182), Job("dinov2_b", 2, 560, 560)], [Job(VIT, 2, 182, 182)], TINY_JOBS[1:2])
RECIPES = sorted(METHODS, key="memcdt".__ne__)
ONE_CORE_CASES = [
    (encoder, recipe)
    for encoder in unless_rehearsing(["mit_b0", "mit_b2", "mit_b5"], ["mit_tiny"])
    for recipe in RECIPES
    if encoder != "mit_b5" or recipe in SELF_TRAINING
]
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
TUNED = replace(PLAIN, model=tuned.OnRivals, graph=ON_GPU, compiles=True)
WAYS = {
    OURS: Way(),
    f"{OURS}, lean": Way(lean=True),
    "plain": replace(PLAIN, precision="fp32"),
    "plain, equal precision": PLAIN,
}
ON_ONE_CORE = {OURS: Way(), "plain": PLAIN, "tuned, eager": replace(TUNED, compiles=False), "tuned, compiled": TUNED}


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


def case_of(recipe, job):
    return f"{recipe}, {job.encoder}, crop {job.height}"


def pinned(batch):
    return {name: value.pin_memory() if ON_GPU else value for name, value in batch.items()}


def enter(agree, table, recipe, job, way):
    method, batch = method_and_batch(recipe, job.encoder, job.height, way.fused, model=way.model, device=DEVICE)
    method.lean, batch = way.lean, pinned(batch)
    for head in (module for module in method.modules() if isinstance(module, Head)):
        head.fold = way.fold
    stepper = Stepper(method, Runtime(DEVICE, way.precision), OPTIMISER)
    stepper.captures = way.graph
    inside = nullcontext
    if way.model is tuned.OnRivals:
        inside = tuned.tune(stepper, job) if way.compiles else partial(rivals.attending, "quickest")
    elif way.withheld:
        inside = partial(backends.withholding, dict.fromkeys(way.withheld, "it is the next technique"))
    with inside():
        loss, gradient = stepper(STEP, batch)["loss"].item(), stepper.optimiser.gradients.values.norm().item()
    stepper.check_finite(STEP)
    assert (stepper.graph is not None) == way.graph
    agree((table, recipe, job, "loss"), loss, TOLERANCE)
    # A random teacher's classes are near ties, which rounding decides. fp16's first gradients overflow by design.
    if recipe != "misfit-adapt" and way.precision != "fp16":
        agree((table, recipe, job, "gradient"), gradient, 2 * TOLERANCE)
    return Entrant(partial(stepper, STEP, batch), inside=inside, figures={"loss": loss, "gradient_norm": gradient})


@pytest.fixture
def race_steps(race, agree):
    def time(table, recipe, job, ways):
        race(table, case_of(recipe, job), ways, lambda name: enter(agree, table, recipe, job, ways[name]))

    return time


@pytest.mark.parametrize("recipe", RECIPES)
def test_step(race_steps, recipe):
    ways = {name: way for name, way in WAYS.items() if recipe in SELF_TRAINING or not way.lean}
    race_steps("steps", recipe, JOB, ways)


@pytest.mark.parametrize("job", DEFAULT_JOBS, ids=str)
def test_default_recipe(race_steps, job):
    race_steps("steps", "adapt", job, {name: way for name, way in WAYS.items() if not way.lean})


@pytest.mark.parametrize("recipe", [recipe for recipe in OTHER_METHODS if recipe != "adapt"])
def test_other_recipe(race_steps, recipe):
    race_steps("steps", recipe, JOB, {name: WAYS[name] for name in (OURS, "plain")})


@pytest.mark.parametrize("names", [[name] for name in techniques()] if ON_GPU else [list(techniques())], ids=", ".join)
def test_technique(race_steps, names):
    """A GPU has no room for a dozen graphs at once, so there they follow each other."""
    race_steps("techniques", "memcdt", HEADLINE_JOB, {name: techniques()[name] for name in names})


@pytest.mark.slow
@pytest.mark.skipif(not (ON_GPU or REHEARSING), reason="a CPU's is test_on_one_core")
@pytest.mark.parametrize("recipe", RECIPES)
def test_against_the_compiler(race_steps, recipe):
    race_steps("tuned-steps", recipe, JOB, {OURS: Way(), "tuned, compiled": TUNED})


@pytest.mark.slow
@pytest.mark.skipif(ON_GPU, reason="for a CPU")
@pytest.mark.parametrize(("encoder", "recipe"), ONE_CORE_CASES)
def test_on_one_core(race_steps, request, encoder, recipe):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)
    in_fp32 = {name: replace(way, precision="fp32") for name, way in ON_ONE_CORE.items()}
    race_steps("one-core", recipe, replace(JOB, encoder=encoder), in_fp32)


@pytest.mark.slow
@pytest.mark.skipif(ON_GPU, reason="for a CPU")
@pytest.mark.parametrize(("encoder", "recipe"), ONE_CORE_CASES)
def test_products_on_one_core(record, agree, encoder, recipe):
    job = replace(JOB, encoder=encoder)
    with Products() as counted:
        enter(agree, "products", recipe, job, Way(precision="fp32"))  # which takes one step
    record("products", case_of(recipe, job), "counted", flops=counted.flops)

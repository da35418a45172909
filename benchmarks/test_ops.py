"""Each attention, layer and loss op, forward and backward, in the fused trainer's precision."""

import re
import subprocess
import sys
from functools import partial

import pytest
import torch

import segfast_kernels as sk
from benchmarks import rivals, tuned
from benchmarks.operands import BLOCK_OPS, BRANCHES, HEAD_OPS, LOSS_OPS, assert_near, call_of, matrix_flops
from benchmarks.results import OURS
from benchmarks.sizes import DEVICE, FUSED, ON_GPU, TINY, Job, sized, unless_rehearsing, variations
from benchmarks.timing import Entrant, input_sets, replayed, seconds_of
from segfast.models.config import ENCODERS
from segfast.runtime import DTYPES
from segfast_kernels.dispatch import OPS as OPS_BY_NAME
from tests.support.devices import needs_kernel

JOB = unless_rehearsing(Job(), TINY)
OPS = (*BLOCK_OPS, *HEAD_OPS, *LOSS_OPS)
TOLERANCE = 0.1  # in bf16, rounding moves a few inputs across ReLU's corner, and a gradient by several per cent


def cases(stages):
    return [
        pytest.param(name, stage, id=f"{name}-stage{stage + 1}")
        for name in OPS
        for stage in (stages if name in BLOCK_OPS else [0])
    ]


def eager(name):
    return [OURS, "plain", *(rivals.SDPA_BACKENDS if name in BRANCHES else ())]


def compiled(name):
    return [OURS, "compiled plain", *["compiled sdpa"] * (name in BRANCHES and ON_GPU)]


def race_op(race, table, case, name, job, stage, contenders):
    if ON_GPU:
        needs_kernel(OPS_BY_NAME[name].backends[0].kernels[0])
    torch.compiler.reset()

    def enter(contender):
        op = getattr(sk if contender == OURS else sk.reference if "plain" in contender else rivals, name)
        op = tuned.compiled(op) if "compiled" in contender else op
        call, inside = call_of(name, job, stage), partial(rivals.attending, contender)
        with inside():
            try:
                found = call(op)
            except RuntimeError:
                if contender in rivals.SDPA_BACKENDS:
                    pytest.skip(f"{contender} refuses these shapes")
                raise
            assert_near(found, call.in_fp32()(getattr(sk.reference, name)), TOLERANCE)
            read = [*call.tensors(), *(call.d_outputs or ())]
            figures = {"bytes": sum(each.nbytes for each in (*read, *found)), "flops": matrix_flops(name, call)}
            calls = [call, *(call_of(name, job, stage) for _ in range(input_sets(sum(x.nbytes for x in read)) - 1))]
            return Entrant(*replayed([partial(each, op) for each in calls]), inside, figures=figures)

    race(table, case, contenders, enter, blocks=ENCODERS[job.encoder].depths[stage])


def staged(name, stage):
    return f"{name}, stage {stage + 1}" if name in BLOCK_OPS else name


def test_ceiling_of_memory(measure):
    source = torch.rand(sized(2**28, 2**26, 2**10), device=DEVICE)
    copy = partial(torch.empty_like(source).copy_, source)
    measure("ceilings", "copy", OURS, *replayed([copy]), bytes=2 * source.nbytes)


@pytest.mark.parametrize("precision", dict.fromkeys([FUSED.precision, "fp32"]))
def test_ceiling_of_arithmetic(measure, precision):
    """Through the quickest library that the device has, at the side that suits it best."""

    def product(side):
        return partial(sk.linear, *torch.randn(2, side, side, device=DEVICE, dtype=DTYPES[precision]))

    def rate(side):
        run = product(side)
        return side**3 / min(seconds_of(run) for _ in range(5))

    side = max(sized([8192], [480, 720, 960, 1200, 1536], [64]), key=rate)
    measure("ceilings", f"matrix product, {precision}", OURS, *replayed([product(side)]), flops=2 * side**3)


@pytest.mark.parametrize(("name", "stage"), cases(range(4)))
def test_op(race, name, stage):
    race_op(race, "attention" if name in BRANCHES else "layers", staged(name, stage), name, JOB, stage, eager(name))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "stage"), cases(sized(range(4), [2], [2])))
def test_against_the_compiler(race, name, stage):
    race_op(race, "compiled-ops", staged(name, stage), name, JOB, stage, compiled(name))


@pytest.mark.wide
@pytest.mark.parametrize(
    ("name", "job"),
    [
        (name, job)
        for name in OPS
        for job in variations(
            Job("mit_b1", 2, 256, 256),  # B1 to B5 have the same widths
            encoders=[0] * (name in BLOCK_OPS),
            batches=(1, 16),
            sides=(128, 1024),
            classes=(2, 150) * (name in LOSS_OPS),
        )
    ],
    ids=str,
)
def test_on_other_shapes(race, name, job):
    race_op(race, "wide-ops", f"{name}, {job}", name, job, 1, eager(name))


@pytest.mark.skipif(ON_GPU, reason="a GPU's host is timed with its steps")
def test_host_time(record):
    printed = subprocess.run([sys.executable, "-m", "benchmarks.host_time"], check=True, capture_output=True, text=True)
    for name, microseconds in re.findall(r"(\w+): ([\d.]+) µs", printed.stdout):
        record("host-time", name, seconds=float(microseconds) / 1e6)

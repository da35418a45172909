"""Each attention, layer and loss op, forward and backward, in the fused trainer's precision."""

from functools import partial

import pytest
import torch

import segfast_kernels as sk
from benchmarks import rivals, tuned
from benchmarks.operands import BLOCK_OPS, BRANCHES, HEAD_OPS, LOSS_OPS, assert_near, call_of, matrix_flops
from benchmarks.results import OURS
from benchmarks.sizes import DEVICE, DTYPE, ON_GPU, TINY, Job, sized, unless_rehearsing, variations
from benchmarks.timing import input_sets, replayed
from segfast.models.config import ENCODERS
from segfast_kernels.dispatch import OPS as OPS_BY_NAME
from tests.support.devices import needs_kernel

JOB = unless_rehearsing(Job(), TINY)
OPS = (*BLOCK_OPS, *HEAD_OPS, *LOSS_OPS)
TOLERANCE = 0.1  # in bf16, rounding moves a few inputs across ReLU's corner, and a gradient by several per cent


def cases(stages, contenders):
    return [
        pytest.param(name, stage, contender, id=f"{name}-stage{stage + 1}-{contender}")
        for name in OPS
        for stage in (stages if name in BLOCK_OPS else [0])
        for contender in contenders(name)
    ]


def eager(name):
    return [OURS, "plain", *(rivals.SDPA_BACKENDS if name in BRANCHES else ())]


def compiled(name):
    return [OURS, "compiled plain", *["compiled sdpa"] * (name in BRANCHES and ON_GPU)]


def time_op(measure, table, case, name, job, stage, contender):
    if ON_GPU and contender == OURS:
        needs_kernel(OPS_BY_NAME[name].backends[0].kernels[0])
    op = getattr(sk if contender == OURS else sk.reference if "plain" in contender else rivals, name)
    op = tuned.compiled(op, afresh=True) if "compiled" in contender else op
    call = call_of(name, job, stage)
    with rivals.attending(contender):
        found = call(op)
        assert_near(found, call.in_fp32()(getattr(sk.reference, name)), TOLERANCE)
        read = [*call.tensors(), *(call.d_outputs or ())]
        figures = {"bytes": sum(each.nbytes for each in (*read, *found)), "flops": matrix_flops(name, call)}
        calls = [call, *(call_of(name, job, stage) for _ in range(input_sets(sum(x.nbytes for x in read)) - 1))]
        blocks = ENCODERS[job.encoder].depths[stage]
        measure(table, case, contender, *replayed([partial(each, op) for each in calls]), blocks=blocks, **figures)


def staged(name, stage):
    return f"{name}, stage {stage + 1}" if name in BLOCK_OPS else name


def test_ceiling_of_memory(measure):
    source = torch.rand(sized(2**28, 2**26, 2**10), device=DEVICE)
    copy = partial(torch.empty_like(source).copy_, source)
    measure("ceilings", "copy", OURS, *replayed([copy]), bytes=2 * source.nbytes)


def test_ceiling_of_arithmetic(measure):
    side = sized(8192, 2048, 64)
    product = partial(torch.mm, *torch.randn(2, side, side, device=DEVICE, dtype=DTYPE))
    measure("ceilings", "matrix product", OURS, *replayed([product]), flops=2 * side**3)


@pytest.mark.parametrize(("name", "stage", "contender"), cases(range(4), eager))
def test_op(measure, name, stage, contender):
    time_op(measure, "attention" if name in BRANCHES else "layers", staged(name, stage), name, JOB, stage, contender)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "stage", "contender"), cases(sized(range(4), [2], [2]), compiled))
def test_against_the_compiler(measure, name, stage, contender):
    time_op(measure, "compiled-ops", staged(name, stage), name, JOB, stage, contender)


@pytest.mark.wide
@pytest.mark.parametrize(
    ("name", "job", "contender"),
    [
        (name, job, contender)
        for name in OPS
        for job in variations(
            Job("mit_b1", 2, 256, 256),  # B1 to B5 have the same widths
            encoders=[0] * (name in BLOCK_OPS),
            batches=(1, 16),
            sides=(128, 1024),
            classes=(2, 150) * (name in LOSS_OPS),
        )
        for contender in eager(name)
    ],
    ids=str,
)
def test_on_other_shapes(measure, name, job, contender):
    time_op(measure, "wide-ops", f"{name}, {job}", name, job, 1, contender)

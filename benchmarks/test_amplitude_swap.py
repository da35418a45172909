"""The amplitude swap in fp32, toward a stored style and toward an image for each source."""

import math
from functools import partial

import numpy as np
import pytest
import torch

import segfast_kernels as sk
from benchmarks import rivals, tuned
from benchmarks.operands import assert_near
from benchmarks.results import OURS
from benchmarks.sizes import DEVICE, ON_GPU, unless_rehearsing
from benchmarks.timing import Entrant, input_sets, replayed
from tests.support.devices import needs_kernel

OPS = {OURS: sk.amplitude_swap, "plain": sk.reference.amplitude_swap, "lean FFT": rivals.amplitude_swap}
SHAPE = unless_rehearsing((2, 3, 720, 1280), (2, 3, 100, 120))
PAPERS_BETAS = (0.01, 0.09)
OTHER_SHAPES = [(1, 3, 128, 128), (1, 3, 333, 517), (16, 3, 512, 512), (1, 3, 1052, 1914)][: unless_rehearsing(None, 1)]


def race_swap(race, table, shape, beta, toward, contenders):
    if ON_GPU:
        needs_kernel("amplitude swap")
    torch.compiler.reset()
    case = f"β = {beta}, {shape[0]} of {shape[3]}×{shape[2]}, toward {toward}"
    moved = (2 if toward == "a style" else 3) * 4 * math.prod(shape)
    race(table, case, contenders, partial(enter, shape, beta, toward), bytes=moved, flops=0)


def enter(shape, beta, toward, contender):
    def images(brightest):
        return brightest * (0.5 + torch.rand(shape, device=DEVICE) / 2)

    def arguments():
        target = images(0.4)
        if toward == "a style":  # each in the layout that suits it
            target = sk.amplitude_style(target, beta)
            target = target if contender == OURS else sk.Style(target.amplitude.contiguous())
        return images(0.8), target, beta

    source, target, _ = first = arguments()
    expected = sk.reference.amplitude_swap(*first)
    if contender == "albumentations":  # on the host, and its window is a bin short on one side of each axis
        if beta * min(shape[2:]) < 2:
            pytest.skip("albumentations' window misses the mean at this size")
        swap = pytest.importorskip("albumentations.augmentations.mixing.domain_adaptation").fourier_domain_adaptation
        pairs = [[image.permute(1, 2, 0).contiguous().cpu().numpy() for image in each] for each in (source, target)]
        run = [lambda: [swap(*pair, beta) for pair in zip(*pairs, strict=True)]]
        assert_near([torch.from_numpy(np.stack(run[0]())).permute(0, 3, 1, 2)], [expected.cpu()], 0.1)
    else:
        op = OPS.get(contender) or tuned.compiled(rivals.amplitude_swap, fullgraph=False)
        assert_near([op(*first)], [expected], 1e-3)
        run = replayed([partial(op, *arguments()) for _ in range(input_sets(source.nbytes))])
    return Entrant(*run)


@pytest.mark.parametrize("beta", [*PAPERS_BETAS, 0.25, 1])
@pytest.mark.parametrize("toward", ["a style", "images"])
def test_swap(race, toward, beta):
    race_swap(race, "amplitude", SHAPE, beta, toward, OPS)


@pytest.mark.slow
@pytest.mark.parametrize("beta", PAPERS_BETAS)
def test_against_the_compiler(race, beta):
    race_swap(race, "compiled-amplitude", SHAPE, beta, "a style", [OURS, "compiled lean FFT"])


@pytest.mark.wide
@pytest.mark.parametrize("beta", PAPERS_BETAS)
@pytest.mark.parametrize("shape", OTHER_SHAPES, ids=str)
def test_on_other_shapes(race, shape, beta):
    race_swap(race, "wide-amplitude", shape, beta, "images", [OURS, "lean FFT", "albumentations"])

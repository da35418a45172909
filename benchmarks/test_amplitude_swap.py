"""The amplitude swap in fp32, toward a stored style and toward an image for each source."""

from functools import partial

import pytest
import torch

import segfast_kernels as sk
from benchmarks import rivals
from benchmarks.timing import DEVICE, INPUT_SETS, MODES

SHAPES = [(2, 3, 720, 1280), (4, 3, 512, 512), (1, 3, 1052, 1914), (1, 3, 192, 256)]
CASES = [
    *((shape, beta, "style") for shape in SHAPES for beta in (0.01, 0.09)),
    *((SHAPES[0], beta, "style") for beta in (0.25, 0.5, 1)),
    *((SHAPES[0], beta, "images") for beta in (0.01, 0.09, 1)),
]
OPS = {"segfast": sk.amplitude_swap, "plain": sk.reference.amplitude_swap, "lean fft": rivals.amplitude_swap}


@pytest.mark.parametrize("contender", [*OPS, "compiled lean fft"])
@pytest.mark.parametrize(("shape", "beta", "kind"), CASES, ids=str)
@pytest.mark.parametrize("mode", MODES)
def test_amplitude_swap(measure, mode, shape, beta, kind, contender):
    op = OPS.get(contender) or torch.compile(rivals.amplitude_swap, dynamic=False)
    target = torch.rand(shape, device=DEVICE)
    if kind == "style":  # each in the layout that suits it
        target = sk.amplitude_style(target, beta)
        target = target if contender == "segfast" else sk.Style(target.amplitude.contiguous())
    calls = [partial(op, torch.rand(shape, device=DEVICE), target, beta) for _ in range(INPUT_SETS)]

    expected = sk.reference.amplitude_swap(*calls[0].args)
    assert (calls[0]() - expected).norm() < 0.01 * expected.norm(), "every contender does the same work"
    case = f"amplitude_swap, {mode}, {'×'.join(map(str, shape))}, {kind}, β = {beta}"
    measure(case, contender, MODES[mode](calls), len(calls))

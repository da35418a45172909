"""Each attention op, forward and backward, at MiT-B5's four stages for a 512 crop and batch 2."""

from functools import partial

import pytest
import torch

import segfast_kernels as sk
from benchmarks import rivals
from benchmarks.timing import DEVICE, INPUT_SETS, MODES, ON_GPU

BATCH, KEYS, DIM = 2, 256, 64
STAGES = {1: (16384, 1, 3), 2: (4096, 2, 6), 3: (1024, 5, 40), 4: (256, 8, 3)}  # queries, heads, blocks
BRANCHES = {"attention": 1, "key_swap_attention": 2, "self_cross_attention": 1, "cross_domain_attention": 3}
DTYPE = torch.bfloat16 if ON_GPU else torch.float32
CONTENDERS = ["segfast", "plain", *rivals.SDPA_BACKENDS, "compiled plain", "compiled sdpa"]


def operands(name, queries, heads):
    """Token-major, as they leave a linear layer."""
    lengths = [queries, KEYS, KEYS] + ([KEYS, KEYS, queries] if name == "self_cross_attention" else [])
    shapes = [(BATCH * BRANCHES[name], length, heads, DIM) for length in lengths]
    return [torch.randn(shape, device=DEVICE, dtype=DTYPE).transpose(1, 2) for shape in shapes]


def forward_and_backward(op, inputs, d_out):
    leaves = [tensor.detach().requires_grad_() for tensor in inputs[:3]]
    return torch.autograd.grad(op(*leaves, *inputs[3:]), leaves, d_out)


@pytest.mark.parametrize("contender", CONTENDERS)
@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", BRANCHES)
def test_attention(measure, name, mode, stage, contender):
    queries, heads, blocks = STAGES[stage]
    op = getattr(sk if contender == "segfast" else sk.reference if "plain" in contender else rivals, name)
    op = torch.compile(op, dynamic=False) if "compiled" in contender else op
    sets = [operands(name, queries, heads) for _ in range(INPUT_SETS)]
    calls = [partial(forward_and_backward, op, inputs, torch.randn_like(inputs[0])) for inputs in sets]

    with rivals.backend_of(contender):
        exact = forward_and_backward(
            getattr(sk.reference, name), [x.float() for x in sets[0]], calls[0].args[2].float()
        )
        for gradient, expected in zip(calls[0](), exact, strict=True):
            assert (gradient - expected).norm() < 0.02 * expected.norm(), "every contender does the same work"
        case = f"{name}, {mode}"
        measure(f"{case}, stage {stage}", contender, MODES[mode](calls), len(calls), f"{case}, 52 blocks", blocks)

"""Each op's arguments as a training step gives them, and one forward and backward pass over them."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from benchmarks.sizes import DEVICE, DTYPE
from segfast.models.config import ENCODERS, default_head_width

BRANCHES = {"attention": 1, "key_swap_attention": 2, "self_cross_attention": 1, "cross_domain_attention": 3}
BLOCK_OPS = (*BRANCHES, "layer_norm", "add_layer_norm", "depthwise_gelu")  # these have a shape for each stage
HEAD_OPS = ("depthwise_norm_relu", "batch_norm_relu", "upsampled_cat", "upsampled_sum")
LOSS_OPS = ("upsampled_cross_entropy", "upsampled_entropy", "upsampled_confidence", "upsampled_argmax")
HEAD_WIDTH, DILATION = 256, 12  # the DAFormer head's


@dataclass
class Call:
    arguments: tuple
    d_outputs: list | None = None

    def __call__(self, op):
        """The outputs, and then the gradients."""
        outputs, gradients = tree_leaves(op(*self.arguments)), ()
        if leaves := [each for each in self.tensors() if each.requires_grad]:
            self.d_outputs = self.d_outputs or [torch.randn_like(each) for each in outputs]
            d_outputs = [d.to(each.dtype) for d, each in zip(self.d_outputs, outputs, strict=True)]
            gradients = torch.autograd.grad(outputs, leaves, d_outputs)
        return [each.detach() for each in (*outputs, *gradients)]

    def tensors(self):
        leaves = tree_leaves([list(x.parameters()) if isinstance(x, nn.Module) else x for x in self.arguments])
        return [each for each in leaves if isinstance(each, Tensor)]

    def in_fp32(self):
        """With the same gradients of the outputs, once this call has been made."""

        def widened(x):
            return x.detach().float().requires_grad_(x.requires_grad) if x.is_floating_point() else x

        arguments = tree_map_only(torch.dtype, lambda _: torch.float32, self.arguments)
        return Call(tree_map_only(Tensor, widened, arguments), self.d_outputs)


def call_of(name, job, stage=0):
    encoder, size = ENCODERS[job.encoder], (job.height, job.width)
    grids = [(job.batch, -(-job.height // stride), -(-job.width // stride)) for stride in (4, 8, 16, 32)]
    width, grid = encoder.widths[stage], grids[stage]

    def vectors(count, length=width):
        return [_random(length, dtype=torch.float32) for _ in range(count)]

    def filters(channels):
        return _random(channels, 1, 3, 3, dtype=torch.float32)

    def logits(learns=True):
        return _random(*grids[0], job.classes).detach().permute(0, 3, 1, 2).requires_grad_(learns)

    def uniform(*shape):
        return torch.rand(job.batch, *shape, device=DEVICE)

    if name in BRANCHES:
        return Call(_attention_arguments(name, encoder, stage, grid))
    stream, hidden, stacked = (*grid, width), width * encoder.ffn_ratios[stage], 4 * HEAD_WIDTH
    makers = {
        "layer_norm": lambda: (_random(*stream, dtype=torch.float32), *vectors(2), 1e-6, None, DTYPE),
        "add_layer_norm": lambda: (
            *(_random(*stream, dtype=dtype) for dtype in (torch.float32, DTYPE)),
            *(*vectors(2), 1e-6, None, uniform(), DTYPE),
        ),
        "depthwise_gelu": lambda: (_random(*grid, hidden), filters(hidden), *vectors(1, hidden)),
        "depthwise_norm_relu": lambda: (_random(*grids[0], stacked), filters(stacked), DILATION, _norm(stacked)),
        "batch_norm_relu": lambda: (_random(*grids[0], HEAD_WIDTH), _norm(HEAD_WIDTH), uniform(HEAD_WIDTH)),
        "upsampled_cat": lambda: ([_random(*each, HEAD_WIDTH) for each in grids],),
        "upsampled_sum": lambda: ([_random(*each, default_head_width("segformer", encoder)) for each in grids],),
        "upsampled_cross_entropy": lambda: (logits(), (job.classes * uniform(*size)).byte(), uniform(*size)),
        "upsampled_entropy": lambda: (logits(), uniform(*size)),
        "upsampled_confidence": lambda: (logits(learns=False), size),
        "upsampled_argmax": lambda: (logits(learns=False), size),
    }
    return Call(makers[name]())


def matrix_flops(name, call):
    """Attention has two products forward and four backward, and its cross term only the first two."""
    if name not in BRANCHES:
        return 0
    q, k = call.arguments[:2]
    crossed_share = {"self_cross_attention": 1, "cross_domain_attention": 1 / 3}.get(name, 0)
    return 2 * q.numel() * k.shape[2] * (6 + 2 * crossed_share)


def assert_near(actual, expected, tolerance):
    for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        error = (ours.float() - theirs.float()).norm() / theirs.float().norm().clamp(min=1e-30)
        assert error <= tolerance, f"not the same work: result {index} is off by {error:.2g}"


def _attention_arguments(name, encoder, stage, grid):
    """Token-major, as they leave a linear layer."""
    (batch, rows, columns), heads, reduction = grid, encoder.heads[stage], encoder.reductions[stage]
    queries, keys = rows * columns, max(1, rows // reduction) * max(1, columns // reduction)
    lengths = [queries, keys, keys] + [keys, keys, queries] * (name == "self_cross_attention")
    shapes = [(batch * BRANCHES[name], length, heads, encoder.widths[stage] // heads) for length in lengths]
    return tuple(_random(*shape).detach().transpose(1, 2).requires_grad_(i < 3) for i, shape in enumerate(shapes))


def _random(*shape, dtype=DTYPE):
    return torch.randn(shape, device=DEVICE, dtype=dtype, requires_grad=True)


def _norm(channels):
    return nn.BatchNorm2d(channels, device=DEVICE)

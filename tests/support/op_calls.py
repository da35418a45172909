"""A small call of each layer and loss op, and its results held to the plain definition's."""

import copy
import math
from dataclasses import dataclass, field

import torch
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map

import segfast_kernels as sk
from tests.support.numerics import assert_as_accurate, rms


@dataclass
class Call:
    name: str
    arguments: tuple
    options: dict = field(default_factory=dict)


def leaf(*shape, dtype=torch.float32, mean=0.0, std=1.0):
    return (mean + std * torch.randn(shape)).to(dtype).requires_grad_()


def batch_norm(channels, training=True):
    norm = nn.BatchNorm2d(channels).train(training)
    for tensor in (norm.weight.data, norm.bias.data, norm.running_mean):
        tensor.normal_()
    norm.running_var.uniform_(0.5, 2)
    return norm


def dropped(*shape):
    return (torch.arange(math.prod(shape)).view(shape) % 3 != 1) / 0.7


def layer_norm(dtype, shape=(2, 3, 5), width=40, **options):
    vectors = leaf(width), leaf(width)
    return Call("layer_norm", (leaf(*shape, width, dtype=dtype), *vectors), {"input_bias": leaf(width)} | options)


def add_layer_norm(dtype, shape=(3, 3, 5), width=40, **options):
    arguments = leaf(*shape, width), leaf(*shape, width, dtype=dtype), leaf(width), leaf(width), 1e-6
    usual = {"update_bias": leaf(width), "scale": dropped(shape[0], 2)[:, 0], "dtype": dtype}
    return Call("add_layer_norm", arguments, usual | options)


def depthwise_gelu(dtype, shape=(2, 3, 5), width=24, **options):
    arguments = leaf(*shape, width, dtype=dtype), leaf(width, 1, 3, 3, std=0.4), leaf(width)
    return Call("depthwise_gelu", arguments, {"input_bias": leaf(width)} | options)


def depthwise_norm_relu(dtype, shape=(2, 5, 7), width=24, dilation=2, training=True):
    arguments = leaf(*shape, width, dtype=dtype), leaf(width, 1, 3, 3), dilation, batch_norm(width, training)
    return Call("depthwise_norm_relu", arguments)


def batch_norm_relu(dtype, shape=(2, 5, 7), width=24, training=True, mean=0.0, **options):
    arguments = leaf(*shape, width, dtype=dtype, mean=mean), batch_norm(width, training)
    return Call("batch_norm_relu", arguments, {"scale": dropped(shape[0], width)} | options)


def pyramid(name):
    def build(dtype, shape=(2, 5, 6), width=24):
        sizes = [[-(-side // stride) for side in shape[1:]] for stride in (1, 2, 4)]
        return Call(name, ([leaf(shape[0], *size, width, dtype=dtype) for size in sizes],))

    return build


def separable_branches(dtype, shape=(2, 5, 6), width=11, training=True):
    maps = [leaf(*shape, width - 2, dtype=dtype), leaf(shape[0], 3, 2, 2, dtype=dtype)]
    weights, mixers = [leaf(width, 1, 3, 3) for _ in range(2)], [leaf(6, width, 1, 1, dtype=dtype) for _ in range(2)]
    return Call("separable_branches", (maps, weights, (1, 3), [batch_norm(width, training) for _ in range(2)], mixers))


def logits_of(dtype, shape, classes, std=2.0):
    return leaf(*shape, classes, dtype=dtype, std=std).detach().permute(0, 3, 1, 2).requires_grad_()


def upsampled_cross_entropy(dtype, shape=(2, 3, 5), width=7, size=(12, 19), std=2.0, **options):
    labels = torch.randint(width, (shape[0], *size), dtype=torch.uint8)
    labels[torch.rand(labels.shape) < 0.2] = 255
    usual = {"weight": torch.rand(labels.shape)}
    return Call("upsampled_cross_entropy", (logits_of(dtype, shape, width, std), labels), usual | options)


def upsampled_entropy(dtype, shape=(2, 3, 5), width=7, size=(12, 19), std=2.0):
    return Call("upsampled_entropy", (logits_of(dtype, shape, width, std), torch.rand(shape[0], *size)))


CALLS = {
    "layer_norm": layer_norm,
    "add_layer_norm": add_layer_norm,
    "depthwise_gelu": depthwise_gelu,
    "depthwise_norm_relu": depthwise_norm_relu,
    "batch_norm_relu": batch_norm_relu,
    "upsampled_sum": pyramid("upsampled_sum"),
    "upsampled_cat": pyramid("upsampled_cat"),
    "upsampled_cross_entropy": upsampled_cross_entropy,
    "upsampled_entropy": upsampled_entropy,
}


def copied(call, device, exact=False):
    def convert(value):
        if isinstance(value, nn.Module):
            return copy.deepcopy(value).to(device, torch.float64 if exact else None)
        if isinstance(value, torch.dtype):
            return torch.float64 if exact else value
        if not isinstance(value, torch.Tensor):
            return value
        dtype = torch.float64 if exact and value.is_floating_point() else None
        return value.detach().to(device, dtype).requires_grad_(value.requires_grad)

    return tree_map(convert, (call.arguments, call.options))


def outcome(op, call, device, exact=False):
    """The outputs, the gradients of everything that has one, and any norm's running statistics."""
    arguments, options = inputs = copied(call, device, exact)
    outputs = tree_leaves(op(*arguments, **options))
    norms = [each for each in tree_leaves(inputs) if isinstance(each, nn.Module)]
    leaves = [each for each in tree_leaves(inputs) if getattr(each, "requires_grad", False)]
    leaves += [parameter for norm in norms for parameter in norm.parameters()]
    random = torch.Generator().manual_seed(1)
    seeds = [torch.randn(out.shape, generator=random).bfloat16().half().to(out) for out in outputs]
    return [*outputs, *torch.autograd.grad(outputs, leaves, seeds), *(b for norm in norms for b in norm.buffers())]


def check(call, device, op=None):
    plain = getattr(sk.reference, call.name)
    results = outcome(op or getattr(sk, call.name), call, device), outcome(plain, call, device)
    exact = outcome(plain, call, device, exact=True)
    # A sum that cancels keeps the rounding of its terms, so the floor goes by the largest result.
    scale = max(rms(each) for each in exact if each.is_floating_point())
    for index, found in enumerate(zip(*results, exact, strict=True)):
        assert_as_accurate(*found, scale=scale, name=f"result {index}")

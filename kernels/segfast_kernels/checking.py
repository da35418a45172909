"""Compare the kernels with their plain definitions, at the shapes that a caller really uses."""

import copy
import functools
from collections.abc import Callable, Sequence
from contextlib import suppress
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

import segfast_kernels

from . import backends, reference
from .amplitude_swap.style import Style

Arguments = tuple[tuple[Any, ...], dict[str, Any]]

# The kernels that each op launches, by the names that `fallbacks` gives them.
KERNELS_OF = {
    **dict.fromkeys(["attention", "key_swap_attention"], ("attention",)),
    **dict.fromkeys(["self_cross_attention", "cross_domain_attention"], ("attention",)),
    **dict.fromkeys(["layer_norm", "add_layer_norm"], ("layer norm",)),
    "depthwise_gelu": ("depthwise",),
    "depthwise_norm_relu": ("depthwise", "batch norm"),
    "batch_norm_relu": ("batch norm",),
    **dict.fromkeys(["upsampled_sum", "upsampled_cat"], ("resize",)),
    **dict.fromkeys(["upsampled_cross_entropy", "upsampled_entropy"], ("losses",)),
    **dict.fromkeys(["upsampled_confidence", "upsampled_argmax"], ("losses",)),
    "amplitude_swap": ("amplitude swap",),
}
# The worst element's error, as a share of the largest element. Rounding makes about a tenth of this.
TOLERANCES = {torch.bfloat16: 0.04, torch.float16: 0.005, torch.float32: 0.001}
PLAIN_ERRORS = 4  # or this many times the definition's own error in that dtype, for sums that nearly cancel
TIED_SHARE = 0.001  # of pixels, whose two best classes may be too close to call
LOSS_SCALE = 1024.0  # keeps a mean's gradients within fp16's range


class CheckedOps(ModuleType):
    """Stands in for segfast_kernels, and tries each kernel before its first call at each layout.

    A kernel that is wrong, or cannot compile, goes into `backends.withheld`: its ops run in PyTorch from then on.
    """

    def __init__(self, gradients: bool = True) -> None:
        super().__init__("checked segfast_kernels")
        self.gradients = gradients
        self.layouts: set[str] = set()
        self.failures: dict[str, str] = {}

    def __getattr__(self, name: str) -> Any:
        return functools.partial(self._call, name) if name in KERNELS_OF else getattr(segfast_kernels, name)

    def _call(self, name: str, *args: Any, **kwargs: Any) -> Any:
        described = tree_map_only(Tensor, lambda x: (x.shape, x.stride(), x.dtype), (name, args, kwargs))
        if (layout := repr(tree_map_only(nn.Module, lambda norm: norm.training, described))) not in self.layouts:
            self.layouts.add(layout)
            first = tree_leaves(args)[0]
            for kernel in KERNELS_OF[name]:
                if kernel not in backends.fallbacks(first.device):
                    # The swap serves augmentation, and its kernel has no backward.
                    if not (fault := _fault(name, (args, kwargs), self.gradients and name != "amplitude_swap")):
                        break
                    backends.withheld[kernel] = self.failures[kernel] = f"{name} at {tuple(first.shape)} {fault}"
        return getattr(segfast_kernels, name)(*args, **kwargs)


def describe(error: Exception) -> str:
    """In one line. Triton's compiler puts its cause last, after the source, and CUDA puts it first."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip(" ^")] or [""]
    return f"{type(error).__name__}: {lines[-1 if type(error).__name__ == 'CompilationError' else 0][:200]}"


@torch.enable_grad()
def _fault(name: str, arguments: Arguments, gradients: bool) -> str | None:
    """How the op departs from its definition, if it does, on seeded random values in the arguments' layouts."""
    device = tree_leaves(arguments)[0].device
    random = functools.partial(_random_like, generator=torch.Generator(device).manual_seed(0))
    arguments = tree_map_only(Tensor, random, arguments, is_leaf=lambda value: isinstance(value, Style))
    dtypes = [each.dtype for each in tree_leaves(arguments) if isinstance(each, Tensor)]
    wide = torch.float32 if {torch.bfloat16, torch.float16} & set(dtypes) else torch.float64

    def compare(where: torch.device) -> str | None:
        def widened(value: Any) -> Any:
            return value.to(where, wide if isinstance(value, nn.Module) or value.is_floating_point() else None)

        calls = ours, *_ = (
            _Call(getattr(segfast_kernels, name), arguments, gradients, lambda value: value),
            _Call(getattr(reference, name), arguments, gradients, lambda value: value.to(where)),
            _Call(getattr(reference, name), arguments, gradients, widened),
        )
        found = [call.outputs + call.state for call in calls]
        if ours.outputs[-1].requires_grad:
            upstream = [_upstream(outputs, random) for outputs in zip(*(call.outputs for call in calls), strict=True)]
            found = [[*each, *call.gradients(upstream)] for each, call in zip(found, calls, strict=True)]
        tolerance = max(TOLERANCES.get(dtype, 0) for dtype in [*dtypes, *(each.dtype for each in ours.outputs)])
        return next(filter(None, (_gap(tolerance, *results) for results in zip(*found, strict=True))), None)

    # A definition can need far more memory than its kernel, and may then find it on the host.
    try:
        with suppress(torch.OutOfMemoryError):
            return compare(device)
        return compare(torch.device("cpu"))
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # compilers and drivers share no class
        return f"raised {describe(error)}"


class _Call:
    """An op, run on its own copies of the arguments."""

    def __init__(
        self, op: Callable[..., Any], arguments: Arguments, gradients: bool, change: Callable[..., Any]
    ) -> None:
        self.inputs: list[Tensor] = []
        self.state: list[Tensor] = []

        def own(value: Any) -> Any:
            if isinstance(value, nn.Module):
                value = change(copy.deepcopy(value)).requires_grad_(gradients)
                self.inputs += value.parameters()
                self.state += value.buffers()
            elif isinstance(value, Tensor):
                value = change(value).detach()
                self.inputs += [value.requires_grad_()] if gradients and value.is_floating_point() else []
            return value

        args, kwargs = tree_map(own, arguments)
        self.outputs: list[Tensor] = tree_leaves(op(*args, **kwargs))

    def gradients(self, upstream: list[Tensor]) -> tuple[Tensor, ...]:
        upstream = [each.to(out) for each, out in zip(upstream, self.outputs, strict=True)]
        return torch.autograd.grad(self.outputs, self.inputs, upstream, materialize_grads=True)


def _random_like(tensor: Tensor, generator: torch.Generator) -> Tensor:
    """No value is near zero, and neither is their mean. Integers and masks stay as they are."""
    if not tensor.is_floating_point():
        return tensor
    extent = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    values = tensor.new_empty(extent).normal_(0.25, 0.75, generator=generator)
    return values.add_(values.sign(), alpha=0.25).as_strided(tensor.shape, tensor.stride())


def _upstream(outputs: Sequence[Tensor], random: Callable[[Tensor], Tensor]) -> Tensor:
    """A gradient for one output. It is 0 where rounding put the calls on different sides of a ReLU."""
    ours, *others = outputs
    if ours.ndim == 0:
        return torch.full_like(ours, LOSS_SCALE)
    gradient = random(ours)
    for other in others:
        gradient *= (ours == 0) == (other == 0).to(ours.device)
    return gradient


@torch.no_grad()
def _gap(tolerance: float, ours: Tensor, plain: Tensor, exact: Tensor) -> str | None:
    if not exact.is_floating_point():
        share = (ours.to(exact) != exact).float().mean().item()
        return f"differs from its definition in {share:.1%} of its answers" if share > TIED_SHARE else None
    error, plain_error, largest = (each.abs().max().item() for each in (ours.to(exact) - exact, plain - exact, exact))
    allowed = max(tolerance * (largest or 1), PLAIN_ERRORS * plain_error)  # with one key, dQ and dK are 0
    return None if error <= allowed else f"is off its definition by {error:.2g}, in values up to {largest:.2g}"

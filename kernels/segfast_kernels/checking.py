"""Compare the kernels with their plain definitions, at the shapes that a caller really uses."""

import copy
import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from . import backends, dispatch
from .amplitude_swap.style import Style
from .dispatch import Op

Arguments = tuple[Any, ...]

# The worst element's error, as a share of the largest element. Rounding makes about a tenth of this.
TOLERANCES = {torch.bfloat16: 0.04, torch.float16: 0.005, torch.float32: 0.001}
PLAIN_ERRORS = 4  # or this many times the definition's own error in that dtype, for sums that nearly cancel
TIED_SHARE = 0.001  # of pixels, whose two best classes may be too close to call
LOSS_SCALE = 1024.0  # keeps a mean's gradients within fp16's range


class Check:
    """Tries each kernel before its first call at each layout, and notes the calls.

    A kernel that is wrong, or cannot compile, goes into `backends.withheld`: its ops run in PyTorch from then on.
    """

    def __init__(self, gradients: bool = True) -> None:
        self.gradients = gradients
        self.examples: dict[str, tuple[Op[Any], Arguments]] = {}  # the first call at each layout
        self.calls: Counter[str] = Counter()
        self.failures: dict[str, str] = {}

    @contextmanager
    def watching(self) -> Iterator["Check"]:
        with _watched_by(self._see):
            yield self

    def takes_gradients(self, op: Op[Any]) -> bool:
        return self.gradients and "amplitude" not in op.name  # it serves augmentation, and its kernel has no backward

    def _see(self, op: Op[Any], arguments: Arguments) -> None:
        if not op.choose(arguments).kernels:
            return
        described = tree_map_only(Tensor, lambda x: (x.shape, x.stride(), x.dtype), (op.name, arguments))
        layout = repr(tree_map_only(nn.Module, lambda norm: norm.training, described))
        self.calls[layout] += 1
        if layout in self.examples:
            return
        self.examples[layout], shape = (op, arguments), tuple(tree_leaves(arguments)[0].shape)
        with _watched_by(None):
            while (kernels := op.choose(arguments).kernels) and (
                fault := _fault(op, arguments, self.takes_gradients(op))
            ):
                backends.withheld[kernels[0]] = self.failures[kernels[0]] = f"{op.name} at {shape} {fault}"


@contextmanager
def _watched_by(watcher: Callable[[Op[Any], Arguments], None] | None) -> Iterator[None]:
    before, dispatch.watcher = dispatch.watcher, watcher
    try:
        yield
    finally:
        dispatch.watcher = before


def describe(error: Exception) -> str:
    """In one line. Triton's compiler puts its cause last, after the source, and CUDA puts it first."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip(" ^")] or [""]
    return f"{type(error).__name__}: {lines[-1 if type(error).__name__ == 'CompilationError' else 0][:200]}"


@torch.enable_grad()
def _fault(op: Op[Any], arguments: Arguments, gradients: bool) -> str | None:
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
            Call(op, arguments, gradients),
            Call(op.definition, arguments, gradients, lambda value: value.to(where)),
            Call(op.definition, arguments, gradients, widened),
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


class Call:
    """An op, run on its own copies of the arguments."""

    def __init__(
        self, op: Callable[..., Any], arguments: Arguments, gradients: bool, change: Callable[..., Any] = lambda x: x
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

        self.outputs: list[Tensor] = tree_leaves(op(*tree_map(own, arguments)))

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

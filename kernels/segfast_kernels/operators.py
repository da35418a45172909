"""Kernels as PyTorch operators, which torch.compile and fake tensors can see through."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def define(schema: str, allocate: Callable[..., Any], body: str | Callable[..., Any]) -> Callable[..., Any]:
    """An operator whose outputs are like `allocate(*arguments)`. Its tensors keep their strides under torch.compile.

    `body` is a function, or a package whose `kernel` module has a launcher of the operator's name. A launcher takes
    the arguments and then the outputs, which it fills.
    """
    name, _, signature = schema.partition("(")

    def launch(*arguments: Any) -> Any:
        outputs = allocate(*arguments)
        getattr(_kernels_of(body), name)(*arguments, *(outputs if isinstance(outputs, tuple) else [outputs]))
        return outputs

    run = launch if isinstance(body, str) else body
    torch.library.define(f"segfast::{name}", f"({signature}", tags=[torch.Tag.needs_exact_strides])
    torch.library.impl(f"segfast::{name}", "default", run)
    torch.library.register_fake(f"segfast::{name}", allocate)
    if name.endswith("_backward"):
        torch.library.register_autograd(f"segfast::{name}", _no_second_derivative)
    operator = getattr(torch.ops.segfast, name).default

    def call(*arguments: Any) -> Any:
        return (operator if _is_observed(arguments[0]) else run)(*arguments)

    return call


def apply(function: type[torch.autograd.Function], *arguments: Any) -> Any:
    """`function.apply`, which takes as long as a launch even where no gradient is being recorded."""
    if torch.is_grad_enabled() or torch.compiler.is_compiling():
        return function.apply(*arguments)
    return function.forward(torch.autograd.function.FunctionCtx(), *arguments)


def dense(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.contiguous()


def wanted(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
    """Autograd refuses a gradient for an optional argument that was left out."""
    return tuple(gradient if needed else None for gradient, needed in zip(gradients, ctx.needs_input_grad, strict=True))


def is_eager() -> bool:
    """Whether Python runs as written: no compiler, exporter or tracer records it, and autocast changes no operator."""
    is_recorded = torch.compiler.is_compiling() or torch._C._is_tracing() or torch._C._are_functorch_transforms_active()
    return not (is_recorded or torch._C._is_any_autocast_enabled())


def refuse_second_derivative() -> None:
    """For a backward pass that autograd cannot follow, which would otherwise count as a constant."""
    if torch.is_grad_enabled():
        _no_second_derivative()


def _is_observed(first: Tensor | list[Tensor]) -> bool:
    """Whether a compiler, a mode, a subclass or autograd must see the call. If not, the dispatcher only costs time."""
    if torch.compiler.is_compiling() or torch.is_grad_enabled() or torch._C._len_torch_dispatch_stack():
        return True
    first = first[0] if isinstance(first, list) else first
    is_traced = torch._C._is_tracing() or torch._C._are_functorch_transforms_active()
    return is_traced or type(first) is not Tensor or first.is_meta


@functools.cache
def _kernels_of(package: str) -> Any:
    from . import interpreting  # Triton may be absent, and is slow to import

    interpreting.repair()
    return importlib.import_module(f"{package}.kernel")


def _no_second_derivative(*_: object) -> None:
    raise NotImplementedError("the fused ops have no second derivative: use segfast_kernels.reference")

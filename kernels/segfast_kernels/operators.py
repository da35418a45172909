"""Kernels as PyTorch operators, which torch.compile and fake tensors can see through."""

import importlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def define(schema: str, allocate: Callable[..., Any], family: str) -> Callable[..., Any]:
    """The operator's outputs are `allocate(*arguments)`, and the launcher of its name in `family`.kernel fills them.

    Its tensors keep the strides that the caller gave them, under torch.compile too.
    """
    name, _, signature = schema.partition("(")

    def run(*arguments: Any) -> Any:
        kernel = importlib.import_module(f"{family}.kernel")  # Triton may be absent, and is slow to import
        outputs = allocate(*arguments)
        getattr(kernel, name)(*arguments, *(outputs if isinstance(outputs, tuple) else [outputs]))
        return outputs

    torch.library.define(f"segfast::{name}", f"({signature}", tags=[torch.Tag.needs_exact_strides])
    torch.library.impl(f"segfast::{name}", ("cpu", "cuda"), run)
    torch.library.register_fake(f"segfast::{name}", allocate)
    return getattr(torch.ops.segfast, name).default


def dense(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.contiguous()


def wanted(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
    """Autograd refuses a gradient for an optional argument that was left out."""
    return tuple(gradient if needed else None for gradient, needed in zip(gradients, ctx.needs_input_grad, strict=True))

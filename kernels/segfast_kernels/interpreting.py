"""The one repair without which Triton's interpreter cannot run the kernels. Compiled kernels never meet it."""

import functools
from typing import Any

import triton
import triton.language as tl


@functools.cache
def repair() -> None:
    """A comparison of scalars keeps its operands' type there, so Triton 3.9 refuses it as a mask once broadcast."""
    if not triton.knobs.runtime.interpret:
        return
    from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

    splat = InterpreterBuilder.create_splat

    def splat_as_mask(builder: Any, block: Any, scalar: Any) -> Any:
        return splat(builder, block, TensorHandle(scalar.data, tl.int1) if scalar.data.dtype == bool else scalar)

    InterpreterBuilder.create_splat = splat_as_mask

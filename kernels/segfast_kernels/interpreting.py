"""The repairs without which Triton's interpreter cannot run the kernels. Compiled kernels never meet them."""

import functools
from typing import Any

import triton
import triton.language as tl


@functools.cache
def repair() -> None:
    if triton.knobs.runtime.interpret:
        from triton.runtime import interpreter

        _allow_scalar_masks(interpreter)
        _allow_runtime_loop_bounds(interpreter)


def _allow_scalar_masks(interpreter: Any) -> None:
    """A comparison of scalars keeps its operands' type there, so Triton 3.9 refuses it as a mask once broadcast."""
    splat = interpreter.InterpreterBuilder.create_splat

    def splat_as_mask(builder: Any, block: Any, scalar: Any) -> Any:
        is_mask = scalar.data.dtype == bool
        return splat(builder, block, interpreter.TensorHandle(scalar.data, tl.int1) if is_mask else scalar)

    interpreter.InterpreterBuilder.create_splat = splat_as_mask


def _allow_runtime_loop_bounds(interpreter: Any) -> None:
    """Triton 3.6 takes `int` of an array of one element, which NumPy refuses from 2.4 on."""
    patch = interpreter._patch_lang_tensor

    def patch_with_index(tensor: Any, scope: Any) -> None:
        patch(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    interpreter._patch_lang_tensor = patch_with_index

"""Programmatic dependent launch: from sm_90, a kernel may start while the one before it drains."""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


@triton.jit
def await_inputs() -> None:
    """Every kernel calls this before it touches memory."""
    if tl.target_info.cuda_capability_geq(9, 0):
        gdc_wait()
        gdc_launch_dependents()

"""The caller's autocast state, for ops that choose their own precision inside."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor


def _active(device: torch.device) -> bool:
    return torch._C._is_any_autocast_enabled() and device.type != "meta" and torch.is_autocast_enabled(device.type)


def operand_dtype(tensor: Tensor) -> torch.dtype:
    """The dtype in which autocast would hand this tensor to a matrix product."""
    if _active(tensor.device) and tensor.is_floating_point() and tensor.dtype != torch.float64:
        return torch.get_autocast_dtype(tensor.device.type)
    return tensor.dtype


def suspended(device: torch.device) -> AbstractContextManager[Any]:
    return torch.autocast(device.type, enabled=False) if _active(device) else nullcontext()

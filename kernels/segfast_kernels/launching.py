"""What every launcher needs: its tiles, and the right device."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from . import backends
from .tile_table import TILES


def tiles(kernel: str, device: torch.device) -> dict[str, int]:
    return TILES["default"][kernel] | TILES.get(backends.architecture(device), {}).get(kernel, {})


def on_device_of(tensor: Tensor) -> AbstractContextManager[Any]:
    """Triton launches on the current device, wherever the tensors are."""
    return torch.cuda.device(tensor.device) if tensor.is_cuda else nullcontext()

"""What every launcher needs: its tiles, a grid, and the right device."""

from typing import Any

import torch

from . import backends
from .tile_table import TILES


def tiles(kernel: str, device: torch.device) -> dict[str, int]:
    return TILES["default"][kernel] | TILES.get(backends.architecture(device), {}).get(kernel, {})


def cdiv(count: int, size: int) -> int:
    """Triton's own is a constexpr function, which takes a microsecond on the host."""
    return (count + size - 1) // size


def next_power_of_2(count: int) -> int:
    return 1 << (count - 1).bit_length()


def launch(kernel: Any, programs: int, /, *arguments: Any, **constants: Any) -> None:
    """Triton launches on the current device, wherever the tensors are. This launches on the first one's."""
    index = (arguments[0][0] if isinstance(arguments[0], tuple) else arguments[0]).get_device()
    if index < 0 or index == torch.cuda.current_device():
        kernel.run(*arguments, grid=(programs,), warmup=False, **constants, **EXTRA)
    else:
        with torch.cuda.device(index):
            launch(kernel, programs, *arguments, **constants)


EXTRA: dict[str, bool] = {}

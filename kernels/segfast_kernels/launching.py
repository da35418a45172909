"""What every launcher needs: its tiles, a grid, and the right device."""

from collections.abc import Callable
from typing import Any

import torch

from . import backends
from .tile_table import TILES

MOST_REPEATED = 4096
_OPTIONS = {"warmup": False, "enable_fp_fusion": True}  # Triton 3.10 would otherwise stop fusing multiply-adds
_VALUES = frozenset([int, float, bool, tuple, type(None)])

repeated: dict[tuple[Any, ...], tuple[Callable[..., None], list[Any]]] = {}  # a launcher, and its named arguments


def tiles(kernel: str, device: torch.device) -> dict[str, int]:
    return TILES["default"][kernel] | TILES.get(backends.architecture(device), {}).get(kernel, {})


def cdiv(count: int, size: int) -> int:
    """Triton's own is a constexpr function, which takes a microsecond on the host."""
    return (count + size - 1) // size


def next_power_of_2(count: int) -> int:
    return 1 << (count - 1).bit_length()


def launch(kernel: Any, programs: int, /, *arguments: Any, **constants: Any) -> None:
    """On the first tensor's device, where Triton would take the current one.

    Triton spends longer choosing a build than launching it. That choice depends only on the tensors' dtypes and
    alignment and on the other arguments, so a launch that repeats those goes straight to the same build.
    """
    index = (arguments[0][0] if type(arguments[0]) is tuple else arguments[0]).get_device()
    if index >= 0 and index != torch.cuda.current_device():
        with torch.cuda.device(index):
            return launch(kernel, programs, *arguments, **constants)
    layouts = [each if type(each) in _VALUES else (each.dtype, each.data_ptr() & 15) for each in arguments]
    key = id(kernel), index, programs, *layouts, *constants.values()
    if type(arguments[0]) is tuple:  # of tensors, which a key must not keep alive
        kernel.run(*arguments, grid=(programs,), **_OPTIONS, **constants)
    elif known := repeated.get(key):
        known[0](*arguments, *known[1])
    elif built := kernel.run(*arguments, grid=(programs,), **_OPTIONS, **constants):
        _remember(key, built, programs, [constants[name] for name in kernel.arg_names[len(arguments) :]])
    return None


def _remember(key: tuple[Any, ...], built: Any, programs: int, named: list[Any]) -> None:
    if len(repeated) >= MOST_REPEATED:
        repeated.clear()
    repeated[key] = built[programs, 1, 1], named

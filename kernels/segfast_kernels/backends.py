"""Whether a device can run the Triton and CUDA C++ kernels, and if not, why."""

import ctypes
import functools
import importlib.util
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

LIBRARY_PATH = Path(__file__).with_name("libsegfast.so")

# Read once, as Triton does when it defines a kernel. Constants also let torch.compile trace the choice.
_INTERPRETED = os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on", "yes", "y")
_HAS_TRITON = importlib.util.find_spec("triton") is not None
_HAS_C_COMPILER = bool(os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang"))

NOT_NVIDIA = "the device is not an NVIDIA GPU"

TRITON_OPS = ("attention", "layer norm", "depthwise", "batch norm", "resize", "losses")
KERNELS = (*TRITON_OPS, "amplitude swap")
TRITON_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
CUDA_DTYPES = (*TRITON_DTYPES, torch.uint8)  # in the order of csrc's Dtype

withheld: dict[str, str] = {}  # ops that this process runs in PyTorch whatever the device, each with the reason


def _constant_when_compiled[F: Callable[..., Any]](function: F) -> F:
    """torch.compiler.assume_constant_result, without its slow import. The compiler cannot trace ctypes or a cache."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def fallbacks(device: torch.device | str) -> dict[str, str]:
    """The ops that run as PyTorch operators on this device, each with the reason."""
    device = torch.device(device)
    obstacles = dict.fromkeys(TRITON_OPS, triton_obstacle(device)) | {"amplitude swap": library_obstacle(device)}
    return withheld | {op: reason for op, reason in obstacles.items() if reason}


@contextmanager
def withholding(reasons: dict[str, str]) -> Iterator[None]:
    """These are withheld inside. Neither they, nor any that are withheld meanwhile, stay so afterwards."""
    before = dict(withheld)
    withheld.update(reasons)
    try:
        yield
    finally:
        withheld.clear()
        withheld.update(before)


def runs(kernel: str, tensor: Tensor) -> bool:
    return runs_triton(kernel, tensor) if kernel in TRITON_OPS else _runs_cuda(kernel, tensor.device, tensor.dtype)


def runs_triton(kernel: str, tensor: Tensor) -> bool:
    usable = kernel not in withheld and triton_obstacle(tensor.device) is None
    return usable and tensor.dtype in TRITON_DTYPES and tensor.numel() > 0


@_constant_when_compiled
def _runs_cuda(kernel: str, device: torch.device, dtype: torch.dtype) -> bool:
    return kernel not in withheld and dtype in CUDA_DTYPES and library_obstacle(device) is None


@_constant_when_compiled
def _capability(device: torch.device) -> tuple[int, int]:
    return _remembered_capability(device)


@functools.cache
def _remembered_capability(device: torch.device) -> tuple[int, int]:
    return torch.cuda.get_device_capability(device)


def architecture(device: torch.device) -> str:
    """The device's name in the table of tiles."""
    if _INTERPRETED:
        return "interpreter"
    return "sm_{}{}".format(*_capability(device)) if device.type == "cuda" else "default"


def triton_obstacle(device: torch.device) -> str | None:
    if not (_is_nvidia(device) or (_INTERPRETED and device.type == "cpu")):
        return NOT_NVIDIA
    if not _HAS_TRITON:
        return "Triton is not installed"
    if _INTERPRETED:
        return None
    if not _HAS_C_COMPILER:
        return "Triton needs a C compiler, and there is none"
    if _capability(device)[0] < 8:
        return "Triton uses no tensor cores before sm_80"
    return None


@functools.cache
def library_obstacle(device: torch.device) -> str | None:
    if not _is_nvidia(device):
        return NOT_NVIDIA
    if not LIBRARY_PATH.exists():
        return "segfast was installed without a working nvcc"
    with torch.cuda.device(device):
        error = library().segfast_probe(torch.cuda.current_device())
    return f"the CUDA library cannot run here ({error.decode()})" if error else None


@functools.cache
def library() -> ctypes.CDLL:
    """csrc, built. Each entry point returns null, or the text of a CUDA error."""
    loaded = ctypes.CDLL(str(LIBRARY_PATH))
    for name in ("probe", "window_amplitude", "swap_window", "swap_spectrum"):
        getattr(loaded, f"segfast_{name}").restype = ctypes.c_char_p
    return loaded


def _is_nvidia(device: torch.device) -> bool:
    return device.type == "cuda" and torch.version.hip is None

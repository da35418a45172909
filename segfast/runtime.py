"""Where, and in what precision, a command computes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from .errors import SegfastError

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    precision: str = "fp32"

    @contextmanager
    def arithmetic(self) -> Iterator[None]:
        """Makes fp32 true. From sm_80 on, PyTorch would round a convolution's operands to TF32's 10 bits."""
        cudnn: Any = torch.backends.cudnn
        libraries = (cudnn, cudnn.conv), (torch.backends.cuda.matmul,) * 2
        rounding: list[Any] = [library for library, operator in libraries if operator.fp32_precision == "tf32"]
        try:
            for library in rounding:
                library.allow_tf32 = self.precision != "fp32"
            yield
        finally:
            for library in rounding:
                library.allow_tf32 = True

    def __str__(self) -> str:
        return f"{device_name(self.device)} in {self.precision}"


def for_training(device: str, precision: str, fused: bool) -> Runtime:
    """`auto` is fp32 for the plain yardstick, and otherwise the fastest that the device has."""
    chosen = _device(device)
    if precision == "auto" and (not fused or (chosen.type == "cpu" and not _has_bf16(chosen))):
        precision = "fp32"
    return _half_if_auto(chosen, precision)


def for_inference(device: str, precision: str = "auto") -> Runtime:
    """`auto` is half precision on a GPU and fp32 on a CPU."""
    chosen = _device(device)
    return _half_if_auto(chosen, "fp32" if precision == "auto" and chosen.type == "cpu" else precision)


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU"


def _half_if_auto(device: torch.device, precision: str) -> Runtime:
    if precision == "bf16" and device.type == "cuda" and not _has_bf16(device):
        raise SegfastError("bf16 needs a GPU from sm_80 on. Use --precision fp16, or leave it at auto.")
    return Runtime(device, ("bf16" if _has_bf16(device) else "fp16") if precision == "auto" else precision)


def _has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).major >= 8
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    present = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if name not in present and f"{name}:0" not in present:
        raise SegfastError(f"There is no device {name!r}. This machine has: {', '.join(present)}.")
    return torch.device(name)

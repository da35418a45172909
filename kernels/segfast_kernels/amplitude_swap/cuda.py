"""Launchers for csrc/amplitude_swap.cu."""

import ctypes

import torch
from torch import Tensor

from .. import backends
from .arguments import ZERO_OFF_AXES, ZERO_ON_AXES, as_dtype, new_amplitude

# The window transform's work grows with the radius, where an FFT's does not.
MAX_WINDOW_RADIUS = 64
MAX_WINDOW_WIDTH = 4096  # csrc's kMaxWidth: one row of roots of unity fits in shared memory


class _Planes(ctypes.Structure):
    """csrc's Planes: a strided (batch, channels, height, width) tensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("strides", ctypes.c_int64 * 4),
        ("sizes", ctypes.c_int32 * 4),
        ("dtype", ctypes.c_int32),
    )


class _ZeroLimits(ctypes.Structure):
    _fields_ = (("on_axes", ctypes.c_float), ("off_axes", ctypes.c_float))


_ZERO_LIMITS = _ZeroLimits(ZERO_ON_AXES, ZERO_OFF_AXES)


def is_small_window(images: Tensor, rows: int, columns: int) -> bool:
    height, width = images.shape[2:]
    return rows == columns <= MAX_WINDOW_RADIUS and 2 * rows < min(height, width) and width <= MAX_WINDOW_WIDTH


def window_amplitude(images: Tensor, radius: int) -> Tensor:
    amplitude = new_amplitude(images, radius, radius)
    _call("window_amplitude", images, amplitude, scratch=_new_scratch(images, radius))
    return amplitude


def swap_amplitude(source: Tensor, amplitude: Tensor) -> Tensor:
    amplitude = amplitude.expand(source.shape[0], -1, -1, -1)
    radius = amplitude.shape[2] // 2
    if is_small_window(source, radius, amplitude.shape[3] - 1):
        out = source.new_empty(source.shape)
        _call("swap_window", source, amplitude, out, _ZERO_LIMITS, scratch=_new_scratch(source, radius))
        return out
    # Neither transform scales. The pass between them does, so that it need not be a pass of its own.
    images = source.float()
    spectrum = torch.fft.rfft2(images).contiguous()
    norms = torch.linalg.vector_norm(images, dim=(2, 3)).contiguous()
    _call("swap_spectrum", images, amplitude, ctypes.c_void_p(norms.data_ptr()), _ZERO_LIMITS, scratch=spectrum)
    return as_dtype(torch.fft.irfft2(spectrum, source.shape[2:], norm="forward"), source.dtype).contiguous()


def _new_scratch(images: Tensor, radius: int) -> Tensor:
    """Per plane and column: a complex number for each of radius + 1 frequencies, and a sum of squares."""
    batch, channels, _, width = images.shape
    return images.new_empty(batch * channels * width * (2 * radius + 3), dtype=torch.float32)


def _call(name: str, *arguments: object, scratch: Tensor) -> None:
    converted = [_planes(value) if isinstance(value, Tensor) else value for value in arguments]
    with torch.cuda.device(scratch.device):
        error = getattr(backends.library(), f"segfast_{name}")(
            *converted,
            ctypes.c_void_p(scratch.data_ptr()),
            scratch.get_device(),
            ctypes.c_void_p(torch.cuda.current_stream().cuda_stream),
        )
    if error:
        raise RuntimeError(f"segfast_{name} failed: {error.decode()}")


def _planes(tensor: Tensor) -> _Planes:
    return _Planes(tensor.data_ptr(), tensor.stride(), tuple(tensor.shape), backends.CUDA_DTYPES.index(tensor.dtype))

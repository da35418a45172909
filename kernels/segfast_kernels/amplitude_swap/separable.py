"""The swap from PyTorch's own operators, for devices that csrc does not serve.

Only the window's columns outlive the transform along the width, so the one along the height is cheap.
For a small window on a CPU, the transform along the width is a thin product, and only the change goes back.
"""

import functools
import math
from typing import NamedTuple

import torch
from torch import Tensor

from .. import autocast
from ..products.matmul import HAS_ONEDNN, in_onednn
from .arguments import ROUNDING, ZERO_OFF_AXES, ZERO_ON_AXES, as_dtype, new_amplitude, working_dtype

MAX_THIN_COLUMNS = 20  # beyond this the products' rounding error overtakes an FFT's
MIN_THIN_PIXELS = 2**18  # below this they pay only for a window that is under a sixteenth of the width
ONEDNN_WORK = 2**20  # multiplications: from here oneDNN runs the thin products several times faster than BLAS
CPU_PART_PIXELS = 2**20


def window_amplitude(images: Tensor, rows: int, columns: int) -> Tensor:
    images = images.to(working_dtype(images))
    height, width = images.shape[2:]
    amplitude = new_amplitude(images, rows, columns)
    if _is_thin(images, rows, columns):
        return amplitude.copy_(_window(images, _bases(height, width, rows))[1])
    for part in _parts(images):
        half = torch.fft.rfft(images[part])[..., : columns + 1]
        magnitude = _power(_along_height(half)).sqrt_().div_(height * width).mT
        amplitude[part][..., :rows, :] = magnitude[..., height - rows :, :]
        amplitude[part][..., rows:, :] = magnitude[..., : rows + 1, :]
    return amplitude


def swap_amplitude(source: Tensor, amplitude: Tensor) -> Tensor:
    images = source.to(working_dtype(source))
    if _is_thin(images, amplitude.shape[2] // 2, amplitude.shape[3] - 1):
        out = _swap_by_products(images, amplitude)
    elif len(parts := _parts(images)) == 1:
        out = _swap_by_fft(images, amplitude)
    else:
        out, amplitude = images.new_empty(images.shape), amplitude.expand(len(images), -1, -1, -1)
        for part in parts:
            out[part] = _swap_by_fft(images[part], amplitude[part])
    return as_dtype(out, source.dtype).contiguous()


def _parts(images: Tensor) -> list[tuple[int | slice, ...]]:
    """Indices that cover the batch. A CPU takes a few planes at a time, so that each pass finds them in cache."""
    batch, channels, height, width = images.shape
    if not images.is_cpu or images.numel() <= CPU_PART_PIXELS:
        return [(slice(None),)]
    step = max(1, CPU_PART_PIXELS // (height * width))
    return [(item, slice(first, first + step)) for item in range(batch) for first in range(0, channels, step)]


def _swap_by_fft(images: Tensor, amplitude: Tensor) -> Tensor:
    width, columns = images.shape[-1], amplitude.shape[-1]
    half = torch.fft.rfft(images)
    half[..., :columns] = _swap_columns(half[..., :columns], images, amplitude)
    half[..., columns:].mul_(1 / width)
    return torch.fft.irfft(half, width, norm="forward")


def _swap_columns(columns: Tensor, images: Tensor, amplitude: Tensor) -> Tensor:
    """`columns` is (..., y, v), transformed along the width only. So is the result, but divided by it."""
    height, width = images.shape[-2:]
    radius = amplitude.shape[-2] // 2
    amplitude = amplitude.mT
    spectrum = _along_height(columns)

    norm = torch.linalg.vector_norm(images, dim=(-2, -1), keepdim=True)
    rounding = norm.square_().mul_(ROUNDING[images.dtype] ** 2 * height * width)  # as a power
    power = _power(spectrum)
    is_zero = power <= rounding * ZERO_OFF_AXES**2
    on_axes = rounding * ZERO_ON_AXES**2
    is_zero[..., :1, :], is_zero[..., :1] = power[..., :1, :] <= on_axes, power[..., :1] <= on_axes

    # One real gain a bin: target amplitude over its own inside the window, and per-pixel scale outside.
    upper, lower = min(radius + 1, height - radius), height - radius
    is_zero[..., upper:lower] = False
    gain = power.masked_fill_(is_zero, 1).rsqrt_()
    gain[..., :upper].mul_(amplitude[..., radius : radius + upper])
    gain[..., upper:lower] = 1 / (height * width)
    gain[..., lower:].mul_(amplitude[..., :radius])
    return torch.fft.ifft(spectrum.masked_fill_(is_zero, 1).mul_(gain), norm="forward").mT


def _along_height(columns: Tensor) -> Tensor:
    """(..., y, v) -> (..., v, u). A transpose and a dense FFT beat a strided FFT."""
    return torch.fft.fft(columns.mT.contiguous())


def _power(bins: Tensor) -> Tensor:
    squares = torch.view_as_real(bins).square()
    return squares[..., 0] + squares[..., 1]


class _Bases(NamedTuple):
    """Of a window's transform, for one size of image. Those along the width hold complex numbers as pairs."""

    across: Tensor  # (2 · columns, width)
    rows: Tensor  # the window's, among an FFT's
    up: Tensor  # (height, rows)
    back: Tensor  # (width, 2 · columns)
    zero_limits: Tensor  # (rows, columns), as shares of a plane's norm


def _is_thin(images: Tensor, rows: int, columns: int) -> bool:
    # A GPU could round these products to TF32.
    is_small = rows == columns < MAX_THIN_COLUMNS and 2 * rows < min(images.shape[2:])
    pays = images.numel() >= MIN_THIN_PIXELS or 16 * columns < images.shape[3]
    return is_small and pays and images.is_cpu and images.dtype == torch.float32 and images.numel() > 0


def _swap_by_products(images: Tensor, amplitude: Tensor) -> Tensor:
    bases = _bases(*images.shape[2:], amplitude.shape[3] - 1)
    window, magnitude = _window(images, bases)
    is_zero = magnitude <= torch.linalg.vector_norm(images, dim=(2, 3), keepdim=True) * bases.zero_limits
    change = window.masked_fill(is_zero, 1).mul_(amplitude / magnitude.masked_fill_(is_zero, 1)).sub_(window)
    return _per_row((bases.up @ change).view(torch.float32), bases.back).add_(images)


def _window(images: Tensor, bases: _Bases) -> tuple[Tensor, Tensor]:
    """The window's bins, per pixel, and their magnitudes: (batch, channels, rows, columns)."""
    pairs = _per_row(images, bases.across)
    # A product adds a row's pixels in turn, and where they are alike its roundings all lean one way. `sum` cascades.
    torch.sum(images, 3, out=pairs[..., 0])
    bins = torch.fft.fft(pairs.view(torch.complex64), dim=2, norm="forward").index_select(2, bases.rows)
    bins /= images.shape[3]
    return bins, torch.linalg.vector_norm(torch.view_as_real(bins), dim=4)


def _per_row(rows: Tensor, matrix: Tensor) -> Tensor:
    is_large = HAS_ONEDNN and rows.numel() * len(matrix) >= ONEDNN_WORK
    with autocast.suspended(rows.device):
        return in_onednn(rows, matrix) if is_large else torch.nn.functional.linear(rows, matrix)


@functools.lru_cache(maxsize=32)
def _bases(height: int, width: int, radius: int) -> _Bases:
    def roots(lowest: int, length: int) -> Tensor:
        turns = torch.arange(lowest, radius + 1, device="cpu")[:, None] * torch.arange(length, device="cpu") % length
        return torch.exp(turns.double() * (-2j * math.pi / length))

    down, across = roots(-radius, height), torch.view_as_real(roots(0, width)).mT.flatten(0, 1)
    back = 2 * across.T  # each column stands for its mirror too,
    back[:, 0] = 1  # but for the constant one
    limits = torch.full((2 * radius + 1, radius + 1), ZERO_OFF_AXES, device="cpu")
    limits[radius], limits[:, 0] = ZERO_ON_AXES, ZERO_ON_AXES
    limits *= ROUNDING[torch.float32] / math.sqrt(height * width)
    rows = torch.arange(-radius, radius + 1, device="cpu") % height
    return _Bases(across.float(), rows, down.mH.contiguous().to(torch.complex64), back.float().contiguous(), limits)

"""The swap from PyTorch's own operators, for devices that csrc does not serve.

Only the window's columns outlive the transform along the width, so the one along the height is cheap.
For a small window on a CPU, the transform along the width is a thin product rather than an FFT.
"""

import functools
import math

import torch
from torch import Tensor
from torch.nn.functional import conv2d

from .. import autocast
from .arguments import ROUNDING, ZERO_OFF_AXES, ZERO_ON_AXES, as_dtype, new_amplitude, working_dtype

MAX_THIN_COLUMNS = 20  # beyond this the products' rounding error overtakes an FFT's
MIN_THIN_PIXELS = 2**18  # below this they cost more to start than they save
CPU_PART_PIXELS = 2**20


def window_amplitude(images: Tensor, rows: int, columns: int) -> Tensor:
    images = images.to(working_dtype(images))
    height, width = images.shape[2:]
    thin = _is_thin(images, columns + 1)
    amplitude = new_amplitude(images, rows, columns)
    for part in [(slice(None),)] if thin else _parts(images):
        half = _project(images[part], columns + 1) if thin else torch.fft.rfft(images[part])[..., : columns + 1]
        magnitude = _power(_along_height(half)).sqrt_().div_(height * width).mT
        amplitude[part][..., :rows, :] = magnitude[..., height - rows :, :]
        amplitude[part][..., rows:, :] = magnitude[..., : rows + 1, :]
    return amplitude


def swap_amplitude(source: Tensor, amplitude: Tensor) -> Tensor:
    images = source.to(working_dtype(source))
    width, columns = images.shape[3], amplitude.shape[3]
    if _is_thin(images, columns):
        before = _project(images, columns)
        change = before.div(-width).add_(_swap_columns(before, images, amplitude))
        out = _per_row(torch.view_as_real(change).flatten(-2), _bases(width, columns)[1]).add_(images)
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


def _is_thin(images: Tensor, columns: int) -> bool:
    # A GPU would round these products to TF32.
    suitable = images.is_cpu and images.dtype == torch.float32 and images.numel() >= MIN_THIN_PIXELS
    return suitable and columns <= MAX_THIN_COLUMNS and 2 * columns <= images.shape[3]


def _project(images: Tensor, columns: int) -> Tensor:
    """rfft(images)[..., :columns]."""
    parts = _per_row(images, _bases(images.shape[3], columns)[0])
    # A product adds a row's pixels in turn, and where they are alike its roundings all lean one way. `sum` cascades.
    parts[..., 0] = images.sum(-1)
    return torch.view_as_complex(parts.unflatten(-1, (-1, 2)))


def _per_row(rows: Tensor, matrix: Tensor) -> Tensor:
    """rows @ matrix.T as a 1×1 convolution: oneDNN runs these shapes several times faster than BLAS."""
    channels_last = rows.reshape(1, -1, 1, rows.shape[-1]).permute(0, 3, 1, 2)
    with autocast.suspended(rows.device):
        product = conv2d(channels_last, matrix[:, :, None, None])
    return product.permute(0, 2, 3, 1).contiguous().view(*rows.shape[:-1], -1)


@functools.lru_cache(maxsize=32)
def _bases(width: int, columns: int) -> tuple[Tensor, Tensor]:
    """The first columns of rfft, (2·columns, width), and of irfft, (width, 2·columns), as real matrices."""
    turns = torch.arange(columns, device="cpu")[:, None] * torch.arange(width, device="cpu") % width
    angle = turns.double() * (-2 * math.pi / width)
    roots = torch.stack([angle.cos(), angle.sin()], 1).flatten(0, 1)
    inverse = 2 * roots.T  # each column stands for its mirror too,
    inverse[:, 0] = 1  # but for the constant one
    return roots.float(), inverse.float().contiguous()

"""Checks that ops share. A kernel trusts shapes and devices, so a mistake has to stop here."""

from torch import Tensor


def check_maps(name: str, maps: Tensor, layout: str = "(batch, height, width, channels)") -> None:
    if maps.ndim != 4:
        raise ValueError(f"{name} must be {layout}, but is {tuple(maps.shape)}")
    if not maps.is_floating_point():
        raise TypeError(f"{name} must be floating point, but is {maps.dtype}")


def check_beside(first: Tensor, shape: tuple[int, ...], **others: Tensor | None) -> None:
    """Each of `others` has `shape`, and is on `first`'s device."""
    device = first.device
    for name, other in others.items():
        if other is None:
            continue
        if other.shape != shape:
            raise ValueError(f"{name} must be {tuple(shape)}, but is {tuple(other.shape)}")
        if other.device != device:
            raise ValueError(f"{name} is on {other.device}, but the first argument is on {first.device}")

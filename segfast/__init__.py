"""SegFormer, trained and run for domain adaptation on fused kernels."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .models.loading import load

__all__ = ["load"]


def __getattr__(name: str) -> Any:
    if name != "load":
        raise AttributeError(f"module 'segfast' has no attribute {name!r}")
    from .models.loading import load  # PyTorch takes a second to import, which --help should not wait for

    return load

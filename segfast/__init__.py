"""SegFormer, trained and run for domain adaptation on fused kernels."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .inference.predictor import Predictor
    from .models.weights.loading import load

__all__ = ["Predictor", "load"]

_MODULES = {"Predictor": ".inference.predictor", "load": ".models.weights.loading"}


def __getattr__(name: str) -> Any:
    """PyTorch takes a second to import, which --help should not wait for."""
    if name not in _MODULES:
        raise AttributeError(f"module 'segfast' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name], __name__), name)

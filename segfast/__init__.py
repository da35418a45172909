"""Semantic segmentation, trained and adapted to a new domain on fused kernels."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .errors import SegfastError as SegfastError
    from .exporting.formats import export as export
    from .inference.evaluation import evaluate as evaluate
    from .inference.predictor import Predictor as Predictor
    from .methods.branches import Branch as Branch
    from .methods.branches import Cross as Cross
    from .methods.branches import Input as Input
    from .methods.branches import Labels as Labels
    from .methods.method import Method as Method
    from .models.creating import create as create
    from .models.weights.loading import load as load
    from .models.weights.storage import save_model as save  # noqa: F401
    from .training.callbacks import Callback as Callback
    from .training.callbacks import Run as Run
    from .training.data import open_data as open_data
    from .training.fitting import fit as fit
    from .training.options import Options as Options
    from .training.trainer import Trainer as Trainer

_NAMES = {
    ".errors": ("SegfastError",),
    ".exporting.formats": ("export",),
    ".inference.evaluation": ("evaluate",),
    ".inference.predictor": ("Predictor",),
    ".methods.branches": ("Branch", "Cross", "Input", "Labels"),
    ".methods.method": ("Method",),
    ".models.creating": ("create",),
    ".models.weights.loading": ("load",),
    ".models.weights.storage": ("save",),
    ".training.callbacks": ("Callback", "Run"),
    ".training.data": ("open_data",),
    ".training.fitting": ("fit",),
    ".training.options": ("Options",),
    ".training.trainer": ("Trainer",),
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    """PyTorch takes a second to import, which --help should not wait for."""
    if name not in _MODULES:
        raise AttributeError(f"module 'segfast' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name], __name__), "save_model" if name == "save" else name)


def __dir__() -> list[str]:
    return __all__

"""Semantic segmentation, trained and adapted to a new domain on fused kernels."""

from pkgutil import resolve_name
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
    from .models.weights.storage import save_model
    from .training.callbacks import Callback as Callback
    from .training.callbacks import Run as Run
    from .training.data import open_data as open_data
    from .training.fitting import fit as fit
    from .training.options import Options as Options
    from .training.trainer import Trainer as Trainer

    save = save_model

_PATHS = {
    "Branch": "methods.branches:Branch",
    "Callback": "training.callbacks:Callback",
    "Cross": "methods.branches:Cross",
    "Input": "methods.branches:Input",
    "Labels": "methods.branches:Labels",
    "Method": "methods.method:Method",
    "Options": "training.options:Options",
    "Predictor": "inference.predictor:Predictor",
    "Run": "training.callbacks:Run",
    "SegfastError": "errors:SegfastError",
    "Trainer": "training.trainer:Trainer",
    "create": "models.creating:create",
    "evaluate": "inference.evaluation:evaluate",
    "export": "exporting.formats:export",
    "fit": "training.fitting:fit",
    "load": "models.weights.loading:load",
    "open_data": "training.data:open_data",
    "save": "models.weights.storage:save_model",
}
__all__ = list(_PATHS)


def __getattr__(name: str) -> Any:
    """PyTorch takes a second to import, which --help should not wait for."""
    if name not in _PATHS:
        raise AttributeError(f"module 'segfast' has no attribute {name!r}")
    return resolve_name(f"{__name__}.{_PATHS[name]}")


def __dir__() -> list[str]:
    return __all__

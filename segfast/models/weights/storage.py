"""segfast's own model files: safetensors, with the model's description in the metadata."""

import json
from dataclasses import asdict, fields, is_dataclass
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin

from torch import Tensor, nn

from ...classes import Classes
from ...errors import SegfastError, first_line
from ...reading import TOP_BYTE, Reading
from ...tensor_files import TensorFormat
from ..config import MitConfig, ModelConfig, TimmConfig, VitConfig
from ..segmenter import Segmenter
from .pretrained import Pretrained

MODEL_FORMAT = TensorFormat("segfast-model", version=3)  # 2 has only MiT, no scale and no reading; 1 no conv_norm_eps
MODEL_NAME = "model.safetensors"
TRAINING_PREFIX = "training/"  # a checkpoint is a model file with more tensors, under this prefix

_ENCODER_KINDS = {"mit": MitConfig, "vit": VitConfig, "timm": TimmConfig}


def save(model: Segmenter, path: Path, training_state: dict[str, Tensor] | None = None) -> None:
    extra = {TRAINING_PREFIX + name: tensor for name, tensor in (training_state or {}).items()}
    MODEL_FORMAT.write(path, model.state_dict() | extra, {"config": _as_text(model.config)})


def save_model(model: nn.Module, path: str | Path) -> None:
    """Write a model for `segfast.load` and the commands. A folder gets a model.safetensors."""
    path = Path(path).expanduser()
    whole = Pretrained.of(model).segmenter(fused=False)  # refuses layers that were swapped, and would never load
    path.parent.mkdir(parents=True, exist_ok=True)
    save(whole, path / MODEL_NAME if path.is_dir() else path)


def read(path: Path) -> tuple[ModelConfig, dict[str, Tensor]]:
    weights, metadata = MODEL_FORMAT.read(path, keep=lambda name: not name.startswith(TRAINING_PREFIX))
    try:
        config = _from_text(metadata["config"])
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise SegfastError(
            f"{path} has a damaged header ({type(error).__name__}: {first_line(error)}). Copy or download it again."
        ) from error
    return config, weights


def read_training_state(path: Path) -> dict[str, Tensor]:
    tensors, _ = MODEL_FORMAT.read(path, keep=lambda name: name.startswith(TRAINING_PREFIX))
    return {name.removeprefix(TRAINING_PREFIX): tensor for name, tensor in tensors.items()}


def _as_text(config: ModelConfig) -> str:
    described = asdict(config)
    described["encoder"]["kind"] = next(
        kind for kind, each in _ENCODER_KINDS.items() if isinstance(config.encoder, each)
    )
    return json.dumps(described)


def _from_text(text: str) -> ModelConfig:
    described = json.loads(text, object_hook=lambda part: {name: _frozen(value) for name, value in part.items()})
    encoder = _ENCODER_KINDS[described["encoder"].pop("kind", "mit")](**described["encoder"])
    reading = Reading(**described.get("reading", {"value_range": TOP_BYTE}))
    classes = Classes(**described["classes"])
    config = ModelConfig(**described | {"encoder": encoder, "classes": classes, "reading": reading})
    if not _is_a(config, ModelConfig):
        raise ValueError("a setting has the wrong type, or is negative")
    return config


def _is_a(value: Any, hint: Any) -> bool:
    """Whether a value fits its annotation. No number in a model's description is negative, but pixels' values."""
    if get_origin(hint) is UnionType:
        return any(_is_a(value, each) for each in get_args(hint))
    if get_origin(hint) is tuple:
        return isinstance(value, tuple) and all(_is_a(each, get_args(hint)[0]) for each in value)
    if is_dataclass(hint):
        parts = (field for field in fields(hint) if field.name not in ("mean", "value_range"))
        return type(value) is hint and all(_is_a(getattr(value, field.name), field.type) for field in parts)
    if hint in (int, float):
        return type(value) in (int, hint) and value >= 0
    return type(value) is hint


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value

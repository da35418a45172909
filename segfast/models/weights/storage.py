"""segfast's own model files: safetensors, with the model's description in the metadata."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from torch import Tensor

from ...classes import Classes
from ...tensor_files import TensorFormat
from ..config import MitConfig, ModelConfig
from ..segmenter import Segmenter

MODEL_FORMAT = TensorFormat("segfast-model", version=3)  # 2 has only MiT and no scale; 1 also no conv_norm_eps
MODEL_NAME = "model.safetensors"
TRAINING_PREFIX = "training/"  # a checkpoint is a model file with more tensors, under this prefix


def save(model: Segmenter, path: Path, training_state: dict[str, Tensor] | None = None) -> None:
    extra = {TRAINING_PREFIX + name: tensor for name, tensor in (training_state or {}).items()}
    MODEL_FORMAT.write(path, model.state_dict() | extra, {"config": json.dumps(asdict(model.config))})


def read(path: Path) -> tuple[ModelConfig, dict[str, Tensor]]:
    weights, metadata = MODEL_FORMAT.read(path, keep=lambda name: not name.startswith(TRAINING_PREFIX))
    fields = json.loads(metadata["config"], object_hook=lambda fields: {k: _frozen(v) for k, v in fields.items()})
    nested = {"encoder": MitConfig(**fields["encoder"]), "classes": Classes(**fields["classes"])}
    return ModelConfig(**fields | nested), weights


def read_training_state(path: Path) -> dict[str, Tensor]:
    tensors, _ = MODEL_FORMAT.read(path, keep=lambda name: name.startswith(TRAINING_PREFIX))
    return {name.removeprefix(TRAINING_PREFIX): tensor for name, tensor in tensors.items()}


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value

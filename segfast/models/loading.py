"""Open weights in any layout that segfast knows, and build the model that they belong to."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..classes import CITYSCAPES, Classes
from ..errors import SegfastError
from . import foreign, sources, storage
from .config import EncoderConfig, ModelConfig
from .foreign import Weights
from .segmenter import Segmenter


@dataclass(frozen=True)
class Pretrained:
    name: str
    encoder: EncoderConfig
    model: ModelConfig | None  # None for an ImageNet encoder, which has no head
    weights: Weights

    def fill(self, module: nn.Module, prefix: str = "") -> None:
        """Give `module` every one of its weights from those under `prefix`, or refuse."""
        wanted = module.state_dict()
        given = {name.removeprefix(prefix): value for name, value in self.weights.items() if name.startswith(prefix)}
        counters = {name: torch.tensor(0) for name in wanted if name.endswith("num_batches_tracked")}
        given = counters | given
        faults = [
            *(f"{prefix}{name} is missing" for name in wanted if name not in given),
            *(f"{prefix}{name} has no place" for name in given if name not in wanted),
            *(
                f"{prefix}{name} is {tuple(given[name].shape)}, not {tuple(value.shape)}"
                for name, value in wanted.items()
                if name in given and given[name].shape != value.shape
            ),
        ]
        if faults:
            more = f", and {len(faults) - 3} more" if len(faults) > 3 else ""
            raise SegfastError(f"{self.name} does not fit a SegFormer: {'; '.join(faults[:3])}{more}.")
        module.load_state_dict({name: _stored_like(value, given[name]) for name, value in wanted.items()}, assign=True)


def _stored_like(slot: Tensor, value: Tensor) -> Tensor:
    """`value` in the dtype and memory format of the tensor that it replaces."""
    if (value.dtype, value.stride()) == (slot.dtype, slot.stride()):
        return value
    return torch.empty_strided(slot.shape, slot.stride(), dtype=slot.dtype, device=value.device).copy_(value)


def load(path_or_hub_name: str | Path, fused: bool = True) -> Segmenter:
    """A segmentation model in eval mode, on the CPU: from a run folder, a checkpoint or a hub name."""
    pretrained = read(path_or_hub_name)
    if pretrained.model is None:
        raise SegfastError(f"{pretrained.name} is an encoder with no segmentation head. Train one from it with --init.")
    with torch.device("meta"):
        model = Segmenter(pretrained.model, fused)
    pretrained.fill(model)
    return model.eval()


def read(name: str | Path) -> Pretrained:
    path = sources.locate(name)
    if storage.MODEL_FORMAT.holds(path):
        config, weights = storage.read(path)
        return Pretrained(str(name), config.encoder, config, weights)
    tensors, description = sources.read_foreign(path)
    weights = foreign.convert(tensors)
    if not any(key.startswith("encoder.stages.") for key in weights):
        raise SegfastError(
            f"{name} has no key of a SegFormer in the authors', transformers' or timm's layout. "
            f"Its keys begin: {', '.join(list(tensors)[:3]) or 'nothing'}."
        )
    try:
        encoder = _encoder_config(
            weights, description, from_transformers=any("patch_embeddings." in key for key in tensors)
        )
        has_head = any(key.startswith("head.") for key in weights)
        return Pretrained(
            str(name), encoder, _model_config(encoder, weights, description) if has_head else None, weights
        )
    except KeyError as error:
        raise SegfastError(f"{name} does not fit a SegFormer: {error.args[0]} is missing.") from None


def _encoder_config(weights: Weights, description: dict[str, Any], from_transformers: bool) -> EncoderConfig:
    stages = [f"encoder.stages.{stage}." for stage in range(4)]
    widths = tuple(len(weights[f"{stage}norm.weight"]) for stage in stages)
    hidden = [len(weights[f"{stage}blocks.0.ffn.expand.weight"]) for stage in stages]
    reducers = [weights.get(f"{stage}blocks.0.attention.reduce.conv.weight") for stage in stages]
    config = EncoderConfig(
        widths=widths,
        depths=tuple(
            sum(key.startswith(stage) and key.endswith("ffn_norm.weight") for key in weights) for stage in stages
        ),
        ffn_ratios=tuple(size // width for size, width in zip(hidden, widths, strict=True)),
        heads=tuple(description.get("num_attention_heads", EncoderConfig.heads)),
        reductions=tuple(1 if reducer is None else reducer.shape[-1] for reducer in reducers),
        norm_eps=1e-5 if from_transformers else 1e-6,  # transformers ignores its own layer_norm_eps
    )
    # What no tensor's shape shows.
    for setting, supported in (("strides", [4, 2, 2, 2]), ("hidden_act", "gelu")):
        if description.get(setting, supported) != supported:
            raise SegfastError(f"This model has {setting} = {description[setting]}, and segfast only {supported}.")
    if any(width % heads for width, heads in zip(widths, config.heads, strict=True)):
        raise SegfastError(
            f"Widths {widths} do not split into {config.heads} heads. Keep config.json beside the weights."
        )
    return config


def _model_config(encoder: EncoderConfig, weights: Weights, description: dict[str, Any]) -> ModelConfig:
    count, head_width = weights["head.classifier.weight"].shape[:2]
    labels = description.get("id2label", {})
    names = tuple(map(str, description.get("CLASSES") or (labels[key] for key in sorted(labels, key=int))))
    classes = CITYSCAPES if names == CITYSCAPES.names else Classes(names)
    head = "daformer" if "head.direct.conv.weight" in weights else "segformer"
    config = ModelConfig(encoder, head, head_width, classes if len(classes) == count else Classes.numbered(count))
    if "image_mean" in description:
        mean, std = (tuple(255 * value for value in description[key]) for key in ("image_mean", "image_std"))
        return replace(config, mean=mean, std=std)
    return config

"""Open weights in any layout that segfast knows, and build the model that they belong to."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from ...classes import Classes
from ...errors import SegfastError
from ..config import MitConfig, ModelConfig
from ..segmenter import Segmenter
from . import checkpoints, descriptions, foreign, sources, storage
from .descriptions import Description
from .foreign import Weights
from .spellings import STAGES, EncoderSpelling

_STEM = "encoder.stages.0.embed.conv.weight"
_HEAD_KEYS = {"daformer": "head.direct.conv.weight", "mmseg": "head.project.0.conv.weight"}  # what only that head has


@dataclass(frozen=True)
class Pretrained:
    name: str
    encoder: MitConfig
    model: ModelConfig | None  # None for an ImageNet encoder, which has no head
    weights: Weights

    def segmenter(self, fused: bool) -> Segmenter:
        if self.model is None:
            raise SegfastError(f"{self.name} is an encoder with no segmentation head. Train one from it with --init.")
        with torch.device("meta"):
            model = Segmenter(self.model, fused)
        self.fill(model)
        return model.eval()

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
    return read(path_or_hub_name).segmenter(fused)


def read(name: str | Path) -> Pretrained:
    path = sources.locate(name)
    if storage.MODEL_FORMAT.holds(path):
        config, weights = storage.read(path)
        return Pretrained(str(name), config.encoder, config, weights)
    tensors, meta = checkpoints.read(path)
    try:
        spelling = foreign.encoder_spelling(tensors)
        in_a_folder = path.name in sources.WEIGHT_NAMES and not meta
        description = descriptions.from_transformers(path.parent) if in_a_folder else descriptions.from_openmmlab(meta)
        # Cloned, so that nothing keeps a mapping of a file that its owner may replace.
        weights = {key: tensor.clone() for key, tensor in foreign.convert(tensors).items()}
        if description.bgr:
            weights[_STEM] = weights[_STEM].flip(1)
        encoder = _encoder_config(weights, spelling, description.heads)
        has_head = any(key.startswith(("head.", "decode_head.")) for key in weights)
        model = _model_config(encoder, weights, description) if has_head else None
    except KeyError as error:
        raise SegfastError(f"{name} does not fit a SegFormer: {error.args[0]} is missing.") from None
    except SegfastError as error:  # each of these goes on from the model's name
        raise SegfastError(f"{name} {error}") from None
    return Pretrained(str(name), encoder, model, weights)


def _encoder_config(weights: Weights, spelling: EncoderSpelling, heads: tuple[int, ...]) -> MitConfig:
    stages = [f"encoder.stages.{stage}." for stage in range(STAGES)]
    widths = tuple(len(weights[f"{stage}norm.weight"]) for stage in stages)
    hidden = [len(weights[f"{stage}blocks.0.ffn.expand.weight"]) for stage in stages]
    reducers = [weights.get(f"{stage}blocks.0.attention.reduce.conv.weight") for stage in stages]
    if (channels := weights[_STEM].shape[1]) != 3:
        raise SegfastError(f"takes images of {channels} channels, and segfast only those of 3.")
    if len(heads) != STAGES or any(count < 1 or width % count for width, count in zip(widths, heads, strict=True)):
        raise SegfastError(
            f"has widths {widths}, which do not split into {heads} heads. Keep its config.json beside the weights."
        )
    return MitConfig(
        widths=widths,
        depths=tuple(
            sum(key.startswith(stage) and key.endswith("ffn_norm.weight") for key in weights) for stage in stages
        ),
        ffn_ratios=tuple(size // width for size, width in zip(hidden, widths, strict=True)),
        heads=heads,
        reductions=tuple(1 if reducer is None else reducer.shape[-1] for reducer in reducers),
        norm_eps=spelling.norm_eps,
        conv_norm_eps=spelling.conv_norm_eps,
    )


def _model_config(encoder: MitConfig, weights: Weights, description: Description) -> ModelConfig:
    count, head_width = weights["head.classifier.weight"].shape[:2]
    named = description.classes
    classes = named if named and len(named) == count else Classes.numbered(count)
    head = next((head for head, key in _HEAD_KEYS.items() if key in weights), "segformer")
    mean, std = (values[::-1] if description.bgr else values for values in (description.mean, description.std))
    if len(mean) != 3 or len(std) != 3 or not all(std):
        raise SegfastError(f"normalises by a mean of {mean} and a deviation of {std}. Each needs a value a colour.")
    return ModelConfig(encoder, head, head_width, classes, short_side=description.short_side, mean=mean, std=std)

"""Open weights in any layout that segfast knows, and build the model that they belong to."""

from pathlib import Path

from ...classes import Classes
from ...errors import SegfastError
from ..config import EncoderConfig, MitConfig, ModelConfig, TimmConfig
from ..encoders.timm import describe
from ..segmenter import Segmenter
from . import checkpoints, descriptions, dinov2, foreign, sources, storage, timm
from .descriptions import Description
from .pretrained import Pretrained, Weights
from .spellings import STAGES, EncoderSpelling

_STEM = "encoder.stages.0.embed.conv.weight"
_HEAD_KEYS = {"daformer": "head.direct.conv.weight", "mmseg": "head.project.0.conv.weight"}  # what only that head has


def load(path_or_hub_name: str | Path, fused: bool = True) -> Segmenter:
    """A segmentation model in eval mode, on the CPU: from a run folder, a checkpoint or a hub name."""
    return read(path_or_hub_name).segmenter(fused)


def read(name: str | Path, expected: EncoderConfig | None = None) -> Pretrained:
    """A file of timm's says nothing of its network, and opens only as the `expected` one."""
    if backbone := sources.timm_backbone(name):
        return timm.download(describe(backbone))
    path = sources.locate(name)
    if storage.MODEL_FORMAT.holds(path):
        return Pretrained.whole(str(name), *storage.read(path))
    tensors, meta = checkpoints.read(path)
    if any(key.endswith("head.classifier.weight") and "decode_head." not in key for key in tensors):
        raise SegfastError(
            f"{name} is the state_dict of a segfast model, which lacks its classes and preprocessing. Write the model "
            "with segfast.save(model, path). If only this file is left, rebuild the model with segfast.create or "
            "segfast.load, call its load_state_dict, and save that."
        )
    if isinstance(expected, TimmConfig):
        return timm.from_tensors(str(name), expected, tensors)
    folder = path.parent if path.name in sources.WEIGHT_NAMES and not meta else None
    network = "DINOv2" if dinov2.holds(tensors) else "a SegFormer"
    try:
        if network == "DINOv2":
            encoder, weights = dinov2.convert(tensors, descriptions.transformers_settings(folder) if folder else {})
            return Pretrained(str(name), encoder, None, weights)
        spelling = foreign.encoder_spelling(tensors)
        description = descriptions.from_transformers(folder) if folder else descriptions.from_openmmlab(meta)
        return _segformer(str(name), tensors, spelling, description)
    except KeyError as error:
        raise SegfastError(f"{name} does not fit {network}: {error.args[0]} is missing.") from None
    except SegfastError as error:  # each of these goes on from the model's name
        raise SegfastError(f"{name} {error}") from None


def _segformer(name: str, tensors: Weights, spelling: EncoderSpelling, description: Description) -> Pretrained:
    # Cloned, so that nothing keeps a mapping of a file that its owner may replace.
    weights = {key: tensor.clone() for key, tensor in foreign.convert(tensors).items()}
    if description.bgr:
        weights[_STEM] = weights[_STEM].flip(1)
    encoder = _encoder_config(weights, spelling, description.heads)
    if any(key.startswith(("head.", "decode_head.")) for key in weights):
        return Pretrained.whole(name, _model_config(encoder, weights, description), weights)
    return Pretrained(name, encoder, None, weights)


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
    short_side, reading = description.short_side, description.reading
    return ModelConfig(encoder, head, head_width, classes, short_side=short_side, mean=mean, std=std, reading=reading)

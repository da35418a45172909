"""Our weights as another project's SegFormer needs them: under its names, and for its LayerNorm epsilons."""

import re

from ..errors import SegfastError
from ..models.config import MitConfig, ModelConfig, encoder_name
from ..models.weights.pretrained import Weights
from ..models.weights.spellings import EncoderSpelling

_FEEDS_THE_STREAM = re.compile(r"\.(embed\.norm|attention\.out|ffn\.contract)\.")
_FEEDS_A_CONV_NORM = re.compile(r"\.(embed|reduce)\.conv\.")


def representable_encoder(config: ModelConfig, project: str, heads: tuple[str, ...]) -> MitConfig:
    """The model's encoder, unless the project cannot run this model."""
    if not isinstance(config.encoder, MitConfig):
        raise SegfastError(
            f"This model's encoder is {encoder_name(config.encoder)}, and a SegFormer in {project} has a MiT. "
            "Use --format onnx."
        )
    if config.scale != 1:
        raise SegfastError(f"This model resizes its input, which {project} does not. Use --format onnx.")
    if config.takes_depth:
        raise SegfastError(f"This model takes colour and depth, and {project} has no depth stream. Use --format onnx.")
    if config.head not in heads:
        raise SegfastError(
            f"This model has the {config.head} head, a function that {project} does not have. Use --format onnx."
        )
    return config.encoder


def for_epsilons(weights: Weights, encoder: MitConfig, spelling: EncoderSpelling) -> Weights:
    """The same function, in a project whose epsilons are fixed.

    LayerNorm(x, eps) = LayerNorm(s * x, s² * eps), so everything that is added into a norm's input is scaled by s.
    """
    scales = {
        _FEEDS_THE_STREAM: (spelling.norm_eps / encoder.norm_eps) ** 0.5,
        _FEEDS_A_CONV_NORM: (spelling.conv_norm_eps / encoder.conv_norm_eps) ** 0.5,
    }
    return weights | {
        name: tensor * scale
        for pattern, scale in scales.items()
        for name, tensor in weights.items()
        if scale != 1 and pattern.search(name)
    }


def renamed(weights: Weights, root: str, encoder_names: dict[str, str], head_names: dict[str, str]) -> Weights:
    names = {ours: root + theirs for ours, theirs in encoder_names.items()} | head_names
    split = ((name.rpartition("."), tensor) for name, tensor in weights.items())
    return {f"{names[module]}.{part}": tensor.contiguous() for (module, _, part), tensor in split}

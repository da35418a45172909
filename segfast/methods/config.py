"""Each method's options, with its paper's values as their defaults. Nothing here imports PyTorch."""

from dataclasses import dataclass
from functools import partial

from ..options import Config, count, flag, name_or_path, number, option, share, weight

# Options that several methods have, each with a default of its own.
confidence = partial(option, share, "confidence above which a pseudo-label is trusted (default: 0.968; 0.9 in MISFIT)")
teacher_rate = partial(
    option,
    share,
    "share of the way that the teacher moves to the student at each update "
    "(default: 0.001, or 40/--steps if that is more; 0.01 in MISFIT)",
)
target_weight = partial(option, weight, "weight of the loss on pseudo-labels")


@dataclass(frozen=True)
class StyleConfig(Config):
    style: str = option(
        name_or_path("target", "none"),
        "what the amplitude swap restyles the source toward: `target`, a style file, or `none` "
        "(default: none; target in MISFIT)",
        "none",
    )
    beta: float = option(share, "size of the amplitude swap's window on colour", 0.01)
    depth_beta: float = option(share, "size of the amplitude swap's window on depth", 0.09)


@dataclass(frozen=True)
class DaformerConfig(Config):
    confidence: float = confidence(0.968)
    teacher_rate: float = teacher_rate(0.001)
    source_weight: float = option(weight, "weight of the loss on the source's labels", 1.0)
    target_weight: float = target_weight(1.0)
    feature_distance_weight: float = option(
        weight, "weight of the feature distance (default: 0.005; 0 from random weights or without things)", 0.005
    )
    thing_share: float = option(share, "share of a cell that a thing must fill for the feature distance", 0.75)
    mix_share: float = option(share, "share of a source crop's classes that ClassMix pastes on the target", 0.5)
    jitter: float = option(number(float, 0, 0.5), "strength of the colour jitter on the target", 0.2)
    jitter_probability: float = option(share, "probability of the colour jitter", 0.8)
    blur_probability: float = option(share, "probability of the blur that follows the jitter", 0.5)
    distort_source: bool = option(
        flag, "distort the source's colours in self-training (default: only from random weights)", False
    )


@dataclass(frozen=True)
class CrossConfig(Config):
    cross_weight: float = option(weight, "weight of the loss of each cross-attention branch", 1.0)


@dataclass(frozen=True)
class MaskingConfig(Config):
    mask_ratio: float = option(
        share, "share of the target that MIC's branch has masked; 0 leaves the branch out (default: 0.7 in mic)", 0.7
    )
    mask_cell: int = option(count, "side of the masked cells, in pixels", 32)
    masked_weight: float = option(weight, "weight of the masked branch's loss", 1.0)


@dataclass(frozen=True)
class MisfitConfig(Config):
    confidence: float = confidence(0.9)
    teacher_rate: float = teacher_rate(0.01)
    target_weight: float = target_weight(1.0)
    teacher_every: int = option(count, "steps between updates of MISFIT's teacher", 100)
    top_share: float = option(share, "most confident share of each class that MISFIT trusts in any case", 0.66)
    entropy_weight: float = option(weight, "weight of MISFIT's entropy loss (default: 1; 0 without depth)", 1.0)

"""Each method's options, with its paper's values as their defaults. Nothing here imports PyTorch."""

from dataclasses import dataclass
from functools import partial

from ..options import Config, count, flag, name_or_path, number, option, share, weight

# Options that several methods have, each with a default of its own.
confidence = partial(
    option,
    share,
    "Trust a pseudo-label when the teacher's probability for it passes this threshold. "
    "(default: 0.968; 0.9 in adapt and MISFIT)",
)
teacher_rate = partial(
    option,
    share,
    "At each update, the teacher moves this share of the way to the student. (default: 0.001, or 40/--steps if "
    "that is more; 0.02 in adapt; 0.01 in MISFIT)",
)
target_weight = partial(option, weight, "Multiply the loss on the target's pseudo-labels by this weight.")
jitter = partial(
    option, number(float, 0, 0.5), "Set the strength of the colour jitter on the target crops that the student sees."
)
mask_ratio = partial(
    option,
    share,
    "Mask this share of the target crop that the student sees. With 0, memcdt and mic have no masked branch. "
    "(default: 0.4 in adapt; 0.7 in mic; 0 in memcdt)",
)
mask_cell = partial(
    option, count, "The mask is made of squares with a side of this many pixels. (default: 32; 28/--scale in adapt)"
)


@dataclass(frozen=True)
class AdaptConfig(Config):
    confidence: float = confidence(0.9)
    teacher_rate: float = teacher_rate(0.02)
    target_weight: float = target_weight(1.0)
    jitter: float = jitter(0.2)
    mask_ratio: float = mask_ratio(0.4)
    mask_cell: int = mask_cell(28)
    dice_weight: float = option(weight, "Multiply the Dice loss on the source's labels by this weight.", 1.0)


@dataclass(frozen=True)
class StyleConfig(Config):
    style: str = option(
        name_or_path("target", "none"),
        "Restyle the source with the amplitude swap, toward the `target` or toward a file from `segfast style`. "
        "`none` turns it off. (default: none; target in MISFIT)",
        "none",
    )
    beta: float = option(
        share,
        "In colour, the amplitude swap replaces the frequencies up to this number times the crop's side.",
        0.01,
    )
    depth_beta: float = option(
        share, "In depth, the amplitude swap replaces the frequencies up to this number times the crop's side.", 0.09
    )


@dataclass(frozen=True)
class DaformerConfig(Config):
    confidence: float = confidence(0.968)
    teacher_rate: float = teacher_rate(0.001)
    source_weight: float = option(weight, "Multiply the loss on the source's labels by this weight.", 1.0)
    target_weight: float = target_weight(1.0)
    feature_distance_weight: float = option(
        weight,
        "Hold the features of thing classes near the starting encoder's, with a loss of this weight. (default: 0.005; "
        "0 from random weights, or if no class is a thing)",
        0.005,
    )
    thing_share: float = option(
        share,
        "A cell of the last feature map counts in the feature distance if one thing class fills this share of it.",
        0.75,
    )
    mix_share: float = option(share, "ClassMix pastes this share of a source crop's classes onto the target crop.", 0.5)
    jitter: float = jitter(0.2)
    jitter_probability: float = option(share, "Apply the colour jitter to each crop with this probability.", 0.8)
    blur_probability: float = option(share, "After the jitter, blur each crop with this probability.", 0.5)
    distort_source: bool = option(
        flag,
        "In self-training, also distort the colours of the source crops. (default: on only from random weights)",
        False,
    )


@dataclass(frozen=True)
class CrossConfig(Config):
    cross_weight: float = option(weight, "Multiply the loss of each cross-attention branch by this weight.", 1.0)


@dataclass(frozen=True)
class MaskingConfig(Config):
    mask_ratio: float = mask_ratio(0.7)
    mask_cell: int = mask_cell(32)
    masked_weight: float = option(weight, "Multiply the loss of the masked branch by this weight.", 1.0)


@dataclass(frozen=True)
class MisfitConfig(Config):
    confidence: float = confidence(0.9)
    teacher_rate: float = teacher_rate(0.01)
    target_weight: float = target_weight(1.0)
    teacher_every: int = option(count, "Update MISFIT's teacher after every so many steps.", 100)
    top_share: float = option(
        share, "MISFIT trusts this share of each class's most confident pixels, even below --confidence.", 0.66
    )
    entropy_weight: float = option(
        weight, "Multiply MISFIT's entropy loss by this weight. (default: 1; 0 without depth)", 1.0
    )

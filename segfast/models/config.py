"""What a model is, apart from its weights."""

from dataclasses import dataclass, replace
from typing import ClassVar

from ..classes import Classes


@dataclass(frozen=True)
class MitConfig:
    """Each tuple has one entry a stage."""

    widths: tuple[int, ...]
    depths: tuple[int, ...]
    ffn_ratios: tuple[int, ...] = (4, 4, 4, 4)
    heads: tuple[int, ...] = (1, 2, 5, 8)
    reductions: tuple[int, ...] = (8, 4, 2, 1)
    norm_eps: float = 1e-6  # in blocks and at the end of stages
    conv_norm_eps: float = 1e-5  # after the patch and reduction convolutions

    strides: ClassVar = (4, 8, 16, 32)
    multiple: ClassVar = 1
    routable: ClassVar = True

    @property
    def blocks(self) -> int:
        return sum(self.depths)


# Each says what its encoder gives: the `widths` and `strides` of its maps, the `multiple` that it needs of an image's
# sides, its number of `blocks`, and whether its attention is `routable` between the items of a batch.
EncoderConfig = MitConfig


@dataclass(frozen=True)
class ModelConfig:
    encoder: EncoderConfig
    head: str  # "daformer", "segformer", or mmsegmentation's variant of that, "mmseg"
    head_width: int
    classes: Classes
    fusion: str = "none"  # or, with a depth stream, "key-swap" or "cross"
    near: float | None = None  # metres at which inverse depth is 1
    short_side: int | None = None  # larger images are shrunk to this before the model sees them
    mean: tuple[float, ...] = (123.675, 116.28, 103.53)
    std: tuple[float, ...] = (58.395, 57.12, 57.375)
    drop_path: float = 0.1
    dropout: float = 0.1
    scale: float = 1.0  # by which the model enlarges its input, in hundredths

    @property
    def takes_depth(self) -> bool:
        return self.fusion != "none"


_WIDE = (64, 128, 320, 512)
_MIT = (
    MitConfig((32, 64, 160, 256), (2, 2, 2, 2)),
    MitConfig(_WIDE, (2, 2, 2, 2)),
    MitConfig(_WIDE, (3, 4, 6, 3)),
    MitConfig(_WIDE, (3, 4, 18, 3)),
    MitConfig(_WIDE, (3, 8, 27, 3)),
    MitConfig(_WIDE, (3, 6, 40, 3)),
)
ENCODERS = {
    **{f"mit_b{size}": config for size, config in enumerate(_MIT)},
    **{f"pvt_v2_b{size}": replace(config, ffn_ratios=(8, 8, 4, 4)) for size, config in enumerate(_MIT[:5])},
    "pvt_v2_b5": _MIT[5],
    "mit_tiny": MitConfig((32, 64, 96, 128), (1, 1, 1, 1), (2, 2, 2, 2), heads=(1, 2, 3, 4)),  # the demo's
}


def encoder_name(config: EncoderConfig) -> str:
    """The first named size that is the same network, whatever its epsilons."""
    plain = replace(config, norm_eps=MitConfig.norm_eps, conv_norm_eps=MitConfig.conv_norm_eps)
    same = (name for name, known in ENCODERS.items() if known == plain)
    return next(same, f"an encoder of widths {config.widths} and depths {config.depths}")


def default_head_width(head: str, encoder: EncoderConfig) -> int:
    return 768 if head == "segformer" and max(encoder.depths) > 2 else 256

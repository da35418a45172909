"""What a model is, apart from its weights."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from ..classes import Classes
from ..errors import SegfastError
from ..reading import Reading

HEAD_NAMES = ("segformer", "daformer", "light", "mmseg")  # the last is mmsegmentation's variant of the first
FUSIONS = ("none", "key-swap", "cross")
MIN_SCALE, MAX_SCALE = 0.1, 16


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

    def __post_init__(self) -> None:
        for sizes in (self.widths, self.depths, self.ffn_ratios, self.heads, self.reductions):
            _check_sizes(self, sizes, len(self.strides))
        _check_heads(self.widths, self.heads)

    @property
    def blocks(self) -> int:
        return sum(self.depths)


@dataclass(frozen=True)
class VitConfig:
    width: int
    blocks: int
    heads: int
    ffn_ratio: int = 4
    patch: int = 14
    grid: int = 37  # the side of the position embedding
    norm_eps: float = 1e-6

    routable: ClassVar = True

    def __post_init__(self) -> None:
        _check_sizes(self, (self.width, self.blocks, self.heads, self.ffn_ratio, self.patch, self.grid), 6)
        _check_heads([self.width], [self.heads])

    @property
    def taps(self) -> list[int]:
        """After how many blocks each map is taken: at every quarter of the way."""
        return sorted({-(-self.blocks * quarter // 4) for quarter in range(1, 5)})

    @property
    def widths(self) -> tuple[int, ...]:
        return (self.width,) * len(self.taps)

    @property
    def strides(self) -> tuple[int, ...]:
        return (self.patch,) * len(self.taps)

    @property
    def multiple(self) -> int:
        return self.patch


@dataclass(frozen=True)
class TimmConfig:
    name: str
    taps: tuple[int, ...]  # timm's out_indices
    widths: tuple[int, ...]
    strides: tuple[int, ...]
    sizing: str = ""  # the option under which timm lets it take any size
    fixed_size: tuple[int, int] | None = None  # or else the one size that it takes
    least_multiples: int = 2  # in a side. BatchNorm cannot train on one image with one cell

    routable: ClassVar = False

    def __post_init__(self) -> None:
        _check_sizes(self, self.strides, len(self.taps))

    @property
    def blocks(self) -> int:
        return len(self.taps)

    @property
    def multiple(self) -> int:
        return max(self.strides)


def _check_sizes(config: object, sizes: Sequence[int], count: int) -> None:
    if len(sizes) != count or not all(type(size) is int and 0 < size < 2**15 for size in sizes):
        raise SegfastError(f"{config} is no network.")


def _check_heads(widths: Sequence[int], heads: Sequence[int]) -> None:
    if any(width % count for width, count in zip(widths, heads, strict=True)):
        raise SegfastError(f"Widths {widths} do not split into {heads} heads.")


# Each says what its encoder gives: the `widths` and `strides` of its maps, the `multiple` that it needs of an image's
# sides, its number of `blocks`, and whether its attention is `routable` between the items of a batch.
EncoderConfig = MitConfig | VitConfig | TimmConfig


@dataclass(frozen=True)
class ModelConfig:
    encoder: EncoderConfig
    head: str
    head_width: int
    classes: Classes
    fusion: str = "none"  # of the colour and depth streams
    near: float | None = None  # metres at which inverse depth is 1
    short_side: int | None = None  # larger images are shrunk to this before the model sees them
    mean: tuple[float, ...] = (123.675, 116.28, 103.53)
    std: tuple[float, ...] = (58.395, 57.12, 57.375)
    drop_path: float = 0.1
    dropout: float = 0.1
    scale: float = 1.0  # by which the model enlarges its input
    reading: Reading = Reading()  # the bands and the range of values that it was trained on

    def __post_init__(self) -> None:
        for option, value, allowed in (("head", self.head, HEAD_NAMES), ("fusion", self.fusion, FUSIONS)):
            if value not in allowed:
                raise SegfastError(f"--{option} must be one of {', '.join(allowed)}, not {value!r}.")
        if type(self.head_width) is not int or not 0 < self.head_width < 2**15:
            raise SegfastError(f"--head-width must be a whole number from 1 to 32767, not {self.head_width!r}.")
        if not (isinstance(self.scale, int | float) and MIN_SCALE <= self.scale <= MAX_SCALE):
            raise SegfastError(f"A model's scale must be from {MIN_SCALE} to {MAX_SCALE}, not {self.scale!r}.")
        if not (
            len(self.mean) == len(self.std) == 3 and all(map(math.isfinite, self.mean + self.std)) and all(self.std)
        ):
            raise SegfastError(f"A mean of {self.mean} and a deviation of {self.std} do not normalise three colours.")
        if self.takes_depth and self.near is None:
            raise SegfastError("A model that takes depth needs `near`, the metres at which inverse depth is 1.")
        if self.takes_depth and not self.encoder.routable:
            raise SegfastError(
                f"Depth enters through attention, which {encoder_name(self.encoder)} does not route. "
                "Use a MiT or DINOv2 encoder, or --fusion none."
            )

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
MIT_ENCODERS = {
    **{f"mit_b{size}": config for size, config in enumerate(_MIT)},
    **{f"pvt_v2_b{size}": replace(config, ffn_ratios=(8, 8, 4, 4)) for size, config in enumerate(_MIT[:5])},
    "pvt_v2_b5": _MIT[5],
    "mit_tiny": MitConfig((32, 64, 96, 128), (1, 1, 1, 1), (2, 2, 2, 2), heads=(1, 2, 3, 4)),  # the demo's
}
ENCODERS: dict[str, EncoderConfig] = {
    **MIT_ENCODERS,
    "dinov2_s": VitConfig(width=384, blocks=12, heads=6),
    "dinov2_b": VitConfig(width=768, blocks=12, heads=12),
    "dinov2_l": VitConfig(width=1024, blocks=24, heads=16),
}


def encoder_name(config: EncoderConfig) -> str:
    """The first named size that is the same network, whatever its epsilons."""
    if isinstance(config, TimmConfig):
        return f"timm/{config.name}"
    plain: EncoderConfig = replace(config, norm_eps=config.__class__.norm_eps)
    if isinstance(plain, MitConfig):
        plain = replace(plain, conv_norm_eps=MitConfig.conv_norm_eps)
    depths = config.depths if isinstance(config, MitConfig) else config.blocks
    same = (name for name, known in ENCODERS.items() if known == plain)
    return next(same, f"an encoder of widths {config.widths} and depths {depths}")


def default_head_width(head: str, encoder: EncoderConfig) -> int:
    if head == "light":
        return 64
    return 768 if head == "segformer" and isinstance(encoder, MitConfig) and max(encoder.depths) > 2 else 256

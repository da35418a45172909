"""The options of the model, the optimiser and the run. Nothing here imports PyTorch."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..models.config import FUSIONS, HEAD_NAMES, MAX_SCALE, MIN_SCALE
from ..options import Config, DeviceConfig, count, flag, name_or_path, number, one_of, option, path, share, text, weight


def _name_or_model(value: Any) -> Any:
    return value if hasattr(value, "state_dict") else name_or_path("random")(value)


def _blocks_or_encoder(value: Any) -> int | str:
    if value != "encoder" and not str(value).isdecimal():
        raise ValueError("a number of blocks, or `encoder`")
    return value if value == "encoder" else int(value)


def _weights(value: Any) -> tuple[float, ...]:
    value = value.tolist() if hasattr(value, "tolist") else value
    try:
        return tuple(map(weight, value if isinstance(value, list | tuple) else os.fspath(value).split(",")))
    except (TypeError, ValueError):
        raise ValueError("a number from 0 up for each class, with commas between them") from None


@dataclass(frozen=True)
class ModelOptions(Config):
    """What is left out is decided by `init` and the recipe. The outcome is the model's own `ModelConfig`."""

    encoder: str | None = option(
        text,
        "dinov2_s, dinov2_b, dinov2_l, mit_b0 to mit_b5, pvt_v2_b0 to pvt_v2_b5, mit_tiny or timm/NAME "
        "(default: --init's, or the recipe's)",
    )
    head: str | None = option(one_of(*HEAD_NAMES), f"{', '.join(HEAD_NAMES)} (default: --init's, or the recipe's)")
    head_width: int | None = option(count, "channels in the head (default: the papers')")
    scale: float | None = option(
        number(float, MIN_SCALE, MAX_SCALE),
        "factor by which the model enlarges its input (default: --init's, or the recipe's)",
    )
    init: Any = option(
        _name_or_model, "run, checkpoint or hub name to start from, or `random` (default: the pretrained encoder)"
    )
    freeze: int | str = option(
        _blocks_or_encoder, "number of the encoder's first blocks that do not train, or `encoder` for all of it", 0
    )
    fusion: str = option(
        one_of(*FUSIONS),
        "how depth joins colour: none, key-swap or cross (default: none; key-swap in MISFIT)",
        "none",
    )
    near: float | None = option(number(float, 1e-6), "metres at which inverse depth is 1 (default: from the source)")


@dataclass(frozen=True)
class OptimiserConfig(Config):
    steps: int = option(count, "training steps (default: the recipe's)", 40_000)
    lr: float = option(weight, "the encoder's peak learning rate (default: 6e-5; 6e-4 from random weights)", 6e-5)
    head_lr_factor: float = option(
        weight, "the head's learning rate as a multiple of --lr (default: 10; 1 from random weights)", 10.0
    )
    layer_decay: float = option(share, "each encoder block's learning rate as a share of the next block's", 1.0)
    weight_decay: float = option(weight, "AdamW's weight decay, on all but the encoder's norms", 0.01)
    warm_up: int = option(
        number(int, 0), "steps over which the learning rate rises (default: 1,500, or a tenth of a shorter run)", 1500
    )
    class_weights: tuple[float, ...] = option(
        _weights, "weight of each class in the cross-entropy, as in 1,1,5 (default: 1 for all)", ()
    )


@dataclass(frozen=True)
class RunConfig(DeviceConfig):
    fused: bool = option(flag, "use the fused ops, and run all branches as one batch", False)
    out: Path | None = option(path, "run folder; the same command resumes it (default: a new one in runs/)")
    order: str = option(
        one_of("auto", "one-batch", "lean"),
        "how --fused runs the branches: one-batch, lean for half the memory, or auto",
        "auto",
    )
    deterministic: bool = option(flag, "give the same bits on every run, at some cost in speed on a GPU", False)
    workers: int | None = option(number(int, 0), "processes that read data (default: up to 8 for a GPU, else 0)")
    log_every: int = option(count, "steps between lines of metrics.jsonl", 50)
    save_every: int = option(count, "steps between checkpoints", 2000)
    val_every: int = option(number(int, 0), "steps between scores on --val; 0 for the last step only", 4000)
    picture_every: int = option(number(int, 0), "steps between picture panels; 0 for the last step only", 1000)

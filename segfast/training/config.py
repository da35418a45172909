"""The options of the model, the optimiser and the run. Nothing here imports PyTorch."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..models.config import FUSIONS, HEAD_NAMES, MAX_SCALE, MIN_SCALE
from ..options import Config, DeviceConfig, count, flag, name_or_path, number, one_of, option, path, share, text, weight


def _name_or_model(value: Any) -> Any:
    if not (isinstance(value, str | os.PathLike) or hasattr(value, "state_dict")):
        raise ValueError("a model, a path, a hub name or `random`")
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
        "Choose the encoder: dinov2_s, dinov2_b, dinov2_l, mit_b0 to mit_b5, pvt_v2_b0 to pvt_v2_b5, mit_tiny or "
        "timm/NAME. (default: that of --init, or the recipe's)",
    )
    head: str | None = option(
        one_of(*HEAD_NAMES), f"Choose the head: {', '.join(HEAD_NAMES)}. (default: that of --init, or the recipe's)"
    )
    head_width: int | None = option(
        count, "Give the head this many channels. (default: that of --init, or the head's usual width)"
    )
    scale: float | None = option(
        number(float, MIN_SCALE, MAX_SCALE),
        "The model enlarges every image by this factor before it encodes it, in training and afterwards. (default: "
        "that of --init, or the recipe's)",
    )
    init: Any = option(
        _name_or_model,
        "Start from this run folder, checkpoint or name on the Hugging Face hub, or from `random` weights. (default: "
        "the encoder's pretrained weights)",
    )
    freeze: int | str = option(
        _blocks_or_encoder,
        "Keep this many of the encoder's first blocks from training. `encoder` freezes all of it. (default: 0; "
        "encoder for a pretrained DINOv2 in adapt)",
        0,
    )
    fusion: str = option(
        one_of(*FUSIONS),
        "Choose how depth joins colour: key-swap, cross, or none for a model that takes no depth. (default: none; "
        "key-swap in MISFIT)",
        "none",
    )
    near: float | None = option(
        number(float, 1e-6),
        "The model sees depth as this distance, in metres, divided by each pixel's. Nearer pixels all count as 1. "
        "(default: measured from the data)",
    )


@dataclass(frozen=True)
class OptimiserConfig(Config):
    steps: int = option(count, "Train for this many steps. (default: the recipe's)", 40_000)
    lr: float = option(
        weight,
        "Set the encoder's peak learning rate. (default: 6e-5 in the papers' recipes; 6e-4 from random weights)",
        6e-5,
    )
    head_lr_factor: float = option(
        weight,
        "The head learns at this multiple of --lr. (default: 10 in the papers' recipes; 1 from random weights)",
        10.0,
    )
    layer_decay: float = option(
        share,
        "Each block of the encoder learns at this share of the next block's rate. (default: 1 in the papers' recipes)",
        1.0,
    )
    weight_decay: float = option(weight, "Set AdamW's weight decay. The encoder's norms never decay.", 0.01)
    warm_up: int = option(
        number(int, 0),
        "The learning rate rises to its peak over this many steps. (default: 1,500, or a tenth of --steps if that is "
        "less)",
        1500,
    )
    class_weights: tuple[float, ...] = option(
        _weights,
        "Weigh the cross-entropy by class, with one number for each class, as in 1,1,5. (default: 1 for all)",
        (),
    )


@dataclass(frozen=True)
class RunConfig(DeviceConfig):
    fused: bool = option(
        flag, "Train on the fused kernels, with all branches as one batch. The maths is the same as without it.", False
    )
    out: Path | None = option(
        path, "Keep the run in this folder. Repeating the command resumes it. (default: a new folder in runs/)"
    )
    order: str = option(
        one_of("auto", "one-batch", "lean"),
        "Choose how --fused runs a method's branches: one-batch runs them together, lean runs them in turn in about "
        "half the memory, and auto takes lean only where one batch would not fit.",
        "auto",
    )
    deterministic: bool = option(
        flag, "Give the same result, bit for bit, on every run. This costs some speed on a GPU.", False
    )
    workers: int | None = option(
        number(int, 0), "Read the data in this many extra processes. (default: up to 8 with a GPU, and 0 on a CPU)"
    )
    log_every: int = option(count, "Write a line to metrics.jsonl after every so many steps.", 50)
    save_every: int = option(count, "Write a checkpoint after every so many steps.", 2000)
    val_every: int = option(
        number(int, 0),
        "Score the model on --val after every so many steps. With 0, only the last step is scored.",
        4000,
    )
    picture_every: int = option(
        number(int, 0),
        "Draw a panel of crops and predictions after every so many steps. With 0, only the last step is drawn.",
        1000,
    )

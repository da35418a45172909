"""Runs that 0.1.0 and 0.2.0 began. Their options are in settings.yaml, and much was fixed that is an option today."""

from pathlib import Path
from typing import Any

from ..graphs import Tensors
from ..options import read_options
from ..reading import TOP_BYTE
from .recipes import OPTIONS
from .record import Record


def migrated_record(settings: Path, choices: dict[str, Any]) -> Record:
    """Every number here is as that release had it, whatever today's default."""
    options = read_options(OPTIONS, settings)
    is_first_release = "val_every" not in options
    steps, from_random = options.get("steps", 1), options.get("init") == "random"
    self_trains = options.get("recipe") in ("daformer", "memcdt")
    fixed = {
        **dict.fromkeys(("init", "short_side", "depth_unit")),
        "value_range": TOP_BYTE,
        **{"scale": 1.0, "freeze": 0, "class_weights": (), "layer_decay": 1.0, "weight_decay": 0.01},
        "head_lr_factor": 1.0 if from_random else 10.0,
        "warm_up": min(1500, steps // 10),
        "scaling": 1.0 if self_trains or (steps < 10_000 and not is_first_release) else 2.0,
        **{"rare_class_share": float(self_trains), "rare_class_temperature": 0.01, "rare_class_pixels": 3000},
        **{"source_weight": 1.0, "target_weight": 1.0, "cross_weight": 1.0, "mask_ratio": 0.0},
    }
    if self_trains:
        fixed |= {"confidence": 0.968, "mix_share": 0.5, "jitter": 0.2, "jitter_probability": 0.8}
        fixed |= {
            "blur_probability": 0.5,
            "thing_share": 0.75,
            "feature_distance_weight": 0.0 if from_random else 0.005,
        }
        fixed["teacher_rate"] = 0.001 if is_first_release else min(1.0, max(0.001, 40 / steps))
        fixed["distort_source"] = from_random and not is_first_release
    else:
        fixed |= {"confidence": 0.9, "teacher_rate": 0.01, "teacher_every": 100}
    return Record(fixed | options, given=[], choices={"ranks": 1} | choices)


def looks_zeroed(tensors: Tensors) -> bool:
    """For a checkpoint with no checksum: a broken copy leaves zeros, and no matrix of a network is all zeros."""
    networks = {name: tensor for name, tensor in tensors.items() if "optimiser/" not in name and "restyle" not in name}
    return any(tensor.ndim > 1 and not tensor.any() for tensor in networks.values())

"""A checkpoint for the segmentor in DAFormer's and MemCDT's code."""

import io
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from ..errors import SegfastError
from ..models.config import MitConfig, ModelConfig
from ..models.weights.descriptions import READING_KEY
from ..models.weights.pretrained import Weights
from ..models.weights.spellings import AUTHORS, DAFORMER_HEAD, DAFORMERS_SEGFORMER_HEAD
from .respelling import for_epsilons, renamed, representable_encoder

_HEADS = {"daformer": DAFORMER_HEAD, "segformer": DAFORMERS_SEGFORMER_HEAD}
_UNUSED_INPUTS = 128  # of the conv_seg that their SegFormer head builds and never calls


def write(config: ModelConfig, weights: Weights, path: Path) -> None:
    encoder = representable_encoder(config, "DAFormer's code", heads=tuple(_HEADS))
    if path.suffix == ".safetensors":
        raise SegfastError("DAFormer's checkpoints are no safetensors files. Choose a name that ends in .pth.")
    weights = for_epsilons(weights, encoder, AUTHORS)
    tensors = renamed(weights, "backbone.", AUTHORS.names(encoder.depths), _HEADS[config.head])
    if config.head == "segformer":
        tensors["decode_head.conv_seg.weight"] = torch.zeros(len(config.classes), _UNUSED_INPUTS, 1, 1)
        tensors["decode_head.conv_seg.bias"] = torch.zeros(len(config.classes))

    meta: dict[str, Any] = {"CLASSES": config.classes.names, "config": _config_text(config, encoder)}
    meta[READING_KEY] = asdict(config.reading)
    if config.classes.colours:
        meta["PALETTE"] = [list(colour) for colour in config.classes.colours]
    content = io.BytesIO()  # torch.save turns a full disk into an error about its own offsets
    torch.save({"meta": meta, "state_dict": tensors}, content)
    path.write_bytes(content.getbuffer())


def _config_text(config: ModelConfig, encoder: MitConfig) -> str:
    """What a config must say to fit these weights. It holds only numbers, so no user's text becomes code."""
    return (
        "model = dict(\n"
        f"    backbone=dict(embed_dims={list(encoder.widths)}, depths={list(encoder.depths)}, "
        f"num_heads={list(encoder.heads)}, mlp_ratios={list(encoder.ffn_ratios)}, "
        f"sr_ratios={list(encoder.reductions)}),\n"
        f"    decode_head=dict(num_classes={len(config.classes)}))\n"
        f"img_norm_cfg = dict(mean={list(config.mean)}, std={list(config.std)}, to_rgb=True)\n"
    )

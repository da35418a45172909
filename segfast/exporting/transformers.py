"""A folder for transformers' `from_pretrained`, in the spelling that versions 4 and 5 both read."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from safetensors.torch import save

from ..classes import IGNORE
from ..models.config import MitConfig, ModelConfig
from ..models.weights.descriptions import CONFIG_NAME, PREPROCESSOR_NAME, READING_KEY
from ..models.weights.foreign import reverse_stages
from ..models.weights.pretrained import Weights
from ..models.weights.spellings import TRANSFORMERS_FILES, TRANSFORMERS_HEAD
from ..models.weights.storage import MODEL_NAME
from .respelling import for_epsilons, renamed, representable_encoder


def write(config: ModelConfig, weights: Weights, folder: Path) -> None:
    encoder = representable_encoder(config, "transformers", heads=("segformer",))
    weights = for_epsilons(weights, encoder, TRANSFORMERS_FILES)
    weights["head.fuse.conv.weight"] = reverse_stages(weights["head.fuse.conv.weight"])
    for name in [name for name in weights if ".attention.kv." in name]:
        keys, values = (half.clone() for half in weights.pop(name).chunk(2))
        weights |= {name.replace(".kv.", ".k."): keys, name.replace(".kv.", ".v."): values}
    tensors = renamed(weights, "segformer.encoder.", TRANSFORMERS_FILES.names(encoder.depths), TRANSFORMERS_HEAD)

    folder.mkdir()
    (folder / MODEL_NAME).write_bytes(save(tensors, {"format": "pt"}))
    for name, settings in ((CONFIG_NAME, _config(config, encoder)), (PREPROCESSOR_NAME, _preprocessor(config))):
        (folder / name).write_text(json.dumps(settings, indent=2) + "\n")


def _config(config: ModelConfig, encoder: MitConfig) -> dict[str, Any]:
    return {
        "architectures": ["SegformerForSemanticSegmentation"],
        "model_type": "segformer",
        "num_channels": 3,
        "num_encoder_blocks": len(encoder.depths),
        "hidden_sizes": encoder.widths,
        "depths": encoder.depths,
        "mlp_ratios": encoder.ffn_ratios,
        "num_attention_heads": encoder.heads,
        "sr_ratios": encoder.reductions,
        "patch_sizes": [7, 3, 3, 3],
        "strides": [4, 2, 2, 2],
        "hidden_act": "gelu",
        "layer_norm_eps": TRANSFORMERS_FILES.norm_eps,
        "decoder_hidden_size": config.head_width,
        "drop_path_rate": config.drop_path,
        "classifier_dropout_prob": config.dropout,
        "semantic_loss_ignore_index": IGNORE,
        "id2label": dict(enumerate(config.classes.names)),
        READING_KEY: asdict(config.reading),
        "label2id": {name: index for index, name in enumerate(config.classes.names)},
    }


def _preprocessor(config: ModelConfig) -> dict[str, Any]:
    return {
        "image_processor_type": "SegformerImageProcessor",
        "do_resize": config.short_side is not None,
        **({"size": {"shortest_edge": config.short_side}} if config.short_side else {}),
        "resample": 2,  # bilinear
        "do_rescale": True,
        "rescale_factor": 1 / 255,
        "do_normalize": True,
        "image_mean": [value / 255 for value in config.mean],
        "image_std": [value / 255 for value in config.std],
        "do_reduce_labels": False,
    }

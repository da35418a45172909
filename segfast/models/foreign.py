"""Other projects' key layouts, turned into ours: the papers' authors', transformers' and timm's."""

import re

import torch
from torch import Tensor

Weights = dict[str, Tensor]

# Where the network starts. A training checkpoint's teacher and frozen encoder are left out.
_WRAPPERS = re.compile(r"^(module\.)?(model\.)?(backbone\.|segformer\.)?(encoder\.)?")
_UNUSED = re.compile(r"ema_model\.|imnet_model\.|auxiliary_head\.|(head|classifier)\.(weight|bias)$")

# A pattern's `stage` counts from 0, and its `number` from 1. Order matters: the first match wins.
_STAGE_PARTS = (
    (r"patch_embed(?P<number>\d)?\.", "embed"),
    (r"patch_embeddings\.(?P<stage>\d)\.", "embed"),
    (r"stages\.(?P<stage>\d)\.(patch_embeddings|downsample)\.", "embed"),
    (r"block(?P<number>\d)\.", "blocks"),
    (r"block\.(?P<stage>\d)\.", "blocks"),
    (r"stages\.(?P<stage>\d)\.blocks\.", "blocks"),
    (r"norm(?P<number>\d)\.", "norm"),
    (r"layer_norm\.(?P<stage>\d)\.", "norm"),
    (r"stages\.(?P<stage>\d)\.(layer_)?norm\.", "norm"),
)
_WITHIN_STAGE = (
    (r"embed\.proj", "embed.conv"),
    (r"embed\.layer_norm", "embed.norm"),
    (r"(norm1|layer_norm_1|layernorm_before)", "attention_norm"),
    (r"(norm2|layer_norm_2|layernorm_after)", "ffn_norm"),
    (r"(attn\.q|attention\.(self\.query|q_proj))", "attention.q"),
    (r"attention\.(self\.key|k_proj)", "attention.k"),
    (r"attention\.(self\.value|v_proj)", "attention.v"),
    (r"attn\.kv", "attention.kv"),
    (r"(attn\.proj|attention\.(output\.dense|o_proj))", "attention.out"),
    (r"(attn\.sr|attention\.(self\.sr|sequence_reduction\.sequence_reduction))", "attention.reduce.conv"),
    (r"(attn\.norm|attention\.(self|sequence_reduction)\.layer_norm)", "attention.reduce.norm"),
    (r"mlp\.(fc1|dense1)", "ffn.expand"),
    (r"mlp\.dwconv(\.dwconv)?", "ffn.depthwise"),
    (r"mlp\.(fc2|dense2)", "ffn.contract"),
)
_HEAD = (
    *((rf"linear_c{stage + 1}\.proj", f"project.{stage}") for stage in range(4)),
    (r"(?:linear_c|linear_projections|embed_layers)\.(\d)\.proj", r"project.\1"),
    (r"linear_fuse(?=\.weight)", "fuse.conv"),
    (r"batch_norm", "fuse.norm"),
    (r"(linear_fuse|fuse_layer\.bottleneck)", "fuse"),
    (r"fuse_layer\.aspp_modules\.0", "direct"),
    *((rf"fuse_layer\.aspp_modules\.{i + 1}\.(depthwise|pointwise)_conv", rf"\1.{i}") for i in range(3)),
    (r"bn", "norm"),
    (r"(linear_pred|conv_seg)", "classifier"),
)


def convert(foreign: Weights) -> Weights:
    """Keys that no rule knows keep their names, so that loading them fails."""
    weights = {_WRAPPERS.sub("", name): tensor for name, tensor in foreign.items()}
    if "decode_head.linear_pred.weight" in weights:  # beside it, conv_seg is never used
        weights = {name: tensor for name, tensor in weights.items() if "decode_head.conv_seg." not in name}
    # NVIDIA's and transformers' heads stack the coarsest stage first. DAFormer's, and ours, the finest.
    coarsest_first = "decode_head.linear_c1.proj.weight" in weights or "decode_head.linear_fuse.weight" in weights

    weights = {_rename(name): tensor for name, tensor in weights.items() if not _UNUSED.match(name)}
    for name in [name for name in weights if ".attention.k." in name]:
        if (values := weights.pop(name.replace(".k.", ".v."), None)) is not None:
            weights[name.replace(".k.", ".kv.")] = torch.cat([weights.pop(name), values])
    if coarsest_first and "head.fuse.conv.weight" in weights:
        weights["head.fuse.conv.weight"] = torch.cat(weights["head.fuse.conv.weight"].chunk(4, 1)[::-1], 1)
    return weights


def _rename(name: str) -> str:
    if name.startswith("decode_head."):
        return _apply(_HEAD, name.removeprefix("decode_"))
    for pattern, part in _STAGE_PARTS:
        if match := re.match(pattern, name):
            found = match.groupdict()
            stage = found.get("stage") or int(found["number"] or 1) - 1
            return _apply(_WITHIN_STAGE, f"encoder.stages.{stage}.{part}.{name[match.end() :]}")
    return name


def _apply(rules: tuple[tuple[str, str], ...], name: str) -> str:
    for pattern, replacement in rules:
        name = re.sub(rf"(?<=\.){pattern}(?=\.)", replacement, name)
    return name

"""DINOv2's weights, as transformers, timm and Meta's own code name them, turned into ours."""

import math
import re
from typing import Any

from ...errors import SegfastError
from ..config import VitConfig
from .foreign import with_our_attention
from .pretrained import Weights

HEAD_DIM = 64

_WRAPPERS = re.compile(r"^(module\.|model\.|dinov2\.|backbone\.)*")
_UNUSED = re.compile(r"(head|classifier)\.(weight|bias)$|(embeddings\.)?mask_token$")
_RENAMES = {
    r"^(embeddings\.)?cls_token": "embed.class_token",
    r"^(embeddings\.position_embeddings|pos_embed)": "embed.positions",
    r"^(embeddings\.patch_embeddings\.projection|patch_embed\.proj)": "embed.project",
    r"^layernorm": "norm",
    r"^encoder\.layer": "blocks",
    r"\.norm1": ".attention_norm",
    r"\.norm2": ".ffn_norm",
    r"\.attention\.(attention\.query|q_proj)": ".attention.q",
    r"\.attention\.(attention\.key|k_proj)": ".attention.k",
    r"\.attention\.(attention\.value|v_proj)": ".attention.v",
    r"\.attn\.qkv": ".attention.qkv",
    r"\.(attention\.output\.dense|attention\.o_proj|attn\.proj)": ".attention.out",
    r"\.(layer_scale1\.lambda1|ls1\.gamma)": ".attention.out.gain",
    r"\.mlp\.fc1": ".ffn.expand",
    r"\.mlp\.fc2": ".ffn.contract",
    r"\.(layer_scale2\.lambda1|ls2\.gamma)": ".ffn.contract.gain",
}
_SIGNS = (r"cls_token", r"pos_embed|position_embeddings", r"\.0\.(layer_scale1\.lambda1|ls1\.gamma)")
_OTHER_NETWORKS = {"register tokens": r"reg(ister)?_token", "a SwiGLU": r"\.mlp\.(w12|weights_in|gate_proj)\."}


def holds(foreign: Weights) -> bool:
    """A ViT with LayerScale, and no segmentation head that would be lost."""
    names = "\n".join(foreign)
    return all(re.search(sign, names) for sign in _SIGNS) and "decode_head." not in names


def convert(foreign: Weights, settings: dict[str, Any]) -> tuple[VitConfig, Weights]:
    """`settings` is transformers' config.json, if there is one. Unknown keys stay, so that loading them fails."""
    for part, pattern in _OTHER_NETWORKS.items():
        if any(map(re.compile(pattern).search, foreign)):
            raise SegfastError(f"is a DINOv2 with {part}. Use timm's version of it, as --encoder timm/NAME.")
    weights = {}
    for name, tensor in foreign.items():
        if not _UNUSED.match(name := _WRAPPERS.sub("", name)):
            for pattern, ours in _RENAMES.items():
                name = re.sub(pattern, ours, name)
            weights[name] = tensor
    weights = with_our_attention(weights)

    projection, positions = weights["embed.project.weight"], weights["embed.positions"][0]
    width, patch, grid = len(projection), projection.shape[-1], math.isqrt(len(positions))
    if len(positions) != grid**2 + 1:
        raise SegfastError("is a ViT, but no DINOv2. Use timm's version of it, as --encoder timm/NAME.")
    weights["embed.project.weight"] = projection.permute(0, 2, 3, 1).flatten(1)
    weights["embed.class_token"] = weights["embed.class_token"].flatten() + positions[0]
    weights["embed.positions"] = positions[1:].unflatten(0, (grid, grid))
    heads = settings.get("num_attention_heads", width // HEAD_DIM)
    if type(heads) is not int or heads < 1 or width % heads:
        raise SegfastError(f"is {width} wide, which does not split into its heads. Keep its config.json beside it.")
    config = VitConfig(
        width=width,
        blocks=sum(name.endswith("ffn_norm.weight") for name in weights),
        heads=heads,
        ffn_ratio=len(weights["blocks.0.ffn.expand.weight"]) // width,
        patch=patch,
        grid=grid,
        norm_eps=settings.get("layer_norm_eps", VitConfig.norm_eps),
    )
    return config, {f"encoder.{name}": tensor.clone() for name, tensor in weights.items()}

"""Other projects' weights, turned into ours: the papers' authors', mmsegmentation's, transformers' and timm's."""

import re
from functools import cache

import torch
from torch import Tensor

from ...errors import SegfastError
from . import spellings
from .pretrained import Weights
from .spellings import STAGES, EncoderSpelling

MAX_DEPTH = 64  # blocks in a stage. B5 has 40

# Where the network starts. A training checkpoint's teacher and frozen encoder are left out.
_WRAPPERS = re.compile(r"^(module\.|model\.|_orig_mod\.)*(backbone\.|segformer\.)?(encoder\.)?")
_UNUSED = re.compile(r"ema_model\.|imnet_model\.|auxiliary_head\.|(head|classifier)\.(weight|bias)$")

# Networks that get mistaken for ours, and a key that gives each away.
_OTHER_NETWORKS = {
    "an HRDA model, which blends two heads at two scales": r"^decode_head\.(scale_attention|head)\.",
    "a LoRA adapter, or a model that it is not yet merged into": r"\.lora_A\.",
    "a ResNet": r"^layer1\.0\.conv1\.",
    "a Swin transformer": r"\.relative_position_bias_table$",
    "a ViT or a PVTv1, with position embeddings": r"(^|\.)(pos_embed\d?|position_embeddings)$",
    "a PVTv2 with linear attention": r"^(block4|stages\.3\.blocks)\.0\.attn\.sr\.",
    "a model with a neck": r"^neck\.",
    "a model with a UPerNet or PSPNet head": r"^decode_head\.psp_modules\.",
    "a model with a MaskFormer or Mask2Former head": r"\bpixel_decoder\.",
    "a model with a DeepLab head": r"^decode_head\.(aspp_modules|conv2d_list)\.",
    "a DAFormer variant whose head is not the separable ASPP": (
        r"^decode_head\.fuse_layer\.(conv|image_pool|aspp_modules\.1\.conv)\."
    ),
}


def convert(foreign: Weights) -> Weights:
    """Keys that no table knows keep their names, so that loading them fails."""
    student = _student(foreign)
    weights = {}
    for name, tensor in student.items():
        module, _, part = name.replace(".in_proj_", ".in_proj.").rpartition(".")
        weights[f"{_our_names()[module]}.{part}" if module in _our_names() else name] = tensor

    weights = with_our_attention(weights)
    for name in weights:
        if name.endswith((".ffn.expand.weight", ".ffn.contract.weight")):  # mmsegmentation's are 1×1 convolutions
            weights[name] = weights[name].flatten(1)
    coarsest_first = "decode_head.linear_c1.proj.weight" in student or "decode_head.linear_fuse.weight" in student
    if coarsest_first and "head.fuse.conv.weight" in weights:
        weights["head.fuse.conv.weight"] = reverse_stages(weights["head.fuse.conv.weight"])
    return weights


def with_our_attention(given: Weights) -> Weights:
    """q and kv, from three layers or from one."""
    weights = dict(given)
    for name in given:
        if ".attention.k." in name and (values := name.replace(".k.", ".v.")) in weights:
            weights[name.replace(".k.", ".kv.")] = torch.cat([weights.pop(name), weights.pop(values)])
        elif ".attention.qkv." in name:
            q_and_kv = weights[name].tensor_split([len(weights.pop(name)) // 3])
            weights[name.replace(".qkv.", ".q.")], weights[name.replace(".qkv.", ".kv.")] = q_and_kv
    return weights


def reverse_stages(fusion: Tensor) -> Tensor:
    """NVIDIA's and transformers' heads stack the coarsest stage first. The others, and ours, the finest."""
    return torch.cat(fusion.chunk(STAGES, 1)[::-1], 1)


def encoder_spelling(foreign: Weights) -> EncoderSpelling:
    """Whose encoder this is, or the reason why it is none that segfast runs."""
    names = _student(foreign).keys()
    for network, pattern in _OTHER_NETWORKS.items():
        if any(map(re.compile(pattern).search, names)):
            raise SegfastError(
                f"is {network}. segfast opens MiT and PVTv2 encoders under a SegFormer or DAFormer head, and DINOv2. "
                "For a backbone's weights from timm, give its name too, as --encoder timm/NAME."
            )
    modules = {name.rpartition(".")[0] for name in names}
    known = [len(modules & set(spelling.names([1] * STAGES).values())) for spelling in spellings.ENCODER_SPELLINGS]
    if not any(known):
        raise SegfastError(
            "has no key of a SegFormer in the authors', mmsegmentation's, transformers' or timm's layout. "
            f"Its keys begin: {', '.join(list(foreign)[:3]) or 'nothing'}."
        )
    return spellings.ENCODER_SPELLINGS[known.index(max(known))]


def _student(foreign: Weights) -> Weights:
    weights: Weights = {}
    for wrapped, tensor in foreign.items():
        if (name := _WRAPPERS.sub("", wrapped)) in weights:
            raise SegfastError(f"holds more than one network: {name} is there twice. Save the one that you want.")
        if not _UNUSED.match(name):
            weights[name] = tensor
    if "decode_head.linear_pred.weight" in weights:  # beside it, conv_seg is never used
        return {name: tensor for name, tensor in weights.items() if not name.startswith("decode_head.conv_seg.")}
    return weights


@cache
def _our_names() -> dict[str, str]:
    """No two projects give one name to different modules, so one table serves them all."""
    encoders = [spelling.names([MAX_DEPTH] * STAGES) for spelling in spellings.ENCODER_SPELLINGS]
    tables = (*encoders, spellings.TIMM_STEM, *spellings.HEAD_SPELLINGS)
    return {theirs: ours for table in tables for ours, theirs in table.items()}

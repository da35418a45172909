"""What other projects call each of our modules. Reading and exporting share these tables.

In a template, `i` counts stages from 0, `s` counts them from 1, and `block` is a block's own prefix.
"""

from collections.abc import Sequence
from dataclasses import dataclass

STAGES = 4


@dataclass(frozen=True)
class EncoderSpelling:
    norm_eps: float
    conv_norm_eps: float
    block: str
    modules: dict[str, str]  # ours, within a stage or a block -> theirs

    def names(self, depths: Sequence[int]) -> dict[str, str]:
        """Our name -> theirs, for each module of an encoder with these depths."""
        names = {}
        for i, depth in enumerate(depths):
            for ours, theirs in self.modules.items():
                if not theirs.startswith("{block}"):
                    names[f"encoder.stages.{i}.{ours}"] = theirs.format(i=i, s=i + 1)
                    continue
                for j in range(depth):
                    block = f"{self.block.format(i=i, s=i + 1)}.{j}"
                    names[f"encoder.stages.{i}.blocks.{j}.{ours}"] = theirs.format(block=block)
        return names


AUTHORS = EncoderSpelling(  # of SegFormer, PVTv2, DAFormer and MemCDT
    norm_eps=1e-6,
    conv_norm_eps=1e-5,
    block="block{s}",
    modules={
        "embed.conv": "patch_embed{s}.proj",
        "embed.norm": "patch_embed{s}.norm",
        "attention_norm": "{block}.norm1",
        "attention.q": "{block}.attn.q",
        "attention.kv": "{block}.attn.kv",
        "attention.out": "{block}.attn.proj",
        "attention.reduce.conv": "{block}.attn.sr",
        "attention.reduce.norm": "{block}.attn.norm",
        "ffn_norm": "{block}.norm2",
        "ffn.expand": "{block}.mlp.fc1",
        "ffn.depthwise": "{block}.mlp.dwconv.dwconv",
        "ffn.contract": "{block}.mlp.fc2",
        "norm": "norm{s}",
    },
)
TIMM = EncoderSpelling(
    norm_eps=1e-6,
    conv_norm_eps=1e-5,
    block="stages.{i}.blocks",
    modules=AUTHORS.modules
    | {
        "embed.conv": "stages.{i}.downsample.proj",
        "embed.norm": "stages.{i}.downsample.norm",
        "ffn.depthwise": "{block}.mlp.dwconv",
        "norm": "stages.{i}.norm",
    },
)
TIMM_STEM = {"encoder.stages.0.embed.conv": "patch_embed.proj", "encoder.stages.0.embed.norm": "patch_embed.norm"}
MMSEG = EncoderSpelling(
    norm_eps=1e-6,
    conv_norm_eps=1e-6,
    block="layers.{i}.1",
    modules={
        "embed.conv": "layers.{i}.0.projection",
        "embed.norm": "layers.{i}.0.norm",
        "attention_norm": "{block}.norm1",
        "attention.qkv": "{block}.attn.attn.in_proj",
        "attention.out": "{block}.attn.attn.out_proj",
        "attention.reduce.conv": "{block}.attn.sr",
        "attention.reduce.norm": "{block}.attn.norm",
        "ffn_norm": "{block}.norm2",
        "ffn.expand": "{block}.ffn.layers.0",
        "ffn.depthwise": "{block}.ffn.layers.1",
        "ffn.contract": "{block}.ffn.layers.4",
        "norm": "layers.{i}.2",
    },
)
TRANSFORMERS_FILES = EncoderSpelling(  # and version 4's modules
    norm_eps=1e-5,  # transformers ignores its own layer_norm_eps
    conv_norm_eps=1e-5,
    block="block.{i}",
    modules={
        "embed.conv": "patch_embeddings.{i}.proj",
        "embed.norm": "patch_embeddings.{i}.layer_norm",
        "attention_norm": "{block}.layer_norm_1",
        "attention.q": "{block}.attention.self.query",
        "attention.k": "{block}.attention.self.key",
        "attention.v": "{block}.attention.self.value",
        "attention.out": "{block}.attention.output.dense",
        "attention.reduce.conv": "{block}.attention.self.sr",
        "attention.reduce.norm": "{block}.attention.self.layer_norm",
        "ffn_norm": "{block}.layer_norm_2",
        "ffn.expand": "{block}.mlp.dense1",
        "ffn.depthwise": "{block}.mlp.dwconv.dwconv",
        "ffn.contract": "{block}.mlp.dense2",
        "norm": "layer_norm.{i}",
    },
)
TRANSFORMERS_5 = EncoderSpelling(
    norm_eps=1e-5,
    conv_norm_eps=1e-5,
    block="stages.{i}.blocks",
    modules={
        "embed.conv": "stages.{i}.patch_embeddings.proj",
        "embed.norm": "stages.{i}.patch_embeddings.layer_norm",
        "attention_norm": "{block}.layernorm_before",
        "attention.q": "{block}.attention.q_proj",
        "attention.k": "{block}.attention.k_proj",
        "attention.v": "{block}.attention.v_proj",
        "attention.out": "{block}.attention.o_proj",
        "attention.reduce.conv": "{block}.attention.sequence_reduction.sequence_reduction",
        "attention.reduce.norm": "{block}.attention.sequence_reduction.layer_norm",
        "ffn_norm": "{block}.layernorm_after",
        "ffn.expand": "{block}.mlp.fc1",
        "ffn.depthwise": "{block}.mlp.dwconv.dwconv",
        "ffn.contract": "{block}.mlp.fc2",
        "norm": "stages.{i}.layer_norm",
    },
)
ENCODER_SPELLINGS = (AUTHORS, TIMM, MMSEG, TRANSFORMERS_FILES, TRANSFORMERS_5)


def _head(*parts: dict[str, str]) -> dict[str, str]:
    pairs = [pair for part in parts for pair in part.items()]
    return {
        f"head.{ours.format(i=i)}": f"decode_head.{theirs.format(i=i, s=i + 1)}"
        for ours, theirs in pairs
        for i in range(STAGES)
    }


def _conv_norm(ours: str, theirs: str) -> dict[str, str]:
    return {f"{ours}.conv": f"{theirs}.conv", f"{ours}.norm": f"{theirs}.bn"}


NVIDIA_HEAD = _head({"project.{i}": "linear_c{s}.proj", "classifier": "linear_pred"}, _conv_norm("fuse", "linear_fuse"))
DAFORMERS_SEGFORMER_HEAD = NVIDIA_HEAD | _head({"project.{i}": "linear_c.{i}.proj"})
TRANSFORMERS_HEAD = _head(
    {"project.{i}": "linear_c.{i}.proj", "classifier": "classifier"},
    {"fuse.conv": "linear_fuse", "fuse.norm": "batch_norm"},
)
TRANSFORMERS_5_HEAD = TRANSFORMERS_HEAD | _head({"project.{i}": "linear_projections.{i}.proj"})
MMSEG_HEAD = _head(
    _conv_norm("project.{i}", "convs.{i}"), _conv_norm("fuse", "fusion_conv"), {"classifier": "conv_seg"}
)
DAFORMER_HEAD = _head(
    {"project.{i}": "embed_layers.{i}.proj", "classifier": "conv_seg"},
    _conv_norm("direct", "fuse_layer.aspp_modules.0"),
    *(
        _conv_norm(f"{kind}.{branch}", f"fuse_layer.aspp_modules.{branch + 1}.{kind}_conv")
        for branch in range(3)
        for kind in ("depthwise", "pointwise")
    ),
    _conv_norm("fuse", "fuse_layer.bottleneck"),
)
HEAD_SPELLINGS = (
    NVIDIA_HEAD,
    DAFORMERS_SEGFORMER_HEAD,
    TRANSFORMERS_HEAD,
    TRANSFORMERS_5_HEAD,
    MMSEG_HEAD,
    DAFORMER_HEAD,
)

"""Other libraries' models, on the random weights that segfast is given. A missing library skips its contender.

A MiT and a timm backbone have SegFormer's head. No library has the light head, so their DINOv2s borrow ours, on
plain PyTorch operators.
"""

import copy
import functools
import re
import tempfile
from contextlib import nullcontext
from pathlib import Path

import pytest
import timm
import torch
from torch import nn
from torch.nn.functional import interpolate
from torch.utils.flop_counter import FlopCounterMode

import segfast
from benchmarks import tuned
from benchmarks.sizes import ON_GPU, RESNET, VIT
from benchmarks.timing import seconds_of
from segfast.exporting import daformer
from segfast.models.config import ENCODERS, default_head_width
from segfast_kernels import reference

SMP = "segmentation-models-pytorch"

_FOLDER = tempfile.TemporaryDirectory()  # removed when the process ends
_SMP_NAMES = {
    r"^(encoder\.)?backbone\.": lambda match: "encoder.model." if match[1] else "encoder.",
    r"(decode_head\.linear_c|head\.project)\.(\d)(\.proj)?": lambda x: f"decoder.mlp_stage.{3 - int(x[2])}.linear",
    r"(decode_head\.linear_fuse|head\.fuse)\.conv": "decoder.fuse_stage.0",
    r"decode_head\.linear_fuse\.bn|head\.fuse\.norm": "decoder.fuse_stage.1",
    r"decode_head\.linear_pred|head\.classifier": "segmentation_head.0",
}
_TIMM_NAMES = {
    "embed.project": "patch_embed.proj",
    "attention_norm": "norm1",
    "ffn_norm": "norm2",
    "attention.out.gain": "ls1.gamma",
    "ffn.contract.gain": "ls2.gamma",
    "attention.out": "attn.proj",
    "attention.q.": "attn.qkv.",
    "ffn.expand": "mlp.fc1",
    "ffn.contract": "mlp.fc2",
}


def names(job, compiled=False):
    eager = {VIT: ["timm", "transformers"], RESNET: [SMP]}.get(job.encoder, ["transformers", SMP])
    return eager + [f"compiled {name}" for name in eager if compiled]


def weights(job):
    """What `segfast.load` takes. A MiT's is a folder that transformers wrote."""
    return _weights(job.encoder, job.classes)


def model(name, job):
    """From normalised images to logits at stride 4, in eval mode."""
    if job.encoder == VIT:
        return _UnderLightHead(_TimmsVit(job) if "timm" in name else _TransformersVit(job), job).eval()
    return (_Transformers(job) if "transformers" in name else _smp(job)).eval()


def choose_attention(peer, run):
    """On a CPU, SDPA can lose to two matrix products. timm and transformers offer both, and get the quicker."""
    switches = [each for each in peer.modules() if hasattr(each, "fused_attn") or hasattr(each, "_supports_sdpa")]

    def use(sdpa):
        for module in switches:
            if hasattr(module, "fused_attn"):
                module.fused_attn = sdpa
            else:
                module.set_attn_implementation("sdpa" if sdpa else "eager")

    def seconds(sdpa):
        use(sdpa)
        return min(seconds_of(run) for _ in range(3))

    if switches and not ON_GPU:
        use(min((True, False), key=seconds))


def compile_in_place(peer):
    """An encoder that stands apart is compiled apart, so that a frozen one has its weights packed in training too."""
    for part in peer.children() if isinstance(peer, _UnderLightHead) else [peer]:
        part.forward = tuned.compiled(part.forward, fullgraph=False)


def work(job, trains=False):
    """The operations in the plain network's products, for DINOv2: elsewhere a folded head does fewer."""
    if job.encoder != VIT:
        return {}
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        plain = segfast.create(VIT, job.classes, init="random", fused=False)
        plain.encoder.freeze(None if job.frozen else 0)
        logits = plain(torch.empty(job.batch, 3, job.height, job.width))
        if trains:
            logits.sum().backward()
    return {"flops": counter.get_total_flops()}


def in_timms_names(encoder, positions):
    """A DINOv2's weights as timm and Meta's own code name them. `positions` is (rows, columns, channels)."""
    ours, patch = encoder.state_dict(), encoder.config.patch
    for name in [name for name in ours if ".kv." in name]:
        ours[name.replace(".kv.", ".q.")] = torch.cat([ours[name.replace(".kv.", ".q.")], ours.pop(name)])
    ours["embed.project.weight"] = ours["embed.project.weight"].unflatten(1, (patch, patch, 3)).permute(0, 3, 1, 2)
    token, _ = ours.pop("embed.class_token"), ours.pop("embed.positions")
    for old, new in _TIMM_NAMES.items():
        ours = {name.replace(old, new): value for name, value in ours.items()}
    positions = torch.cat([torch.zeros_like(token)[None], positions.detach().flatten(0, 1)])
    return ours | {"cls_token": token[None, None], "pos_embed": positions[None]}


@functools.cache
def _weights(name, classes):
    folder = Path(_FOLDER.name, f"{name}-{classes}")
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        if name in (VIT, RESNET):
            folder.mkdir(parents=True)
            if name == VIT:
                transformers, vit = pytest.importorskip("transformers"), ENCODERS[name]
                sizes = {"hidden_size": vit.width, "num_attention_heads": vit.heads, "image_size": vit.grid * vit.patch}
                transformers.Dinov2Model(transformers.Dinov2Config(**sizes)).save_pretrained(folder / "encoder")
            ours = segfast.create(name, classes, init=folder / "encoder" if name == VIT else "random")
            segfast.save(ours, folder / "ours.safetensors")
            return folder / "ours.safetensors"
        transformers, encoder = pytest.importorskip("transformers"), ENCODERS[name]
        config = transformers.SegformerConfig(
            hidden_sizes=list(encoder.widths),
            depths=list(encoder.depths),
            decoder_hidden_size=default_head_width("segformer", encoder),
            id2label={index: f"class {index}" for index in range(classes)},
        )
        transformers.SegformerForSemanticSegmentation(config).save_pretrained(folder)
    return folder


_loaded = functools.cache(segfast.load)  # so that a peer's time has none of our loading in it


class _Transformers(nn.Module):
    def __init__(self, job):
        super().__init__()
        self.model = pytest.importorskip("transformers").SegformerForSemanticSegmentation.from_pretrained(weights(job))

    def forward(self, images):
        return self.model(images).logits


class _TransformersVit(nn.Module):
    def __init__(self, job):
        super().__init__()
        self.model = pytest.importorskip("transformers").Dinov2Model.from_pretrained(weights(job).with_name("encoder"))

    def forward(self, images):
        streams, config = self.model(images, output_hidden_states=True).hidden_states, ENCODERS[VIT]
        grid = [side // config.patch for side in images.shape[2:]]
        return [self.model.layernorm(streams[tap])[:, 1:].unflatten(1, grid) for tap in config.taps]


class _TimmsVit(nn.Module):
    """It is built for the job's size, so that it never resizes its positions."""

    def __init__(self, job):
        super().__init__()
        encoder = _loaded(weights(job)).encoder
        size, planes = encoder.input_size(job.height, job.width), encoder.embed.positions.permute(2, 0, 1)[None]
        positions = interpolate(planes, [side // encoder.config.patch for side in size], mode="bicubic")
        with torch.device("meta"):
            self.model = timm.create_model("vit_small_patch14_dinov2", img_size=size)
        self.model.to_empty(device="cpu").load_state_dict(in_timms_names(encoder, positions[0].permute(1, 2, 0)))

    def forward(self, images):
        indices = [tap - 1 for tap in ENCODERS[VIT].taps]
        maps = self.model.forward_intermediates(images, indices, norm=True, output_fmt="NLC", intermediates_only=True)
        return [each.unflatten(1, self.model.patch_embed.grid_size) for each in maps]


class _UnderLightHead(nn.Module):
    def __init__(self, encoder, job):
        super().__init__()
        ours = _loaded(weights(job))
        self.encoder, self.head, self.frozen = encoder, copy.deepcopy(ours.head), job.frozen
        self.size = ours.encoder.input_size(job.height, job.width)

    def forward(self, images):
        pixels = images if images.shape[2:] == self.size else interpolate(images, self.size, mode="bilinear")
        with torch.no_grad() if self.frozen else nullcontext():
            maps = self.encoder(pixels)
        return self.head(images, maps, reference, [None])[0]


def _smp(job):
    smp = pytest.importorskip("segmentation_models_pytorch")
    if job.height % 32 or job.width % 32:
        pytest.skip("segmentation-models-pytorch takes only multiples of 32")
    ours, path = _loaded(weights(job)), Path(_FOLDER.name, "authors.pth")
    options = {"decoder_segmentation_channels": ours.config.head_width, "classes": job.classes, "upsampling": 1}
    theirs = smp.Segformer(job.encoder.replace("timm/", "tu-"), encoder_weights=None, **options)
    if job.encoder == RESNET:  # its head would also read the map at stride 2, which is more work than ours does
        tensors, widths = ours.state_dict(), [3, 0, *ours.config.encoder.widths]
        theirs.decoder = type(theirs.decoder)(widths, segmentation_channels=ours.config.head_width)
        theirs.encoder.register_forward_hook(lambda _, __, maps: [maps[0], maps[1][:, :0], *maps[2:]])
    else:
        daformer.write(ours.config, ours.state_dict(), path)
        tensors = {name: value for name, value in torch.load(path)["state_dict"].items() if "conv_seg" not in name}
    for old, new in _SMP_NAMES.items():
        tensors = {re.sub(old, new, name): value for name, value in tensors.items()}
    fuse = "decoder.fuse_stage.0.weight"  # it stacks the stages from last to first
    tensors[fuse] = tensors[fuse].unflatten(1, (4, -1)).flip(1).flatten(1, 2)
    theirs.load_state_dict(tensors)
    return theirs.to(memory_format=torch.channels_last)

"""Other libraries' SegFormers, on the weights that segfast is given. A missing library skips the test."""

import functools
import re
import tempfile
from pathlib import Path

import pytest
import torch
from torch import nn

import segfast
from segfast.exporting import daformer
from segfast.models.config import ENCODERS, default_head_width

NAMES = ("transformers", "segmentation-models-pytorch")

_FOLDER = tempfile.TemporaryDirectory()  # removed when the process ends
_SMP_NAMES = {
    r"backbone\.": "encoder.",
    r"decode_head\.linear_c\.(\d)\.proj": lambda match: f"decoder.mlp_stage.{3 - int(match[1])}.linear",
    r"decode_head\.linear_fuse\.conv": "decoder.fuse_stage.0",
    r"decode_head\.linear_fuse\.bn": "decoder.fuse_stage.1",
    r"decode_head\.linear_pred": "segmentation_head.0",
}


def weights(job):
    """A folder that transformers wrote, of random weights."""
    return _weights(job.encoder, job.classes)


def model(name, job):
    """From normalised images to logits at stride 4, in eval mode."""
    return (_Transformers if name == "transformers" else _smp)(job).eval()


@functools.cache
def _weights(name, classes):
    transformers, encoder = pytest.importorskip("transformers"), ENCODERS[name]
    config = transformers.SegformerConfig(
        hidden_sizes=list(encoder.widths),
        depths=list(encoder.depths),
        decoder_hidden_size=default_head_width("segformer", encoder),
        id2label={index: f"class {index}" for index in range(classes)},
    )
    folder = Path(_FOLDER.name, f"{name}-{classes}")
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        transformers.SegformerForSemanticSegmentation(config).save_pretrained(folder)
    return folder


class _Transformers(nn.Module):
    def __init__(self, job):
        super().__init__()
        self.model = pytest.importorskip("transformers").SegformerForSemanticSegmentation.from_pretrained(weights(job))

    def forward(self, images):
        return self.model(images).logits


def _smp(job):
    smp = pytest.importorskip("segmentation_models_pytorch")
    if job.height % 32 or job.width % 32:
        pytest.skip("segmentation-models-pytorch takes only multiples of 32")
    ours, path = segfast.load(weights(job)), Path(_FOLDER.name, "authors.pth")
    daformer.write(ours.config, ours.state_dict(), path)
    tensors = {name: value for name, value in torch.load(path)["state_dict"].items() if "conv_seg" not in name}
    for old, new in _SMP_NAMES.items():
        tensors = {re.sub(old, new, name): value for name, value in tensors.items()}
    fuse = "decoder.fuse_stage.0.weight"  # it stacks the stages from last to first
    tensors[fuse] = tensors[fuse].unflatten(1, (4, -1)).flip(1).flatten(1, 2)
    options = {"decoder_segmentation_channels": ours.config.head_width, "classes": job.classes, "upsampling": 1}
    theirs = smp.Segformer(job.encoder, encoder_weights=None, **options)
    theirs.load_state_dict(tensors)
    return theirs

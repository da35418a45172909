"""Every recipe's method and batch, at any size, without data."""

import torch

import segfast_kernels as sk
from segfast.classes import CITYSCAPES, Classes
from segfast.methods.daformer import Daformer
from segfast.methods.memcdt import Memcdt
from segfast.methods.misfit import MisfitAdapt
from segfast.methods.samples import sample_batch
from segfast.methods.supervised import Restyle, Supervised
from segfast.models.config import ENCODERS, ModelConfig, default_head_width
from segfast.models.segmenter import Segmenter
from segfast.training.settings import RECIPE_DEFAULTS, SELF_TRAINING


def _pretraining(student, crop):
    crops = {0.01: 255 * torch.rand(1, 3, crop, crop), 0.09: torch.rand(1, 1, crop, crop)}
    return Supervised(student, *(Restyle(sk.amplitude_style(each, beta), beta) for beta, each in crops.items()))


METHODS = {
    "supervised": lambda student, crop: Supervised(student),
    "daformer": lambda student, crop: Daformer(student, CITYSCAPES.things),
    "memcdt": lambda student, crop: Memcdt(student, CITYSCAPES.things),
    "misfit-pretrain": _pretraining,
    "misfit-adapt": lambda student, crop: MisfitAdapt(student, 0.66, 1.0),
}


def method_and_batch(recipe, encoder, crop, fused, batch_size=None, classes=19, model=Segmenter, device="cpu"):
    """With the recipe's own head, fusion and batch size."""
    head = "daformer" if recipe in SELF_TRAINING else "segformer"
    fusion = "key-swap" if "misfit" in recipe else "none"
    width = default_head_width(head, ENCODERS[encoder])
    with torch.device(device):
        student = model(ModelConfig(ENCODERS[encoder], head, width, Classes.numbered(classes), fusion, 3.75), fused)
    method = METHODS[recipe](student, crop)
    size = batch_size or RECIPE_DEFAULTS[recipe]["batch_size"]
    return method, sample_batch(method, size, crop)

"""Every recipe's method and batch, at any size, without data."""

import torch

import segfast_kernels as sk
from segfast.classes import CITYSCAPES, Classes
from segfast.methods import cross_domain
from segfast.methods.adapt import Adapt
from segfast.methods.config import MaskingConfig
from segfast.methods.daformer import Daformer
from segfast.methods.misfit import MisfitAdapt
from segfast.methods.samples import sample_batch
from segfast.methods.supervised import Restyle, Supervised
from segfast.models.config import ENCODERS, ModelConfig, default_head_width
from segfast.models.segmenter import Segmenter

SELF_TRAINING = ("daformer", "memcdt", "mic", "cdtrans", "cdtda")


def _pretraining(student, crop):
    crops = {0.01: 255 * torch.rand(1, 3, crop, crop), 0.09: torch.rand(1, 1, crop, crop)}
    return Supervised(student, *(Restyle(sk.amplitude_style(each, beta), beta) for beta, each in crops.items()))


METHODS = {
    "supervised": lambda student, crop: Supervised(student),
    "daformer": lambda student, crop: Daformer(student),
    "memcdt": lambda student, crop: Daformer(student, crosses=cross_domain.memcdt()),
    "misfit-pretrain": _pretraining,
    "misfit-adapt": lambda student, crop: MisfitAdapt(student),
}
OTHER_METHODS = {
    "adapt": lambda student, crop: Adapt(student),
    "mic": lambda student, crop: Daformer(student, masking=MaskingConfig()),
    "cdtrans": lambda student, crop: Daformer(student, crosses=cross_domain.cdtrans()),
    "cdtda": lambda student, crop: Daformer(student, crosses=cross_domain.cdtda()),
}


def method_and_batch(recipe, encoder, crop, fused, batch_size=None, classes=19, model=Segmenter, device="cpu"):
    """With the recipe's own head, fusion, freezing and batch size."""
    head = "light" if recipe == "adapt" else "daformer" if recipe in SELF_TRAINING else "segformer"
    fusion = "key-swap" if "misfit" in recipe else "none"
    width = default_head_width(head, ENCODERS[encoder])
    listed = Classes(Classes.numbered(classes).names, things=CITYSCAPES.things)
    with torch.device(device):
        student = model(ModelConfig(ENCODERS[encoder], head, width, listed, fusion, 3.75), fused)
    if recipe == "adapt" and encoder.startswith("dinov2"):
        student.encoder.freeze()
    method = (METHODS | OTHER_METHODS)[recipe](student, crop)
    size = batch_size or (4 if recipe in ("supervised", "misfit-pretrain") else 2)
    return method, sample_batch(method, size, crop)

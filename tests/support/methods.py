"""A tiny instance of every method."""

import torch

import segfast_kernels as sk
from segfast.methods import cross_domain
from segfast.methods.adapt import Adapt
from segfast.methods.config import AdaptConfig, MaskingConfig
from segfast.methods.daformer import Daformer
from segfast.methods.misfit import MisfitAdapt
from segfast.methods.supervised import Restyle, Supervised
from tests.support.builders import tiny_model

THINGS, MASKING = (1, 2, 3), MaskingConfig(mask_cell=8)


def pretraining(fused, fusion):
    student = tiny_model(fused, fusion=fusion)
    colour, depth = 255 * torch.rand(1, 3, 64, 64), torch.rand(1, 1, 64, 64)
    return Supervised(
        student, *(Restyle(sk.amplitude_style(x, beta), beta) for x, beta in ((colour, 0.02), (depth, 0.09)))
    )


METHODS = {
    "adapt": lambda fused: Adapt(tiny_model(fused), AdaptConfig(confidence=0.2, mask_cell=8)),
    "adapt-alone": lambda fused: Adapt(tiny_model(fused), has_target=False),
    "supervised": lambda fused: Supervised(tiny_model(fused)),
    "daformer": lambda fused: Daformer(tiny_model(fused, "daformer", things=THINGS)),
    "memcdt": lambda fused: Daformer(tiny_model(fused, things=THINGS), crosses=cross_domain.memcdt()),
    "mic": lambda fused: Daformer(tiny_model(fused), masking=MASKING),
    "memcdt-masked": lambda fused: Daformer(tiny_model(fused), crosses=cross_domain.memcdt(), masking=MASKING),
    "cdtrans": lambda fused: Daformer(tiny_model(fused, things=THINGS), crosses=cross_domain.cdtrans()),
    "cdtda": lambda fused: Daformer(tiny_model(fused), crosses=cross_domain.cdtda()),
    "misfit-pretrain": lambda fused: pretraining(fused, "key-swap"),
    "misfit-pretrain-cross": lambda fused: pretraining(fused, "cross"),
    "misfit-adapt": lambda fused: MisfitAdapt(tiny_model(fused, fusion="key-swap")),
    "misfit-adapt-cross": lambda fused: MisfitAdapt(tiny_model(fused, fusion="cross")),
    "misfit-adapt-rgb": lambda fused: MisfitAdapt(tiny_model(fused)),
}
SEVERAL_BRANCHES = ("adapt", "daformer", "memcdt", "mic", "memcdt-masked", "cdtrans", "cdtda")

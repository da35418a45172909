"""A tiny instance of every method."""

import torch

import segfast_kernels as sk
from segfast.methods.daformer import Daformer
from segfast.methods.memcdt import Memcdt
from segfast.methods.misfit import MisfitAdapt
from segfast.methods.supervised import Restyle, Supervised
from tests.support.builders import tiny_model


def pretraining(fused, fusion):
    student = tiny_model(fused, fusion=fusion)
    colour, depth = 255 * torch.rand(1, 3, 64, 64), torch.rand(1, 1, 64, 64)
    return Supervised(
        student, *(Restyle(sk.amplitude_style(x, beta), beta) for x, beta in ((colour, 0.02), (depth, 0.09)))
    )


METHODS = {
    "supervised": lambda fused: Supervised(tiny_model(fused)),
    "daformer": lambda fused: Daformer(tiny_model(fused, "daformer"), things=(1, 2, 3)),
    "memcdt": lambda fused: Memcdt(tiny_model(fused), things=(1, 2, 3)),
    "misfit-pretrain": lambda fused: pretraining(fused, "key-swap"),
    "misfit-pretrain-cross": lambda fused: pretraining(fused, "cross"),
    "misfit-adapt": lambda fused: MisfitAdapt(tiny_model(fused, fusion="key-swap"), 0.66, 1.0),
    "misfit-adapt-cross": lambda fused: MisfitAdapt(tiny_model(fused, fusion="cross"), 0.66, 1.0),
    "misfit-adapt-rgb": lambda fused: MisfitAdapt(tiny_model(fused), 0.66, 1.0),
}

"""Whole training steps, from a batch on the host to updated weights, and a model's forward pass.

A GPU runs the papers' sizes. A CPU runs MiT-B0 on 256 crops.
"""

import pytest
import torch
import torch._functorch.config
import transformers

import segfast
import segfast_kernels as sk
from benchmarks import rivals
from benchmarks.timing import DEVICE, ON_GPU, in_turn
from segfast import runtime
from segfast.classes import CITYSCAPES
from segfast.methods.memcdt import Memcdt
from segfast.methods.misfit import MisfitAdapt
from segfast.methods.supervised import Restyle, Supervised
from segfast.models.config import ENCODERS, ModelConfig, default_head_width
from segfast.models.segmenter import Segmenter
from segfast.training.stepper import Stepper
from tests.support.builders import random_batch

ENCODER, CROP = ("mit_b5", 512) if ON_GPU else ("mit_b0", 256)


class OnSdpa(Segmenter):
    """The plain order, with the best of PyTorch's own ops."""

    ops = rivals


def pretraining(student):
    crops = {0.01: 255 * torch.rand(1, 3, CROP, CROP), 0.09: torch.rand(1, 1, CROP, CROP)}
    return Supervised(student, *(Restyle(sk.amplitude_style(crop, beta), beta) for beta, crop in crops.items()))


# head, fusion, batch size, method
RECIPES = {
    "memcdt": ("daformer", "none", 2, lambda student: Memcdt(student, CITYSCAPES.things)),
    "misfit-pretrain": ("segformer", "key-swap", 4, pretraining),
    "misfit-adapt": ("segformer", "key-swap", 2, lambda student: MisfitAdapt(student, 0.66, 1.0)),
}


@pytest.mark.parametrize("contender", ["segfast", "plain", *rivals.SDPA_BACKENDS, "compiled sdpa"])
@pytest.mark.parametrize("recipe", RECIPES)
def test_step(measure, recipe, contender):
    """`plain` is the trainer without --fused, in fp32. Every other contender has segfast's precision."""
    head, fusion, batch_size, make_method = RECIPES[recipe]
    config = ModelConfig(ENCODERS[ENCODER], head, default_head_width(head, ENCODERS[ENCODER]), CITYSCAPES, fusion, 3.75)
    method = make_method((OnSdpa if "sdpa" in contender else Segmenter)(config, fused=contender == "segfast"))
    if "compiled" in contender:
        for name, module in method.named_modules():
            if name.endswith(("encoder", "frozen", "head")):
                module.compile(dynamic=False)
    where = runtime.for_training("auto", "auto", fused=contender != "plain")
    stepper = Stepper(method, where, steps=1000, lr=6e-5, head_factor=10)

    batch = random_batch(method, batch_size, CROP, depth=config.takes_depth, classes=len(CITYSCAPES))
    batch = {name: value.pin_memory() if ON_GPU else value for name, value in batch.items()}
    # The plain order goes back through the source's graph twice, so its buffers cannot be given away.
    with rivals.backend_of(contender), torch._functorch.config.patch(donated_buffer=False):
        measure(f"step, {recipe}, {ENCODER}, crop {CROP}", contender, in_turn([lambda: stepper(500, batch)]))
    stepper.check_finite(500)


@pytest.mark.parametrize("contender", ["segfast", "plain", "transformers", "compiled transformers"])
@pytest.mark.parametrize("size", [(192, 256), (512, 1024)], ids=str)
@torch.no_grad()
def test_forward(measure, tmp_path, size, contender):
    encoder = ENCODERS[ENCODER]
    config = transformers.SegformerConfig(
        hidden_sizes=list(encoder.widths),
        depths=list(encoder.depths),
        decoder_hidden_size=default_head_width("segformer", encoder),
        num_labels=len(CITYSCAPES),
    )
    model = transformers.SegformerForSemanticSegmentation(config).eval()
    if "transformers" not in contender:
        model.save_pretrained(tmp_path)
        model = segfast.load(tmp_path, fused=contender == "segfast")
    model = model.to(DEVICE) if "compiled" not in contender else torch.compile(model.to(DEVICE), dynamic=False)
    images = torch.randn(1, 3, *size, device=DEVICE)
    with runtime.for_inference("auto").autocast():
        measure(f"forward, {ENCODER}, {size[1]}×{size[0]}", contender, in_turn([lambda: model(images)]))

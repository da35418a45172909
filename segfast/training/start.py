"""The model that a run starts from."""

import torch

from ..classes import Classes
from ..errors import SegfastError
from ..models import creating
from ..models.segmenter import Segmenter
from ..models.weights import loading
from ..models.weights.pretrained import Pretrained
from .settings import SELF_TRAINING, Settings

DEFAULT_ENCODER = "mit_b5"


def starting_weights(settings: Settings) -> Pretrained | None:
    """None only for `--init random`."""
    default = DEFAULT_ENCODER if settings.init in (None, "random") else None
    return creating.starting_weights(settings.encoder or default, settings.init)


def new_student(
    settings: Settings, pretrained: Pretrained | None, classes: Classes, near: float | None, short_side: int | None
) -> Segmenter:
    torch.manual_seed(settings.seed)
    return creating.create(
        None if pretrained else settings.encoder or DEFAULT_ENCODER,
        classes,
        head=settings.head,
        head_width=settings.head_width,
        init=pretrained or "random",
        fused=settings.fused,
        fusion=settings.fusion or "none",
        near=near,
        short_side=short_side,
        default_head="daformer" if settings.recipe in SELF_TRAINING else None,
    )


def trained_student(settings: Settings) -> Segmenter:
    """`--init` whole, for source-free adaptation. It says what the model is."""
    assert settings.init is not None
    student = loading.load(settings.init, settings.fused)
    creating.check_encoder(settings.encoder, student.config.encoder, settings.init)
    for name in ("head", "head_width", "fusion", "near"):
        if getattr(settings, name) not in (None, found := getattr(student.config, name)):
            raise SegfastError(f"{settings.init} has --{name.replace('_', '-')} {found}, which adapting cannot change.")
    return student

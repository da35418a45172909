"""The model that a run starts from."""

import re
from dataclasses import replace

import torch

from ..classes import Classes
from ..console import messages
from ..errors import SegfastError
from ..models.config import ENCODERS, EncoderConfig, ModelConfig, default_head_width, encoder_name
from ..models.segmenter import Segmenter
from ..models.weights import loading
from ..models.weights.sources import imagenet_repository
from .settings import SELF_TRAINING, Settings

DEFAULT_ENCODER = "mit_b5"
_UNNAMED = re.compile(r"(class|LABEL)_\d+")  # ours and transformers' names for classes that have none


def starting_weights(settings: Settings) -> loading.Pretrained | None:
    """None only for `--init random`."""
    if settings.encoder and settings.encoder not in ENCODERS:
        raise SegfastError(f"--encoder must be one of {', '.join(ENCODERS)}, not {settings.encoder!r}.")
    if settings.init == "random":
        return None
    try:
        if not (name := settings.init or imagenet_repository(settings.encoder or DEFAULT_ENCODER)):
            raise SegfastError(f"{settings.encoder} has no ImageNet weights.")
        pretrained = loading.read(name)
    except SegfastError as error:
        raise SegfastError(f"{error} Name other weights with --init, or start from none with --init random.") from error
    check_encoder(settings, pretrained.encoder)
    return pretrained


def check_encoder(settings: Settings, found: EncoderConfig) -> None:
    if settings.encoder and encoder_name(ENCODERS.get(settings.encoder, found)) != encoder_name(found):
        raise SegfastError(
            f"{settings.init} holds {encoder_name(found)}, not {settings.encoder}. Leave out --encoder to use it."
        )


def new_student(
    settings: Settings,
    pretrained: loading.Pretrained | None,
    classes: Classes,
    near: float | None,
    short_side: int | None,
) -> Segmenter:
    """As much of `pretrained` as suits the run: all of it, all but its classifier, or its encoder."""
    encoder = pretrained.encoder if pretrained else ENCODERS[settings.encoder or DEFAULT_ENCODER]
    trained = pretrained.model if pretrained else None
    head = settings.head or (
        trained.head if trained else "daformer" if settings.recipe in SELF_TRAINING else "segformer"
    )
    same_head = trained is not None and trained.head == head
    width = settings.head_width or (trained.head_width if trained and same_head else default_head_width(head, encoder))
    config = ModelConfig(encoder, head, width, classes, settings.fusion or "none", near, short_side)

    torch.manual_seed(settings.seed)
    student = Segmenter(replace(config, mean=trained.mean, std=trained.std) if trained else config, settings.fused)
    if pretrained:
        _start_from(pretrained, student)
    return student


def _start_from(pretrained: loading.Pretrained, student: Segmenter) -> None:
    trained, wanted = pretrained.model, student.config
    if trained is None or (trained.head, trained.head_width) != (wanted.head, wanted.head_width):
        pretrained.fill(student.encoder, prefix="encoder.")
        if trained:
            messages.print(
                f"Only the encoder comes from {pretrained.name}: its {trained.head} head is {trained.head_width} "
                f"wide, and this run's is a {wanted.head} head {wanted.head_width} wide."
            )
    elif difference := _difference(trained.classes, wanted.classes):
        classifier = student.head.classifier.state_dict(prefix="head.classifier.")
        replace(pretrained, weights=pretrained.weights | classifier).fill(student)
        messages.print(
            f"Only the classifier is new: {pretrained.name} has other classes than this run ({difference}). "
            "The encoder and the rest of the head come from it."
        )
    else:
        pretrained.fill(student)


def _difference(trained: Classes, wanted: Classes) -> str | None:
    """Why a classifier does not serve. A few other words for the same classes are fine, and so are no names at all."""
    if disagreement := trained.disagreement(wanted):
        return disagreement
    renamed = [
        f"{old!r} against {new!r}"
        for old, new in zip(trained.names, wanted.names, strict=True)
        if old.casefold() != new.casefold() and not (_UNNAMED.fullmatch(old) or _UNNAMED.fullmatch(new))
    ]
    return renamed[0] if 2 * len(renamed) >= len(wanted) else None


def trained_student(settings: Settings) -> Segmenter:
    """`--init` whole, for source-free adaptation. It says what the model is."""
    assert settings.init is not None
    student = loading.load(settings.init, settings.fused)
    check_encoder(settings, student.config.encoder)
    for name in ("head", "head_width", "fusion", "near"):
        if getattr(settings, name) not in (None, found := getattr(student.config, name)):
            raise SegfastError(f"{settings.init} has --{name.replace('_', '-')} {found}, which adapting cannot change.")
    return student

"""A model to train: an encoder by name, a head, and as much of some starting weights as suits them."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..classes import IGNORE, Classes
from ..console import messages
from ..errors import SegfastError
from .config import (
    ENCODERS,
    EncoderConfig,
    MitConfig,
    ModelConfig,
    TimmConfig,
    VitConfig,
    default_head_width,
    encoder_name,
)
from .encoders.timm import describe
from .segmenter import Segmenter
from .weights import loading
from .weights.pretrained import Pretrained
from .weights.sources import pretrained_repository

Init = str | Path | Segmenter | Pretrained | None


def create(
    encoder: str | None = None,
    classes: Classes | Sequence[str] | int | None = None,
    *,
    head: str | None = None,
    head_width: int | None = None,
    scale: float | None = None,
    init: Init = None,
    fused: bool = True,
    fusion: str = "none",
    near: float | None = None,
    short_side: int | None = None,
    default_head: str | None = None,
    default_scale: float = 1.0,
) -> Segmenter:
    """A model in train mode, on the CPU, with a pretrained encoder and a fresh head.

    `classes` is a list of names, or a count. `init` is "random", or other weights to start from: a model, a path or a
    hub name. Those decide whatever is not given here, and `default_head` and `default_scale` serve where neither does.
    """
    pretrained = starting_weights(encoder, init)
    trained = pretrained.model if pretrained else None
    if classes is None and trained is None:
        raise SegfastError('Name the classes, as in classes=["road", "sky"].')
    network = pretrained.encoder if pretrained else encoder_config(str(encoder))
    suited = default_head or ("light" if isinstance(network, VitConfig) else "segformer")
    head = head or (trained.head if trained else suited)
    if head_width is None:
        head_width = trained.head_width if trained and trained.head == head else default_head_width(head, network)
    config = ModelConfig(
        network,
        head,
        head_width,
        trained.classes if trained and classes is None else _as_classes(classes),
        fusion,
        near,
        short_side,
        scale=(trained.scale if trained else default_scale) if scale is None else scale,
        drop_path=ModelConfig.drop_path if isinstance(network, MitConfig) else 0.0,
        dropout=0.0 if head == "light" else ModelConfig.dropout,
    )
    model = Segmenter(replace(config, mean=pretrained.mean, std=pretrained.std) if pretrained else config, fused)
    if pretrained:
        _start_from(pretrained, model)
    return model


def encoder_config(name: str) -> EncoderConfig:
    """What `--encoder` names. Nothing is downloaded."""
    if match := re.fullmatch(r"timm/(pvt_v2_b[0-5])(\.in1k)?", name):  # the same network as ours, which routes
        name = match[1]
    if name.startswith("timm/"):
        return describe(name.removeprefix("timm/"))
    if name not in ENCODERS:
        raise SegfastError(f"--encoder must be one of {', '.join(ENCODERS)} or timm/NAME, not {name!r}.")
    return ENCODERS[name]


def starting_weights(encoder: str | None, init: Init) -> Pretrained | None:
    """`init`, or else the encoder's own pretrained weights. None only where `init` is "random"."""
    named = encoder_config(encoder) if encoder else None
    if named is None and init in (None, "random"):
        raise SegfastError('Name an encoder, such as "dinov2_s", or weights to start from.')
    if init == "random":
        return None
    if isinstance(init, Pretrained):
        pretrained = init
    elif init is not None and not isinstance(init, str | Path):
        pretrained = Pretrained.of(init)
    else:
        try:
            if not (init or isinstance(named, TimmConfig) or pretrained_repository(str(encoder))):
                raise SegfastError(f"{encoder} has no pretrained weights.")
            pretrained = loading.read(init or pretrained_repository(str(encoder)) or str(encoder), named)
        except SegfastError as error:
            raise SegfastError(
                f"{error} Name other weights with --init, or start from none with --init random."
            ) from error
    check_encoder(encoder, pretrained.encoder, pretrained.name)
    return pretrained


def check_encoder(name: str | None, found: EncoderConfig, holder: str) -> None:
    """timm's tags, after the dot, name other weights for one network."""
    if name and encoder_name(encoder_config(name)).partition(".")[0] != encoder_name(found).partition(".")[0]:
        raise SegfastError(f"{holder} holds {encoder_name(found)}, not {name}. Leave out --encoder to use it.")


def _as_classes(given: object) -> Classes:
    if isinstance(given, Classes):
        return given
    if isinstance(given, int) and 2 <= given <= IGNORE:
        return Classes.numbered(given)
    names = tuple(given) if isinstance(given, list | tuple) else ()
    if not (all(isinstance(name, str) and name for name in names) and 2 <= len(set(names)) == len(names) <= IGNORE):
        raise SegfastError(f"classes must be a list of 2 to {IGNORE} different names, or their count, not {given!r}.")
    return Classes(names)


def _start_from(pretrained: Pretrained, model: Segmenter) -> None:
    """All of it, all but its classifier, or its encoder. What was frozen stays so."""
    trained, wanted, kept = pretrained.model, model.config, pretrained.frozen
    if trained is None or (trained.head, trained.head_width) != (wanted.head, wanted.head_width):
        pretrained.fill(model.encoder, prefix="encoder.")
        kept = tuple(name for name in kept if name.startswith("encoder."))
        if trained:
            messages.print(
                f"Only the encoder comes from {pretrained.name}: its {trained.head} head is {trained.head_width} "
                f"wide, and this run's is a {wanted.head} head {wanted.head_width} wide."
            )
    elif rows := trained.classes.are_named and wanted.classes.ids_in(trained.classes):
        names = model.head.classifier.state_dict(prefix="head.classifier.")
        by_name = {name: pretrained.weights[name][rows] for name in names}  # each class keeps its own row
        replace(pretrained, weights=pretrained.weights | by_name).fill(model)
    elif difference := _difference(trained.classes, wanted.classes):
        classifier = model.head.classifier.state_dict(prefix="head.classifier.")
        replace(pretrained, weights=pretrained.weights | classifier).fill(model)
        kept = tuple(name for name in kept if name not in classifier)
        messages.print(
            f"Only the classifier is new: {pretrained.name} has other classes than this run ({difference}). "
            "The encoder and the rest of the head come from it."
        )
    else:
        pretrained.fill(model)
    for name in kept:
        model.get_parameter(name).requires_grad_(False)
    model.encoder.freeze(0)


def _difference(trained: Classes, wanted: Classes) -> str | None:
    """Why a classifier does not serve. A few other words for the same classes are fine, and so are no names at all."""
    if disagreement := trained.disagreement(wanted):
        return disagreement
    renamed = trained.renamings(wanted)
    return renamed[0] if 2 * len(renamed) >= len(wanted) else None

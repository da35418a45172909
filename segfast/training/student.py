"""The model that a run starts from."""

import torch

from ..errors import SegfastError
from ..models import creating
from ..models.config import ENCODERS, TimmConfig, encoder_name
from ..models.segmenter import Segmenter
from ..models.weights import loading
from ..options import spelled
from .checkpoints import last_checkpoint
from .config import ModelOptions
from .data import TrainingData
from .options import Options
from .record import other_run
from .run_folder import RunFolder

DEFAULT_ENCODER = "mit_b5"
FROM_RANDOM = {"lr": 6e-4, "head_lr_factor": 1}


def new_student(options: Options, data: TrainingData, head: str | None = None, scale: float = 1.0) -> Segmenter:
    """As much of `--init` as suits the run: all of it, all but its classifier, or its encoder.

    `head`, `scale` and any default encoder serve where neither the user nor `--init` names one.
    """
    init = options.peek("init")
    if init == "random":
        options.default(**FROM_RANDOM)
    if student := _resumed(options):
        if student.config.classes != data.classes:
            raise other_run(options.given["out"], "other classes")
        return settled(student, options)

    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(options["seed"])
        student = creating.create(
            options.peek("encoder", DEFAULT_ENCODER) if init in (None, "random") else options.given.get("encoder"),
            data.classes,
            **{name: options.peek(name) for name in ("head", "head_width", "scale", "fused", "fusion", "near")},
            init=init,
            short_side=data.short_side,
            default_head=head,
            default_scale=scale,
        )
    return settled(student, options)


def trained_student(options: Options) -> Segmenter:
    """`--init` whole, for adapting without a source. It says what the model is."""
    if not (student := _resumed(options)):
        if (init := options.peek("init")) in (None, "random"):
            recipe = options.peek("recipe")
            raise SegfastError(f"{recipe} starts from a trained model. Name a run or a checkpoint with --init.")
        pretrained = creating.starting_weights(options.given.get("encoder"), init)
        assert pretrained is not None
        student = pretrained.segmenter(options["fused"])
        for name in pretrained.frozen:
            student.get_parameter(name).requires_grad_(False)
    for name in ("head", "head_width", "scale", "fusion", "near"):
        if options.given.get(name) not in (None, found := getattr(student.config, name)):
            raise SegfastError(f"--init has {spelled(name)} {found}, which adapting cannot change.")
    return settled(student, options)


def _resumed(options: Options) -> Segmenter | None:
    """From the checkpoint, so that `--init` may be gone. A model in hand is used, since it says what is frozen."""
    if not options.earlier or isinstance(options.peek("init"), torch.nn.Module):
        return None
    return loading.load(last_checkpoint(RunFolder(options.given["out"])), options["fused"])


def settled(student: Segmenter, options: Options) -> Segmenter:
    """The options learn what the model turned out to be, and the model what is frozen."""
    config, name = student.config, encoder_name(student.config.encoder)
    options.settle(
        encoder=name if name in ENCODERS or isinstance(config.encoder, TimmConfig) else None,
        **{name: getattr(config, name) for name in ("head", "head_width", "scale", "fusion", "near")},
    )
    freeze = options.config(ModelOptions, unused=["near"] * (not config.takes_depth)).freeze
    student.encoder.freeze(freeze if isinstance(freeze, int) else None)
    return student

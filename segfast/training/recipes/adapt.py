"""The default recipe, which sizes a run from its data and device. Without a target, it is its own baseline."""

from pathlib import Path

from ... import runtime
from ...console import messages
from ...data.dataset import Dataset
from ...data.layouts import holds
from ...data.request import Request
from ...methods.adapt import Adapt
from ...methods.config import AdaptConfig
from ...models.config import VitConfig
from ..data import open_data
from ..options import Options
from ..progress import Forecast
from ..sizing import PATCH, Sizing
from ..student import new_student, settled
from ..trainer import Trainer

OF_THE_TARGET = ("confidence", "teacher_rate", "target_weight", "jitter", "mask_ratio", "mask_cell")


def adapt(options: Options) -> Trainer:
    options.require("source", "That is a labelled dataset. To adapt a trained model without one, use misfit-adapt.")
    options.require_colour_only()
    device = runtime.for_inference(options.peek("device")).device

    def short_side(sources: list[Dataset], targets: list[Dataset]) -> int | None:
        return Sizing.of(sources, device).shrinking([*sources, *targets])

    data = open_data(options, short_side=short_side)
    sizing = Sizing.of([source.dataset for source in data.sources], device)
    options.default(encoder=sizing.encoder, steps=sizing.steps, batch_size=sizing.batch_size)
    student = new_student(options, data, head="light", scale=sizing.enlargement(data.typical_side))

    scale, is_pretrained = student.config.scale, options["init"] != "random"
    options.default(
        crop=sizing.crop(data.typical_side, scale),
        mask_cell=max(1, round(2 * PATCH / scale)),
        # A few labels would only narrow DINOv2's features, which already span the domains.
        freeze="encoder" if is_pretrained and isinstance(student.config.encoder, VitConfig) else 0,
        lr=5e-5,
        head_lr_factor=40,
        layer_decay=0.9,
        rare_class_share=0.5,
        rare_class_temperature=1,  # nearly every class alike
    )
    method = Adapt(
        settled(student, options),
        options.config(AdaptConfig, unused=() if data.targets else OF_THE_TARGET),
        has_target=bool(data.targets),
    )
    trainer = Trainer(method, data, options, [Forecast()])
    if not options.earlier:
        _describe(options)
    return trainer


def _describe(options: Options) -> None:
    value = options.peek
    frozen = {"encoder": "the encoder frozen", 0: "the encoder learning"}.get(value("freeze"))
    shrunk = f"shrunk to a shorter side of {value('short_side')} and " if value("short_side") else ""
    messages.print(
        f"adapt takes {value('steps'):,} steps at a batch size of {value('batch_size')}, with "
        f"{frozen or str(value('freeze')) + ' blocks frozen'}. Frames are {shrunk}cropped to {value('crop')} pixels, "
        f"which the model enlarges {value('scale'):g} times."
    )
    folders = [each for each in (*value("source"), *value("target")) if isinstance(each, Path)]
    if any(holds(folder, Request("train"), "depth") for folder in folders):
        messages.print("The folders hold depth, which adapt leaves unused. --recipe misfit uses it.")

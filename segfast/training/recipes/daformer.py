"""DAFormer's recipe, and those of the methods that add a branch to it."""

from collections.abc import Sequence

from ...console import messages
from ...methods import cross_domain
from ...methods.branches import Branch
from ...methods.config import CrossConfig, DaformerConfig, MaskingConfig
from ...methods.daformer import Daformer
from ..data import open_data
from ..options import Options
from ..student import new_student
from ..trainer import Trainer

PAPER_STEPS = 40_000


def daformer(options: Options, crosses: Sequence[Branch] = (), masking: MaskingConfig | None = None) -> Trainer:
    options.require("source", "That is a labelled dataset.")
    options.require("target", "To train on labels alone, use --recipe supervised.")
    options.require_colour_only()
    options.default(steps=PAPER_STEPS, batch_size=2)
    data = open_data(options)
    student = new_student(options, data, head="daformer")

    from_random = options["init"] == "random"
    holds_features = data.classes.things and not from_random and options["freeze"] != "encoder"
    options.default(
        # A shorter run's teacher follows faster. At the papers' rate it would be much of the untrained student.
        teacher_rate=min(1, DaformerConfig.teacher_rate * max(1, PAPER_STEPS / options["steps"])),
        distort_source=from_random,
        feature_distance_weight=None if holds_features else 0,
        rare_class_share=1 if all(source.dataset.is_street_benchmark for source in data.sources) else 0.5,
    )
    if options.given.get("feature_distance_weight") and not data.classes.things:
        messages.print("The feature distance is off, since the class list marks no class as a thing.")
    unused = ["thing_share"] * (not options["feature_distance_weight"] or not data.classes.things)
    return Trainer(Daformer(student, options.config(DaformerConfig, unused), crosses, masking), data, options)


def mic(options: Options) -> Trainer:
    return daformer(options, masking=_masking(options))


def memcdt(options: Options) -> Trainer:
    options.default(mask_ratio=0)
    return daformer(options, cross_domain.memcdt(options.config(CrossConfig)), _masking(options))


def cdtrans(options: Options) -> Trainer:
    return daformer(options, cross_domain.cdtrans(options.config(CrossConfig)))


def cdtda(options: Options) -> Trainer:
    return daformer(options, cross_domain.cdtda(options.config(CrossConfig)))


def _masking(options: Options) -> MaskingConfig | None:
    return options.config(MaskingConfig) if options["mask_ratio"] else None

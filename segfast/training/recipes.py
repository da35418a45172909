"""A recipe turns settings into a plan: a method, and the data that it trains and is scored on."""

from dataclasses import dataclass, replace

from ..classes import Classes, read_classes
from ..console import messages
from ..data.cache.shelf import cache_folder
from ..data.dataset import Dataset
from ..data.layouts import hold_out, open_dataset, scan_dataset
from ..data.rare_classes import RareClasses
from ..data.request import Request
from ..data.sampling import Crops
from ..data.survey import Survey, accept, check_depth_scale, examine, survey
from ..inference.scores import check_same_classes
from ..methods.daformer import Daformer
from ..methods.memcdt import Memcdt
from ..methods.method import Method
from ..methods.misfit import MisfitAdapt
from ..methods.supervised import Restyle, Supervised
from ..models.config import ENCODERS, encoder_name
from ..models.segmenter import Segmenter
from . import start
from .settings import SELF_TRAINING, Settings
from .styles import NEAR_TOLERANCE, DomainStyle, default_near

DEFAULT_CROP = 512
FINE_TUNING_LR = 6e-5
FROM_SCRATCH_LR = 6e-4


@dataclass(frozen=True)
class Plan:
    settings: Settings  # with all that the data and the starting weights decided
    method: Method
    crops: tuple[Crops, ...]
    val: Dataset | None


def make_plan(settings: Settings) -> Plan:
    """`settings` is resolved, and names one stage. Every file that the stage will read is checked."""
    settings = settings.with_defaults(
        crop=DEFAULT_CROP, lr=FROM_SCRATCH_LR if settings.init == "random" else FINE_TUNING_LR
    )
    assert settings.crop is not None
    plan = (_on_target if settings.recipe == "misfit-adapt" else _on_source)(settings, settings.crop)
    config = plan.method.student.config
    if plan.val:
        check_same_classes(config.classes, plan.val)
    name = encoder_name(config.encoder)
    described = {"encoder": name if name in ENCODERS else None, "head": config.head, "head_width": config.head_width}
    return replace(plan, settings=plan.settings.with_defaults(**described, fusion=config.fusion, near=config.near))


def open_data(settings: Settings, role: str, depth: bool, assumed_classes: Classes | None = None) -> Dataset:
    """The dataset that the setting `role` names. A target's labels are never asked for."""
    return open_dataset(getattr(settings, role), request_for(settings, role, depth, assumed_classes))


def request_for(settings: Settings, role: str, depth: bool, assumed_classes: Classes | None = None) -> Request:
    return Request(
        split="val" if role == "val" else "train",
        labels=role != "target",
        depth=depth,
        cache=cache_folder(settings.cache),
        classes=read_classes(settings.classes) if settings.classes and role != "target" else None,
        assumed_classes=assumed_classes,
        depth_unit=settings.depth_unit,
        short_side=settings.short_side,
    )


def check_data(dataset: Dataset, near: float | None) -> None:
    """For data that a later stage will train on."""
    _check_depth(near, (dataset, survey(dataset, keep_pixels=True)))


def _scan(settings: Settings, role: str, depth: bool, assumed_classes: Classes | None = None) -> Dataset:
    return scan_dataset(getattr(settings, role), request_for(settings, role, depth, assumed_classes))


def _check_depth(near: float | None, *surveyed: tuple[Dataset | None, Survey | None]) -> None:
    for dataset, found in surveyed:
        if near and dataset and found:
            check_depth_scale(dataset, found.metres, near)


def _on_source(settings: Settings, crop: int) -> Plan:
    depth = settings.fusion != "none"
    pretrained = start.starting_weights(settings)
    source = _scan(settings, "source", depth)
    wants_target = settings.recipe in SELF_TRAINING or settings.style == "target"
    target = _scan(settings, "target", depth) if wants_target else None
    val = _scan(settings, "val", depth, source.classes) if settings.val else None
    if val is not None:
        source, val = hold_out(source, val)
    style = DomainStyle.read(settings.style_file) if settings.style_file else None

    # The target goes first: it is the smaller as a rule, so each of its frames repays its room in the cache more often.
    in_target = None if target is None else examine(target, keep_pixels=True)
    found = examine(source, keep_pixels=True)
    if val is not None and not val.classes:
        val = _scan(settings, "val", depth, found.classes)
    in_val = None if val is None else examine(val)
    accept(found, in_target, in_val)

    classes = found.classes
    assert classes is not None
    if absent := [name for index, name in enumerate(classes.names) if not found.label_counts[:, index].any()]:
        messages.print(f"Absent from the source's labels, and so not learnt: {', '.join(absent)}.")
    near = _near(settings, source, found, style) if depth else None
    _check_depth(near, (target, in_target), (val, in_val))
    student = start.new_student(settings, pretrained, classes, near, (target or source).short_side)

    if target and settings.recipe in SELF_TRAINING:
        method_type = Memcdt if settings.recipe == "memcdt" else Daformer
        method = method_type(student, classes.things if pretrained else (), distorts_source=not pretrained)
        source_crops = Crops(source, "source", crop, settings.scales, RareClasses(source, found, len(classes)))
        return Plan(settings, method, (source_crops, Crops(target, "target", crop, settings.scales)), val)
    if style:
        style.check_fits(str(settings.style), crop, settings.beta, settings.depth_beta, near)
    elif target:
        style = DomainStyle.measure(target, crop, settings.beta, settings.depth_beta, near)
    source_crops = Crops(source, "source", crop, settings.scales)
    return Plan(settings, _supervised(student, style, settings), (source_crops,), val)


def _on_target(settings: Settings, crop: int) -> Plan:
    student = start.trained_student(settings)
    depth = student.config.takes_depth
    settings = settings.with_defaults(entropy_weight=float(depth), short_side=student.config.short_side)
    assert settings.entropy_weight is not None
    target = _scan(settings, "target", depth)
    val = _scan(settings, "val", depth, student.config.classes) if settings.val else None
    in_target, in_val = examine(target, keep_pixels=True), None if val is None else examine(val)
    accept(in_target, in_val)
    _check_depth(student.config.near, (target, in_target), (val, in_val))
    student.config = replace(student.config, short_side=target.short_side)
    method = MisfitAdapt(student, settings.top_share, settings.entropy_weight)
    return Plan(settings, method, (Crops(target, "target", crop, settings.scales),), val)


def _supervised(student: Segmenter, style: DomainStyle | None, settings: Settings) -> Supervised:
    if style is None:
        return Supervised(student)
    depth = Restyle(style.depth, settings.depth_beta) if style.depth and student.config.takes_depth else None
    return Supervised(student, Restyle(style.colour, settings.beta), depth)


def _near(settings: Settings, source: Dataset, found: Survey, style: DomainStyle | None) -> float:
    """A style is made without sight of the source, so its `near` stands in for one measured close to it."""
    near = settings.near or default_near(source, found.metres)
    measured = not (settings.near or source.is_street_benchmark)
    if measured and style and style.near and 1 / NEAR_TOLERANCE <= style.near / near <= NEAR_TOLERANCE:
        near = style.near
    check_depth_scale(source, found.metres, near)
    return near

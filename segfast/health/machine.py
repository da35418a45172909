"""This machine's self-check, with the versions that a bug report needs."""

from dataclasses import replace

import torch
from rich.table import Table

import segfast_kernels as sk

from .. import self_check
from ..classes import CITYSCAPES
from ..console import results
from ..errors import SegfastError
from ..methods.memcdt import Memcdt
from ..methods.method import Method
from ..methods.misfit import MisfitAdapt
from ..methods.supervised import Restyle, Supervised
from ..models.config import MIT_ENCODERS, ModelConfig
from ..models.segmenter import Segmenter
from ..runtime import Runtime
from ..training.ranks import ALONE
from ..training.recipes import DEFAULT_CROP, FINE_TUNING_LR
from ..training.settings import Settings
from ..training.stepper import Stepper
from ..training.trial import try_out

# More blocks would launch the same kernels at the same shapes.
ENCODER, BATCH_SIZE, CROP = replace(MIT_ENCODERS["mit_b5"], depths=(1, 1, 1, 1)), 2, DEFAULT_CROP


def report(where: Runtime) -> None:
    for name, version in self_check.versions(where.device).items():
        results.print(f"{name}: {version}")
    self_check.forget()
    failures: self_check.Failures = {}
    for method in _methods() if self_check.is_needed(where.device) else ():
        failures |= try_out(Stepper(method, where, 1000, FINE_TUNING_LR, 1), BATCH_SIZE, CROP, ALONE)

    table = Table("Part", f"In {where.precision}", box=None, pad_edge=False)
    for name, reason in self_check.paths(where.device).items():
        outcome = f"{'FAILED: ' if name in failures else 'runs in PyTorch: '}{reason}" if reason else "passed"
        table.add_row(name, outcome)
    results.print(table)
    if failures:
        raise SegfastError(f"Failed here: {', '.join(failures)}. Please report this output.")


def _methods() -> list[Method]:
    """Between them they call every op that a recipe does."""
    colour = ModelConfig(ENCODER, "daformer", 256, CITYSCAPES)
    with_depth = replace(colour, head="segformer", fusion="key-swap", near=1.0)
    crops = {Settings.beta: 255 * torch.rand(1, 3, CROP, CROP), Settings.depth_beta: torch.rand(1, 1, CROP, CROP)}
    styles = [Restyle(sk.amplitude_style(each, beta), beta) for beta, each in crops.items()]
    return [
        Memcdt(Segmenter(colour), CITYSCAPES.things),
        Supervised(Segmenter(with_depth), *styles),
        MisfitAdapt(Segmenter(with_depth), Settings.top_share, entropy_weight=1.0),
    ]

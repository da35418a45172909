"""This machine's self-check, with the versions that a bug report needs."""

from dataclasses import replace

import torch
from rich.table import Table

import segfast_kernels as sk

from .. import self_check
from ..classes import CITYSCAPES
from ..console import results
from ..data.config import SamplingConfig
from ..errors import SegfastError
from ..methods import cross_domain
from ..methods.config import StyleConfig
from ..methods.daformer import Daformer
from ..methods.method import Method
from ..methods.misfit import MisfitAdapt
from ..methods.supervised import Restyle, Supervised
from ..models.config import MIT_ENCODERS, ModelConfig
from ..models.segmenter import Segmenter
from ..runtime import Runtime
from ..training.config import OptimiserConfig
from ..training.distributed import ALONE
from ..training.step_check import check_step
from ..training.stepper import Stepper

# More blocks would launch the same kernels at the same shapes.
ENCODER, BATCH_SIZE, CROP = replace(MIT_ENCODERS["mit_b5"], depths=(1, 1, 1, 1)), 2, SamplingConfig.crop


def report(where: Runtime) -> None:
    for name, version in self_check.versions(where.device).items():
        results.print(f"{name}: {version}")
    self_check.forget()
    failures: self_check.Failures = {}
    for method in _methods() if self_check.is_needed(where.device) else ():
        failures |= check_step(Stepper(method, where, OptimiserConfig()), BATCH_SIZE, CROP, ALONE).failures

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
    crops = {StyleConfig.beta: 255 * torch.rand(1, 3, CROP, CROP), StyleConfig.depth_beta: torch.rand(1, 1, CROP, CROP)}
    styles = [Restyle(sk.amplitude_style(each, beta), beta) for beta, each in crops.items()]
    return [
        Daformer(Segmenter(colour), crosses=cross_domain.memcdt()),
        Supervised(Segmenter(with_depth), *styles),
        MisfitAdapt(Segmenter(with_depth)),
    ]

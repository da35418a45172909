"""Report on a dataset's health or, with none named, on this machine's kernels."""

import argparse

from . import options
from .training.settings import Settings


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=options.path, nargs="?", help="dataset to read through")
    parser.add_argument("--out", type=options.path, help="contact sheet to write (default: <dataset>-check.png)")
    parser.add_argument("--no-depth", action="store_true", help="leave out the dataset's depth")
    options.add_options(parser, Settings, "classes", "short_side", "depth_unit", "cache", "device", "precision")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    settings = Settings(**options.given_options(Settings, arguments))
    if arguments.data:
        _check_dataset(arguments, settings)
    else:
        _check_kernels(settings)


def _check_dataset(arguments: argparse.Namespace, settings: Settings) -> None:
    from .health.report import report
    from .training.recipes import request_for

    report(arguments.data, request_for(settings, "source", depth=not arguments.no_depth), arguments.out)


def _check_kernels(settings: Settings) -> None:
    from . import runtime
    from .health.machine import report

    report(runtime.for_training(settings.device, settings.precision, fused=True))

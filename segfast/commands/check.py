"""Report on a dataset's health or, with none named, on this machine's kernels."""

import argparse

from ..data.config import DataConfig
from ..options import DeviceConfig, declared, path
from ..training.recipes import OPTIONS
from .parsing import add_options, given_options


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data", type=path, nargs="?", help="Read this dataset through. Without one, the kernels are checked."
    )
    parser.add_argument("--out", type=path, help="Write the contact sheet to this file. (default: <dataset>-check.png)")
    parser.add_argument("--no-depth", action="store_true", help="Leave out the dataset's depth.")
    add_options(
        parser, OPTIONS, "classes", "short_side", "bands", "value_range", "depth_unit", "cache", "device", "precision"
    )
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    data = DataConfig(**given_options(declared(DataConfig), arguments))
    where = DeviceConfig(**given_options(declared(DeviceConfig), arguments))
    if arguments.data:
        from ..health.report import report
        from ..training.data import request_for

        report(arguments.data, request_for(data, "source", depth=not arguments.no_depth), arguments.out)
    else:
        from ..health import machine
        from ..runtime import for_training

        machine.report(for_training(where.device, where.precision, fused=True))

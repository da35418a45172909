"""Report on this machine's kernels."""

import argparse


def configure(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from . import runtime

    runtime.report_fallbacks(runtime.for_inference("auto").device)

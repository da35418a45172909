"""Train a model, or adapt one to a new domain."""

import argparse

from ..options import path
from ..training.recipes import OPTIONS
from .parsing import add_options, given_options


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options]"
    add_options(parser, OPTIONS)
    parser.add_argument("--config", type=path, help="Read options from this YAML file. Those on the command line win.")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    given = given_options(OPTIONS, arguments)

    from ..console import results
    from ..training.demo import run_demo
    from ..training.fitting import build, session
    from ..training.options import Options

    options = Options(config=arguments.config, **given)
    if not options.given.keys() & {"source", "target", "val"}:
        run_demo(options)
        return
    with session(options) as options:
        if scores := build(options).fit().scores:
            results.print(scores.as_table())

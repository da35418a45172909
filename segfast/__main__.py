"""Train a semantic segmentation model, adapt it to a new domain, and use it."""

import argparse

from .commands import cache, check, compare, evaluate, export, predict, style, train
from .commands.parsing import run_command


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("segfast", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (train, evaluate, compare, predict, export, style, check, cache):
        name = command.__name__.rpartition(".")[2]
        command.configure(
            commands.add_parser(name, help=command.__doc__, description=command.__doc__, allow_abbrev=False)
        )
    run_command(parser, argv)


if __name__ == "__main__":
    main()

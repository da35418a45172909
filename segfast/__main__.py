"""SegFormer domain adaptation on fused kernels."""

import argparse

from . import check, evaluate, export, options, predict, style, train


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("segfast", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (train, evaluate, predict, export, style, check):
        name = command.__name__.rpartition(".")[2]
        command.configure(
            commands.add_parser(name, help=command.__doc__, description=command.__doc__, allow_abbrev=False)
        )
    options.run_command(parser, argv)


if __name__ == "__main__":
    main()

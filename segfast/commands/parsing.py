"""From declared options to argparse and back, and from errors to exit codes."""

import argparse
import sys
from collections.abc import Iterator
from typing import Any

from ..errors import SegfastError
from ..options import Declared, flag, guess, parsed, spelled


def add_options(parser: argparse.ArgumentParser, fields: Declared, *names: str) -> None:
    """The named options, or all. One that is not given stays out of the parsed arguments."""
    for name in names or fields:
        field = fields[name]
        description, is_flag = field.metadata["help"], field.metadata["parse"] is flag
        if not (is_flag or field.default in (None, ()) or "(default: " in description):
            description += f" (default: {field.default})"
        action = argparse.BooleanOptionalAction if is_flag else "append" if field.metadata["repeats"] else "store"
        parser.add_argument(spelled(name), action=action, default=argparse.SUPPRESS, help=description)


def given_options(fields: Declared, arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Of the named options, or of all, those on the command line."""
    return parsed(fields, {name: getattr(arguments, name) for name in names or fields if name in arguments})


def run_command(parser: argparse.ArgumentParser, argv: list[str] | None) -> None:
    """Parse, call the `run` that the parser was given as a default, and report users' errors briefly."""
    arguments, unknown = parser.parse_known_args(argv)
    if unknown:
        name = unknown[0].partition("=")[0]
        advice = guess(name, _option_names(parser, arguments.run)) or " --help lists them."
        parser.exit(2, f"error: there is no option {name!r}.{advice}\n")
    try:
        arguments.run(arguments)
    except (SegfastError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt as stop:  # a run that a signal stopped gives its number, as the shells' code does
        sys.exit(128 + stop.args[0] if stop.args else 130)


def _option_names(parser: argparse.ArgumentParser, run: object) -> Iterator[str]:
    """Those of the command, at any depth, that calls `run`."""
    for action in parser._actions:
        if parser.get_default("run") is run:
            yield from action.option_strings
        if isinstance(action.choices, dict):
            for command in action.choices.values():
                yield from _option_names(command, run)

"""Command-line options and settings files, both derived from one dataclass's fields."""

import argparse
import dataclasses
import difflib
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import yaml

from .errors import SegfastError
from .files import read_text

Parse = Callable[[str], Any]  # raises ValueError with what it expects


def option(parse: Parse, description: str, default: Any = None) -> Any:
    return dataclasses.field(default=default, metadata={"parse": parse, "help": description})


def flag(text: str) -> bool:
    return one_of("true", "false", "yes", "no", "on", "off")(text.lower()) in ("true", "yes", "on")


def path(text: str) -> Path:
    return Path(text).expanduser().resolve()


def name_or_path(*keywords: str) -> Parse:
    """What exists on disk is made absolute, so that saved settings work from any directory."""
    return lambda text: str(path(text)) if text not in keywords and path(text).exists() else text


def one_of(*choices: str) -> Parse:
    def parse(text: str) -> str:
        if text not in choices:
            raise ValueError(f"one of {', '.join(choices)}")
        return text

    return parse


def number(kind: type[int] | type[float], low: float, high: float = math.inf) -> Parse:
    def parse(text: str) -> float:
        try:
            value = kind(text)
        except ValueError:
            value = math.nan
        if not (low <= value <= high and math.isfinite(value)):
            noun = "a whole number" if kind is int else "a number"
            raise ValueError(f"{noun} from {low}" + (f" to {high}" if high < math.inf else " up"))
        return value

    return parse


def add_options(parser: argparse.ArgumentParser, settings: type, *names: str) -> None:
    """The named fields, or all. One that is not given stays out of the parsed arguments."""
    for field in dataclasses.fields(settings):
        if not names or field.name in names:
            is_flag = field.metadata["parse"] is flag
            default = "" if field.default is None or is_flag else f" (default: {field.default})"
            kind: dict[str, Any] = {"action": argparse.BooleanOptionalAction} if is_flag else {}
            parser.add_argument(
                f"--{field.name.replace('_', '-')}",
                default=argparse.SUPPRESS,
                help=field.metadata["help"] + default,
                **kind,
            )


def given_options(settings: type, arguments: argparse.Namespace) -> dict[str, Any]:
    names = [field.name for field in dataclasses.fields(settings) if field.name in arguments]
    return {name: _parse(settings, name, getattr(arguments, name), "--") for name in names}


def read_options(settings: type, file: Path) -> dict[str, Any]:
    """A YAML mapping with the options' names. Values are read as the command line would read them."""
    try:
        document = yaml.compose(read_text(file), yaml.SafeLoader)
    except yaml.YAMLError as error:
        raise SegfastError(f"{file} is not YAML: {' '.join(str(error).split())}") from None
    if document is not None and not isinstance(document, yaml.MappingNode):
        raise SegfastError(f"{file} must hold lines of `name: value`.")
    values: dict[str, Any] = {}
    for key, value in document.value if document else ():
        where, name = f"{file}, line {key.start_mark.line + 1}: ", str(key.value).replace("-", "_")
        if name in values or not isinstance(value, yaml.ScalarNode):
            raise SegfastError(f"{where}{key.value} takes one value.")
        values[name] = None if value.tag.endswith(":null") else _parse(settings, name, value.value, where)
    return {name: value for name, value in values.items() if value is not None}


def _parse(settings: type, name: str, value: object, where: str) -> Any:
    parsers = {field.name: field.metadata["parse"] for field in dataclasses.fields(settings)}
    if name not in parsers:
        raise SegfastError(f"{where}there is no setting {name!r}.{_guess(name, parsers)}")
    try:
        return parsers[name](str(value))
    except ValueError as expected:
        raise SegfastError(f"{where}{name.replace('_', '-')} must be {expected}, not {value!r}.") from None


def _guess(name: str, known: Iterable[str]) -> str:
    return "".join(f" Did you mean {close}?" for close in difflib.get_close_matches(name, known, 1))


def _option_names(parser: argparse.ArgumentParser, run: object) -> Iterator[str]:
    """Those of the command, at any depth, that calls `run`."""
    for action in parser._actions:
        if parser.get_default("run") is run:
            yield from action.option_strings
        if isinstance(action.choices, dict):
            for command in action.choices.values():
                yield from _option_names(command, run)


def run_command(parser: argparse.ArgumentParser, argv: list[str] | None) -> None:
    """Parse, call the `run` that the parser was given as a default, and report users' errors briefly."""
    arguments, unknown = parser.parse_known_args(argv)
    if unknown:
        name = unknown[0].partition("=")[0]
        guess = _guess(name, _option_names(parser, arguments.run)) or " --help lists them."
        parser.exit(2, f"error: there is no option {name!r}.{guess}\n")
    try:
        arguments.run(arguments)
    except (SegfastError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)

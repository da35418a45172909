"""Options are the fields of frozen dataclasses. The command line, settings files and Python all parse them alike."""

import dataclasses
import difflib
import math
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from .errors import SegfastError
from .files import read_text

Parse = Callable[[Any], Any]  # takes text or a Python value, and raises ValueError with what it expects
Declared = Mapping[str, "dataclasses.Field[Any]"]


def option(parse: Parse, description: str, default: Any = None, repeats: bool = False) -> Any:
    """`description` is full sentences, with "(default: ...)" after them if the value varies. `repeats` makes a list."""
    return dataclasses.field(default=default, metadata={"parse": parse, "help": description, "repeats": repeats})


@dataclasses.dataclass(frozen=True)
class Config:
    """Its fields are options, and it holds them to their ranges however it is made."""

    def __post_init__(self) -> None:
        for name, value in parsed(declared(type(self)), vars(self)).items():
            object.__setattr__(self, name, value)


def declared(*configs: type[Config]) -> Declared:
    """Their options by name. Where several share a name, the first describes it."""
    fields: dict[str, dataclasses.Field[Any]] = {}
    for field in (field for config in configs for field in dataclasses.fields(config)):
        fields.setdefault(field.name, field)
    return fields


def parsed(fields: Declared, values: Mapping[str, Any], where: str = "--") -> dict[str, Any]:
    """A value of None counts as not given."""
    found = {}
    for name, value in values.items():
        if name not in fields:
            raise SegfastError(f"{where.removesuffix('--')}there is no setting {name!r}.{guess(name, fields)}")
        try:
            if value is not None:
                found[name] = fields[name].metadata["parse"](value)
        except ValueError as expected:
            shown = f"{value!r:.80}".splitlines()[0]
            raise SegfastError(f"{where}{name.replace('_', '-')} must be {expected}, not {shown}.") from None
    return found


def read_options(fields: Declared, file: Path) -> dict[str, Any]:
    """A YAML mapping with the options' names. Values are read as the command line would read them."""
    try:
        document = yaml.compose(read_text(file), yaml.SafeLoader)
    except yaml.YAMLError as error:
        raise SegfastError(f"{file} is not YAML: {' '.join(str(error).split())}") from None
    if document is not None and not isinstance(document, yaml.MappingNode):
        raise SegfastError(f"{file} must hold lines of `name: value`.")
    values: dict[str, Any] = {}
    seen = set()
    for key, node in document.value if document else ():
        where, name = f"{file}, line {key.start_mark.line + 1}: ", str(key.value).replace("-", "_")
        is_list = isinstance(node, yaml.SequenceNode)
        if name in seen or not all(isinstance(each, yaml.ScalarNode) for each in (node.value if is_list else [node])):
            raise SegfastError(f"{where}{key.value} takes one value.")
        seen.add(name)
        value = [each.value for each in node.value] if is_list else None if node.tag.endswith(":null") else node.value
        values |= parsed(fields, {name: value}, where)
    return values


def spelled(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def guess(name: str, known: Iterable[str]) -> str:
    return "".join(f" Did you mean {close}?" for close in difflib.get_close_matches(name, known, 1))


def text(value: Any) -> str:
    if isinstance(value, list | tuple):
        raise ValueError("one value")
    return str(value)


def flag(value: Any) -> bool:
    return one_of("true", "false", "yes", "no", "on", "off")(str(value).lower()) in ("true", "yes", "on")


def path(value: Any) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise ValueError("a path")
    return Path(value).expanduser().resolve()


def name_or_path(*keywords: str) -> Parse:
    """What exists on disk is made absolute, so that saved settings work from any directory."""
    return lambda value: str(path(value)) if value not in keywords and path(value).exists() else os.fspath(value)


def one_of(*choices: str) -> Parse:
    def parse(value: Any) -> str:
        if str(value) not in choices:
            raise ValueError(f"one of {', '.join(choices)}")
        return str(value)

    return parse


def number(kind: type[int] | type[float], low: float, high: float = math.inf) -> Parse:
    def parse(value: Any) -> float:
        try:
            found = kind(str(value))
        except ValueError:
            found = math.nan
        if not (low <= found <= high and math.isfinite(found)):
            noun = "a whole number" if kind is int else "a number"
            raise ValueError(f"{noun} from {low}" + (f" to {high}" if high < math.inf else " up"))
        return found

    return parse


def number_list(parse: Parse, value: Any) -> tuple[Any, ...]:
    """A list, or text with commas. Empty if any of it is not what `parse` takes."""
    try:
        return tuple(map(parse, value if isinstance(value, list | tuple) else str(value).split(",")))
    except ValueError:
        return ()


count = number(int, 1)
share = number(float, 0, 1)
weight = number(float, 0)


@dataclasses.dataclass(frozen=True)
class DeviceConfig(Config):
    """Every command that runs a model has these."""

    device: str = option(text, "Run on cpu, cuda or cuda:N. With auto, a GPU is used if there is one.", "auto")
    precision: str = option(
        one_of("auto", "bf16", "fp16", "fp32"),
        "Compute in bf16, fp16 or fp32. With auto, a GPU uses half precision, except in training without --fused.",
        "auto",
    )

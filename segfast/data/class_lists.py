"""Class lists as people and labelling tools write them."""

import csv
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

from ..classes import IGNORE, Classes, Colour, name_key
from ..errors import SegfastError
from ..files import read_text

CLASSES_NAME = "classes.txt"
MAX_LINE = 200
MAX_VALUE = 2**16 - 1

_NUMBER = r"\d+(?:\.0+)?"  # as a spreadsheet may write it
_LINE = re.compile(
    rf"(?:(?P<value>{_NUMBER})(?:[\s,;:=]+|[.)]\s+))?"
    r"(?P<name>.+?)"
    rf"(?:[\s,;:]+[(\[]?(?P<colour>{_NUMBER}(?:[\s,;]+{_NUMBER}){{2}})[)\]]?(?::[^:]*:[^:]*)?"  # CVAT's parts, actions
    r"|[\s,;:]+#(?P<hex>[0-9a-f]{6})"
    rf"|(?:\s*[,;:=]\s*|(?<=^ignore)\s)(?P<last_value>{_NUMBER})"
    r"|:::)?"
    r"(?P<thing>[\s,;]+thing)?",
    re.IGNORECASE,
)
# What the columns of a table are called, in the order in which a line has them.
_COLUMNS = {
    "value": r"(class|label|category|pixel)?(id|index|value)",
    "name": r"(class|label|category)(name)?s?|classes|categories|names?",
    "colour": r"(colou?r)?(rgb|hex)|colou?r",
    "red": r"r|red",
    "green": r"g|green",
    "blue": r"b|blue",
    "thing": r"things?",
}


class _Line(NamedTuple):
    where: str
    name: str
    value: int | None
    colour: Colour | None
    is_thing: bool

    @property
    def is_ignored(self) -> bool:
        return name_key(self.name) == "ignore"


def read_classes(path: Path | tuple[str, ...]) -> Classes:
    """One class a line: `[value] name [R,G,B] [thing]`. Names in place of a file are taken as they are."""
    if isinstance(path, tuple):
        return Classes(path)
    lines = [_parsed(text, f"{path}, line {number}") for number, text in _texts(path)]
    listed, ignored = ([line for line in lines if line.is_ignored == wanted] for wanted in (False, True))
    _check(lines, listed)
    if not 2 <= len(listed) <= IGNORE:
        raise SegfastError(f"{path} lists {len(listed)} classes. List 2 to {IGNORE}, one a line.")

    listed.sort(key=lambda line: line.value or 0)
    classes = Classes(
        names=tuple(line.name for line in listed),
        colours=tuple(line.colour for line in listed if line.colour),
        things=tuple(index for index, line in enumerate(listed) if line.is_thing),
        ignored_colours=tuple(line.colour for line in ignored if line.colour),
    )
    values = [line.value for line in listed if line.value is not None]
    ignored_values = [line.value for line in ignored if line.value is not None]
    if values or ignored_values:
        return with_values(classes, ignored_values, values)
    # labelme's `__ignore__` never takes a value, and neither does a line that is there to give a colour.
    bare = (place for place, line in enumerate(lines) if line.name.lower() == "ignore" and not line.colour)
    return replace(classes, ignore_line=next(bare, None))


def with_values(classes: Classes, ignored: list[int], values: list[int] | None = None) -> Classes:
    """Classes that have no values of their own take, in order, those that are not ignored."""
    values = values or list(islice((value for value in count() if value not in ignored), len(classes)))
    return replace(
        classes,
        values=() if values == list(range(len(classes))) else tuple(values),
        ignored_values=tuple(value for value in ignored if value != IGNORE),
        ignore_line=None,
    )


def _texts(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that say something, by number. The rows under a header are put in a plain line's order."""
    lines = [
        (number, line)
        for number, line in enumerate(read_text(path).splitlines(), 1)
        if _plain(line) and not _plain(line).startswith("#")
    ]
    for number, line in lines:
        if len(line) > MAX_LINE:
            raise SegfastError(f"{path}, line {number}: a class takes at most {MAX_LINE} characters.")
    delimiter = max(",;\t", key=lines[0][1].count) if lines else ","

    def cells(line: str) -> list[str]:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))

    header = [name_key(cell) for cell in cells(lines[0][1])] if lines else []
    columns = {
        column: place
        for column, titles in _COLUMNS.items()
        for place, title in reversed(list(enumerate(header)))
        if re.fullmatch(titles, title)
    }
    if "name" not in columns or any(map(str.isdigit, header)):  # the latter is a class that is called `label`
        yield from ((number, _plain(line)) for number, line in lines)
    elif len(header) == 1:
        yield from ((number, _plain(line)) for number, line in lines[1:])
    else:
        for number, line in lines[1:]:
            row = cells(line)
            yield number, _plain(",".join(row[place].strip() for place in columns.values() if place < len(row)))


def _plain(line: str) -> str:
    return " ".join(line.replace('"', "").split()).strip(",; ")


def _parsed(text: str, where: str) -> _Line:
    if text.startswith("{") or text == "[":
        raise SegfastError(f"{where}: this is rich text or JSON. Save the list as plain text, one class a line.")
    match = _LINE.fullmatch(text)
    values = [int(float(value)) for value in match.group("value", "last_value") if value] if match else []
    if not match or len(values) > 1 or not match["name"].isprintable() or re.search(r"[,;:=]\s*\d", match["name"]):
        raise SegfastError(f"{where}: cannot read {text!r}. Write `name`, `name R,G,B` or `value name`.")
    if values and values[0] > MAX_VALUE:
        raise SegfastError(f"{where}: no label file holds {values[0]}. Values run from 0 to {MAX_VALUE}.")
    return _Line(where, match["name"], values[0] if values else None, _colour(match, where), bool(match["thing"]))


def _colour(match: re.Match[str], where: str) -> Colour | None:
    if not (match["hex"] or match["colour"]):
        return None
    red, green, blue = (
        bytes.fromhex(match["hex"])
        if match["hex"]
        else (int(float(part)) for part in re.split(r"[\s,;]+", match["colour"]))
    )
    if max(red, green, blue) > 255:
        raise SegfastError(f"{where}: {match['colour']} is no colour. Each part runs from 0 to 255.")
    return red, green, blue


def _check(lines: list[_Line], listed: list[_Line]) -> None:
    for part, among in (("name", listed), ("colour", lines), ("value", lines)):
        taken = set()
        for line in among:
            if (own := getattr(line, part)) in taken:
                raise SegfastError(f"{line.where}: the {part} {own!r} is already taken. Give each class its own.")
            taken |= {own} - {None}
        for line in listed:
            if (getattr(line, part) is None) != (getattr(listed[0], part) is None):
                raise SegfastError(f"{line.where}: give every class a {part}, or none.")

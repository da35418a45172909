"""Class lists as people and labelling tools write them."""

import csv
import re
import unicodedata
from dataclasses import replace
from itertools import count, dropwhile, islice, zip_longest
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
    r"|[\s,;:]+(?P<hex>#[0-9a-f]{6})"
    rf"|(?:\s*[,;:=]\s*|(?<=^ignore)\s)(?P<last_value>{_NUMBER})"
    r"|:::)?"
    r"(?P<thing>[\s,;]+thing)?",
    re.IGNORECASE,
)
# What the columns of a table are called.
_COLUMNS = {
    "value": r"(class|label|category|pixel)?(id|index|value)",
    "name": r"(class|label|category)(name)?s?|classes|categories|names?",
    "colour": r"(colou?r)?(rgb|hex)|colou?r",
    "red": r"r|red",
    "green": r"g|green",
    "blue": r"b|blue",
    "thing": r"(is)?things?",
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
    lines = _lines(path)
    listed, ignored = ([line for line in lines if line.is_ignored == wanted] for wanted in (False, True))
    if not 2 <= len(listed) <= IGNORE:
        raise SegfastError(f"{path} lists {len(listed)} classes. List 2 to {IGNORE}, one a line.")
    _check(lines, listed)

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


def _lines(path: Path) -> list[_Line]:
    numbered = enumerate(read_text(path).splitlines(), 1)
    texts = [(f"{path}, line {number}", text) for number, text in numbered if _plain(text)]
    for where, text in texts:
        if len(text) > MAX_LINE and not _is_comment(text):
            raise SegfastError(f"{where}: a class takes at most {MAX_LINE} characters.")
    texts = list(dropwhile(lambda line: _is_comment(line[1]), texts))
    header = texts[0][1] if texts else ""
    delimiter = max(",;\t", key=header.count)

    def cells(text: str) -> list[str]:
        return next(csv.reader([text[:MAX_LINE]], delimiter=delimiter, skipinitialspace=True))

    titles = [
        next((column for column, spellings in _COLUMNS.items() if re.fullmatch(spellings, name_key(cell))), cell)
        for cell in cells(header)
    ]
    has_header = "name" in titles and not any(map(str.isdigit, titles))  # `1,label` is a class
    if has_header and len(titles) > 1:
        return [_from_row(dict(zip_longest(titles, cells(text), fillvalue="")), where) for where, text in texts[1:]]
    return [_from_text(_plain(text), where) for where, text in texts[has_header:] if not _is_comment(text)]


def _plain(text: str) -> str:
    return " ".join(text.replace('"', "").split()).strip(",; ")


def _is_comment(text: str) -> bool:
    """Or the line that tells Excel a table's delimiter."""
    return _plain(text).startswith(("#", "sep="))


def _from_text(text: str, where: str) -> _Line:
    if text.startswith("{") or text == "[":
        raise SegfastError(f"{where}: this is rich text or JSON. Save the list as plain text, one class a line.")
    match = _LINE.fullmatch(text)
    if not match or (match["value"] and match["last_value"]) or re.search(r"[,;:=]\s*\d", match["name"]):
        raise SegfastError(f"{where}: cannot read {text!r}. Write `name`, `name R,G,B` or `value name`.")
    return _line(
        where, match["name"], match["value"] or match["last_value"], match["colour"] or match["hex"], match["thing"]
    )


def _from_row(row: dict[str, str], where: str) -> _Line:
    parts = [row[part].strip() for part in ("red", "green", "blue") if part in row]
    colour = ",".join(parts) if any(parts) else row.get("colour")
    is_thing = name_key(row.get("thing", "")) in ("thing", "true", "yes", "1")
    return _line(where, " ".join(row["name"].split()), row.get("value"), colour, is_thing)


def _line(where: str, name: str, value: str | None, colour: str | None, is_thing: object) -> _Line:
    if not name or any(unicodedata.category(letter) == "Cc" for letter in name):
        raise SegfastError(f"{where}: {name!r} is no name for a class. Write one in plain text.")
    if value and not _are_numbers([value], MAX_VALUE):
        raise SegfastError(f"{where}: no label file holds {value}. Values are whole numbers from 0 to {MAX_VALUE}.")
    return _Line(
        where,
        unicodedata.normalize("NFC", name),
        int(float(value)) if value else None,
        _colour(colour, where) if colour else None,
        bool(is_thing),
    )


def _colour(text: str, where: str) -> Colour:
    if re.fullmatch(r"#[0-9a-fA-F]{6}", text := text.strip("()[] ")):
        red, green, blue = bytes.fromhex(text[1:])
    elif len(parts := re.split(r"[\s,;]+", text)) == 3 and _are_numbers(parts, 255):
        red, green, blue = (int(float(part)) for part in parts)
    else:
        raise SegfastError(f"{where}: {text} is no colour. It has three parts, each from 0 to 255.")
    return red, green, blue


def _are_numbers(texts: list[str], most: int) -> bool:
    try:
        return all(number.is_integer() and 0 <= number <= most for number in map(float, texts))
    except ValueError:
        return False


def _check(lines: list[_Line], listed: list[_Line]) -> None:
    for part, among in (("name", listed), ("colour", lines), ("value", lines)):
        taken = set()
        for line in among:
            if (own := getattr(line, part)) in taken:
                raise SegfastError(f"{line.where}: the {part} {own!r} is already taken. Give each class its own.")
            taken |= {own} - {None}
        for line in listed:
            if getattr(line, part) is None and any(getattr(other, part) is not None for other in listed):
                raise SegfastError(f"{line.where}: {line.name!r} has no {part}. Give every class one, or none.")

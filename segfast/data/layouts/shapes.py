"""What the layouts share whose labels are shapes with names, and not files of ids."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from ...classes import IGNORE, Classes, name_key
from ...errors import SegfastError
from ..excerpts import Source
from ..images import MAX_PIXELS
from .layout import Layout

BACKGROUND = "background"
HEAD_BYTES = 2**16
MAX_COORDINATE = 10**5


class Shapes(Layout):
    def classes(self, own: Callable[[], Classes]) -> Classes:
        """Shapes carry their names, so any list that has the names serves, in any order."""
        given, assumed = self.request.classes, self.request.assumed_classes
        if assumed and assumed.are_named:
            if assumed.id_of(BACKGROUND) is None:
                self.notes.append(
                    f"Pixels that no shape covers in {self.root} are ignored: no class is {BACKGROUND!r}."
                )
            return assumed
        classes = given or own()
        self.class_origin = "The classes are those of --classes." if given else self.class_origin
        if classes.id_of(BACKGROUND) is None:
            colours = ((0, 0, 0), *classes.colours) if classes.colours and (0, 0, 0) not in classes.colours else ()
            classes = Classes((BACKGROUND, *classes.names), colours, tuple(thing + 1 for thing in classes.things))
        if not 2 <= len(classes) <= IGNORE:
            raise SegfastError(
                f"{self.root} has {len(classes) - 1} classes beside the background, and must have 1 to {IGNORE - 1}."
            )
        return replace(classes, values=(), ignored_values=(), ignore_line=None)


def named(names: Iterable[str]) -> Classes:
    """Each name once, as it was first spelled."""
    spellings: dict[str, str] = {}
    for name in names:
        spellings.setdefault(name_key(name), name)
    return Classes(tuple(name for key, name in spellings.items() if key != "ignore"))


def class_id(classes: Classes, name: str, source: Source) -> int:
    if (found := classes.id_of(name)) is not None:
        return found
    if name_key(name) in ("ignore", BACKGROUND):
        return IGNORE
    raise SegfastError(
        f"{source} has a shape called {name!r}, which is no class. Correct it, or add it to the class list."
    )


def check_size(height: int, width: int, source: Source) -> None:
    if min(height, width) < 1 or height * width > MAX_PIXELS:
        raise SegfastError(f"{source} gives the size {width}×{height}. It must be from 1×1 to the limit of 8192×8192.")


def read_document(path: Path, limit: int) -> bytes:
    if path.stat().st_size > limit:
        raise SegfastError(f"{path} is over {limit >> 20:,} MiB, the limit for such a file. Split it, or leave it out.")
    return path.read_bytes()


def starts_like(path: Path, pattern: re.Pattern[bytes]) -> bool:
    """Which tool wrote a JSON file shows in its first keys."""
    with path.open("rb") as file:
        return bool(pattern.search(file.read(HEAD_BYTES)))

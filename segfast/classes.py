"""Class lists: what a label's ids and a model's outputs mean."""

import re
from dataclasses import dataclass
from pathlib import Path

from .errors import SegfastError
from .files import read_text

IGNORE = 255
MAX_LINE = 200

Colour = tuple[int, int, int]

_LINE = re.compile(
    r"(?P<name>.+?)"
    r"(?:[\s,;:]+\(?(?P<colour>\d+(?:\.0)?(?:[\s,;]+\d+(?:\.0)?){2})\)?|[\s,;:]+#(?P<hex>[0-9a-f]{6}))?"
    r"(?P<thing>[\s,;]+thing)?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Classes:
    names: tuple[str, ...]
    colours: tuple[Colour, ...] = ()  # one a class, or none
    things: tuple[int, ...] = ()  # ids of countable objects, for the feature distance
    ignored_colours: tuple[Colour, ...] = ()

    def __len__(self) -> int:
        return len(self.names)

    @staticmethod
    def numbered(count: int) -> "Classes":
        return Classes(tuple(f"class_{index}" for index in range(count)))

    def disagreement(self, other: "Classes") -> str | None:
        """Why ids cannot mean the same under both lists. Other words for the same classes are fine."""
        if len(self) != len(other):
            return f"{len(self)} classes against {len(other)}"
        for index, name in enumerate(self.names):
            if name != other.names[index] and name in other.names:
                return f"{name!r} is class {index} in one and {other.names.index(name)} in the other"
        return None


def read_classes(path: Path | tuple[str, ...]) -> Classes:
    """One class a line, in id order: `name [R,G,B] [thing]`. `ignore R,G,B` names an unlabelled colour.

    Names that are given in place of a file are taken as they are.
    """
    if isinstance(path, tuple):
        return Classes(path)
    names: list[str] = []
    colours: list[Colour] = []
    things: list[int] = []
    ignored: list[Colour] = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        where, text = f"{path}, line {number}", " ".join(line.replace('"', "").split()).strip(",; ")
        if not text or text.startswith("#"):
            continue
        if text.startswith("{") or text == "[":
            raise SegfastError(f"{where}: this is rich text or JSON. Save the list as plain text, one class a line.")
        if len(text) > MAX_LINE or not (match := _LINE.fullmatch(text)):
            raise SegfastError(f"{where}: a class takes at most {MAX_LINE} characters.")
        name = match["name"]
        colour = _colour(match, where)
        if colour in colours + ignored:
            raise SegfastError(f"{where}: the colour {colour} is already taken. Give each class its own.")
        if colour and name.lower() == "ignore":
            ignored.append(colour)
            continue
        if not name.isprintable() or re.search(r"^\d+[\s,;:.=]|[,;:=]\s*\d+(\.\d+)?\)?$", name):
            raise SegfastError(
                f"{where}: cannot read {line.strip()!r}. Write `name` or `name R,G,B`, with no id: "
                "the order of the lines gives the ids."
            )
        if name in names:
            raise SegfastError(f"{where}: {name!r} is listed twice. Give each class its own name.")
        if names and bool(colour) != bool(colours):
            raise SegfastError(f"{where}: give every class a colour, or none.")
        things += [len(names)] if match["thing"] else []
        colours += [colour] if colour else []
        names.append(name)
    if not 2 <= len(names) <= IGNORE:
        raise SegfastError(f"{path} lists {len(names)} classes. List 2 to {IGNORE}, one a line.")
    return Classes(tuple(names), tuple(colours), tuple(things), tuple(ignored))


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


_CITYSCAPES_COLOURS = {
    "road": (128, 64, 128),
    "sidewalk": (244, 35, 232),
    "building": (70, 70, 70),
    "wall": (102, 102, 156),
    "fence": (190, 153, 153),
    "pole": (153, 153, 153),
    "traffic light": (250, 170, 30),
    "traffic sign": (220, 220, 0),
    "vegetation": (107, 142, 35),
    "terrain": (152, 251, 152),
    "sky": (70, 130, 180),
    "person": (220, 20, 60),
    "rider": (255, 0, 0),
    "car": (0, 0, 142),
    "truck": (0, 0, 70),
    "bus": (0, 60, 100),
    "train": (0, 80, 100),
    "motorcycle": (0, 0, 230),
    "bicycle": (119, 11, 32),
}
CITYSCAPES = Classes(
    names=tuple(_CITYSCAPES_COLOURS),
    colours=tuple(_CITYSCAPES_COLOURS.values()),
    things=(6, 7, *range(11, 19)),
    ignored_colours=((0, 0, 0),),
)

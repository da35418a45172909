"""Classes: what a label's values and a model's outputs mean."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property

IGNORE = 255

Colour = tuple[int, int, int]

_UNNAMED = re.compile(r"(class|LABEL)_\d+")  # ours and transformers' names for classes that have none
_SEPARATOR = re.compile(r"[\s_./]|(?<=\w)-(?=\w)")  # the sign of CD4- is none


def name_key(name: str) -> str:
    """The same for `Traffic Light`, `traffic_light` and `traffic-light`."""
    return _SEPARATOR.sub("", unicodedata.normalize("NFKC", name).casefold())


@dataclass(frozen=True)
class Classes:
    """A class's id is its place among the names. The last four fields say how label files spell the ids."""

    names: tuple[str, ...]
    colours: tuple[Colour, ...] = ()  # one a class, or none
    things: tuple[int, ...] = ()  # ids of countable objects, for the feature distance
    ignored_colours: tuple[Colour, ...] = ()
    values: tuple[int, ...] = ()  # each class's value in label files; none where that is its id
    ignored_values: tuple[int, ...] = ()  # beside 255
    ignore_line: int | None = None  # the place of a bare `ignore`. Only the labels show whether it takes a value

    def __len__(self) -> int:
        return len(self.names)

    @staticmethod
    def numbered(count: int) -> "Classes":
        return Classes(tuple(f"class_{index}" for index in range(count)))

    @property
    def are_named(self) -> bool:
        return not all(map(_UNNAMED.fullmatch, self.names))

    def id_of(self, name: str) -> int | None:
        """Whatever its case and separators, unless those are all that tell two classes apart."""
        return self.names.index(name) if name in self.names else self._ids_by_key.get(name_key(name))

    def ids_in(self, other: "Classes") -> list[int] | None:
        """Each class's id in the other list, if that names them all."""
        ids = [found for name in self.names if (found := other.id_of(name)) is not None]
        return ids if len(set(ids)) == len(self) else None

    def ids_by_value(self) -> dict[int, int]:
        ignored = dict.fromkeys((IGNORE, *self.ignored_values), IGNORE)
        return ignored | {value: index for index, value in enumerate(self.values or range(len(self)))}

    def ids_by_colour(self) -> dict[Colour, int]:
        ignored = dict.fromkeys(self.ignored_colours, IGNORE)
        return ignored | {colour: index for index, colour in enumerate(self.colours)}

    def disagreement(self, other: "Classes") -> str | None:
        """Why ids cannot mean the same under both lists. Other words for the same classes are fine."""
        if len(self) != len(other):
            return f"{len(self)} classes against {len(other)}"
        for index, name in enumerate(self.names):
            if (found := other.id_of(name)) not in (None, index):
                return f"{name!r} is class {index} in one and {found} in the other"
        return None

    def renamings(self, other: "Classes") -> list[str]:
        """The places at which both lists have a name, and not the same one."""
        return [
            f"{ours!r} against {theirs!r}"
            for ours, theirs in zip(self.names, other.names, strict=False)
            if name_key(ours) != name_key(theirs) and not (_UNNAMED.fullmatch(ours) or _UNNAMED.fullmatch(theirs))
        ]

    @cached_property
    def _ids_by_key(self) -> dict[str, int]:
        keys = list(map(name_key, self.names))
        return {key: index for index, key in enumerate(keys) if keys.count(key) == 1}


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

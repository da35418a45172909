"""How a dataset's masks are read: by value, by colour or by alpha.

The choice is made once, from a sample of the files. A file that then does not fit it is a fault.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ..classes import IGNORE, Classes, Colour
from ..errors import SegfastError
from .class_lists import with_values
from .dataset import Array
from .images import first_channel, is_grey, opened
from .labels import Palette, is_stencil, read_by_alpha, read_by_colour, read_by_value, read_mask, used_values
from .parallel import spread

SAMPLED_FILES = 16
SAMPLED_FOR_IGNORE_LINE = 128  # the last class, which settles it, may be rare


class LabelReader(NamedTuple):
    classes: Classes | None
    read: Callable[[Any], Array]
    description: str  # completes "Labels are read ..."


class _Sample(NamedTuple):
    """What the choice needs of one mask."""

    used: list[int]  # its values; none if it is in colour
    palette: Palette
    shades: Palette
    is_rgb: bool
    is_stencil: bool
    has_outline_in_alpha: bool


def choose_reader(paths: Sequence[Path], classes: Classes | None, assumed: Classes | None = None) -> LabelReader:
    """`assumed` are the classes of the model, or of the source, that these labels are set against."""
    is_open = classes is not None and classes.ignore_line is not None
    samples = []
    for path in spread(paths, SAMPLED_FOR_IGNORE_LINE if is_open else SAMPLED_FILES):
        with suppress(SegfastError):  # a damaged file is reported with the others
            if is_open or (classes and classes.colours) or not _is_plain(path):
                samples.append(_sample(path))

    is_pair = classes is None or len(classes) == 2
    if is_pair and all(each.is_stencil for each in samples) and any(each.has_outline_in_alpha for each in samples):
        return LabelReader(classes, read_by_alpha, "from the alpha channel, in which opaque is class 1")
    if classes and classes.colours and _are_colours(samples, classes):
        return LabelReader(classes, partial(read_by_colour, classes), "by colour")
    if classes and is_open and samples:
        classes = _settled(classes, {value for each in samples for value in each.used}, assumed, paths[0])
    palette = max((each.palette for each in samples), key=len, default=())
    return LabelReader(classes, partial(read_by_value, classes, palette), "by value")


def _is_plain(path: Path) -> bool:
    """With neither a palette nor alpha, which its header shows."""
    with opened(path) as image:
        return not {"P", "A"} & set(image.getbands())


def _sample(path: Path) -> _Sample:
    mask = read_mask(path)
    used = used_values(first_channel(mask.values)) if is_grey(mask.values) else []
    has_outline = mask.alpha is not None and bool(mask.alpha.min() < mask.alpha.max())
    return _Sample(used, mask.palette, mask.shades, mask.values.ndim == 3, is_stencil(mask), has_outline)


def _are_colours(samples: list[_Sample], classes: Classes) -> bool:
    by_colour = classes.ids_by_colour()
    if any(not each.used for each in samples):
        return True
    if with_palette := [each for each in samples if each.palette]:
        return _palettes_are_colours(with_palette, classes)
    # Zero in a grey file is both black and the first id. It is black only where classes are told by grey.
    told_by_grey = any(each.is_rgb for each in samples) or all(len(set(colour)) == 1 for colour in by_colour)
    shown = {each.shades[value] if value in range(256) else None for each in samples for value in map(int, each.used)}
    return told_by_grey and shown <= set(by_colour)


def _palettes_are_colours(samples: list[_Sample], classes: Classes) -> bool:
    """True if they mostly have the list's colours, but not at the list's values.

    Entries that the sample happens not to use count too, so that every split of a dataset is read alike.
    """
    by_colour, by_value = classes.ids_by_colour(), classes.ids_by_value()
    entries: set[tuple[int, Colour]] = set()
    for each in samples:
        if len({each.shades[value] for value in each.used}) < len(each.used):  # its colours do not tell classes apart
            return False
        unused = (value for value in range(len(classes)) if len(set(each.shades[value])) > 1)  # greys are padding
        entries |= {(value, each.shades[value]) for value in (*each.used, *unused)}
    colours = {colour for _, colour in entries if any(colour)}  # nearly every palette and list has black
    is_misplaced = any(by_colour[colour] != by_value.get(value) for value, colour in entries if colour in by_colour)
    is_short = any(len(each.palette) < len(classes) for each in samples)
    return 2 * len(colours & set(by_colour)) >= len(colours) and (is_misplaced or is_short)


def _settled(classes: Classes, used: set[int], assumed: Classes | None, example: Path) -> Classes:
    """A bare `ignore` line takes a value if the labels need one more than there are classes."""
    place, highest = classes.ignore_line, max(used - {IGNORE}, default=0)
    assert place is not None
    took_it_before = assumed is not None and assumed.names == classes.names and place in assumed.ignored_values
    if took_it_before or len(classes) in (place, highest):
        return with_values(classes, [place])
    if highest == len(classes) - 1 or IGNORE in used or (assumed and assumed.names == classes.names):
        return replace(classes, ignore_line=None)
    raise SegfastError(
        f"The class list has a line `ignore`, and labels such as {example} do not show whether it stands for the "
        f"value {place}. Write `ignore {place}` if it does, and `ignore {IGNORE}` if not."
    )

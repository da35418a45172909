"""What is wrong with a dataset, gathered so that one report names it all."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from ..errors import SegfastError

SHOWN_OF_A_KIND = 8
SHOWN_NAMES = 5


class Fault(NamedTuple):
    kind: str  # faults of one kind have one remedy, so a few of them stand for the rest
    text: str  # the file, the cause and the remedy

    @staticmethod
    def of(error: SegfastError) -> "Fault":
        remedy = str(error).rpartition(". ")[2]
        return Fault(re.sub(r"\d+", "", remedy), str(error))


def refuse(faults: Iterable[Fault]) -> None:
    """Raise one error for all the faults, if there are any."""
    kinds: dict[str, list[str]] = {}
    for fault in dict.fromkeys(faults):
        kinds.setdefault(fault.kind, []).append(fault.text)
    lines = []
    for texts in kinds.values():
        lines += texts[:SHOWN_OF_A_KIND]
        if len(texts) > SHOWN_OF_A_KIND:
            lines.append(f"… and {len(texts) - SHOWN_OF_A_KIND:,} more like that. `segfast check DATA` lists them all.")
    if len(lines) > 1:
        lines.insert(0, f"The data has {sum(map(len, kinds.values())):,} faults.")
    if lines:
        raise SegfastError("\n  ".join(lines))


def some(names: Iterable[object]) -> str:
    """The first few, for a note."""
    texts = list(map(str, names))
    more = f" and {len(texts) - SHOWN_NAMES:,} more" if len(texts) > SHOWN_NAMES else ""
    return ", ".join(texts[:SHOWN_NAMES]) + more

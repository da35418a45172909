"""What each input's outputs are called. No two names are one file, on any file system."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import count, takewhile
from pathlib import PurePosixPath

from ..data.dataset import Dataset
from ..data.excerpts import Source, file_of

OUTPUT_SUFFIXES = (".png", ".jpg")


def without_repeats(datasets: Sequence[Dataset]) -> list[Dataset]:
    """An image that several inputs name stays with the first."""
    seen: set[Source] = set()
    kept = []
    for dataset in datasets:
        kept.append(replace(dataset, frames=tuple(frame for frame in dataset.frames if frame.image not in seen)))
        seen.update(frame.image for frame in dataset.frames)
    return kept


def output_names(datasets: Sequence[Dataset]) -> list[str]:
    """Each frame's name, behind its input's path from the folder that holds all the inputs."""
    folders = [dataset.root if dataset.root.is_dir() else dataset.root.parent for dataset in datasets]
    levels = zip(*(folder.absolute().parts[1:] for folder in folders), strict=False)  # less the drive
    shared = 1 + len(list(takewhile(lambda level: len(set(level)) == 1, levels)))
    return distinct(
        [
            (PurePosixPath(*folder.absolute().parts[shared:], frame.name).as_posix(), file_of(frame.image).suffix)
            for folder, dataset in zip(folders, datasets, strict=True)
            for frame in dataset.frames
        ]
    )


def distinct(stems_and_suffixes: Sequence[tuple[str, str]]) -> list[str]:
    """A stem that is not alone keeps its suffix, and if that is not enough gets a number as well."""
    uses = Counter(_folded(stem) for stem, _ in stems_and_suffixes)
    folders = {folder for stem in uses for folder in PurePosixPath(stem).parents}
    blocked = {str(folder.with_suffix("")) for folder in folders if folder.suffix in OUTPUT_SUFFIXES}
    alone = {stem for stem, times in uses.items() if times == 1} - blocked
    taken, names = alone | blocked, []
    for stem, suffix in stems_and_suffixes:
        name = stem
        if _folded(stem) not in alone:
            candidates = (f"{stem}{suffix}" + f"~{number}" * (number > 1) for number in count(1))
            name = next(candidate for candidate in candidates if _folded(candidate) not in taken)
            taken.add(_folded(name))
        names.append(name)
    return names


def _folded(name: str) -> str:
    """macOS and Windows ignore case, and macOS also how an accent is encoded."""
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", name).casefold())

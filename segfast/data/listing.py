"""Listing folders as people keep them."""

import os
from collections.abc import Iterator
from pathlib import Path

# Beside what starts with a dot: archives from macOS, Synology's thumbnails, and the top folders of disks.
CLUTTER = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")


def visible_files(folder: Path, _above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Every file below a folder in a fixed order, less what operating systems and editors hide there."""
    if not folder.is_dir() or (real := folder.resolve()) in _above:  # the latter is a link back up
        return
    with os.scandir(folder) as entries:
        found = sorted((entry.is_dir(), entry.name) for entry in entries if not entry.name.startswith((".", *CLUTTER)))
    for is_folder, name in found:
        if is_folder:
            yield from visible_files(folder / name, (*_above, real))
        else:
            yield folder / name


def subfolder(root: Path, name: str) -> Path:
    """In lower case, or as Windows and macOS would also find it. It may not exist."""
    return next(filter(Path.is_dir, (root / spelling for spelling in (name, name.title(), name.upper()))), root / name)

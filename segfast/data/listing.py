"""Listing folders as people keep them."""

import os
from collections.abc import Iterator
from pathlib import Path

# Beside what starts with a dot: archives from macOS, Synology's thumbnails, and the top folders of disks.
HIDDEN = (".", "__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")
# A folder with these is a training run's, and its plots and panels are no part of a dataset around it.
RUN_FILES = {(False, "run.json"), (False, "frames.json")}


def visible_entries(folder: Path) -> list[tuple[bool, str]]:
    """Whether each is a folder, and its name, in a fixed order, less what operating systems and editors hide."""
    with os.scandir(folder) as entries:
        return sorted((entry.is_dir(), entry.name) for entry in entries if not entry.name.startswith(HIDDEN))


def visible_files(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Every such file below a folder. `above` are the real paths of the folders that lead to it."""
    if not folder.is_dir() or (real := folder.resolve()) in above:  # the latter is a link back up
        return
    entries = visible_entries(folder)
    for is_folder, name in () if RUN_FILES.issubset(entries) else entries:
        if is_folder:
            yield from visible_files(folder / name, (*above, real))
        else:
            yield folder / name


def subfolder(root: Path, name: str) -> Path:
    """Whatever its case, as Windows and macOS would find it. It may not exist."""
    entries = visible_entries(root) if root.is_dir() else []
    return root / next((found for is_folder, found in entries if is_folder and found.lower() == name), name)

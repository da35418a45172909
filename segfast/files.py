"""Reading users' text files, and writing files that an interruption cannot leave half done."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from .errors import SegfastError

MAX_TEXT_BYTES = 2**20
DIGEST_LENGTH = 16  # hexadecimal digits
_SCRATCH_PREFIX, _SCRATCH_SUFFIX = ".segfast-", ".partial"


def default_cache() -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (base if base.is_absolute() else Path.home() / ".cache") / "segfast"


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    if path.stat().st_size > limit:
        raise SegfastError(f"{path} is over {limit >> 20} MiB, the limit for a text file. Is it the right file?")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise SegfastError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]


@contextmanager
def replacing(path: Path, durable: bool = False) -> Iterator[Path]:
    """Yield a path to write, which takes `path`'s place once it is whole.

    `durable` waits for the disk, so that a power cut too leaves the old file or the new. It is for what cannot simply
    be made again.
    """
    with scratch(path.parent) as folder:  # which also catches the writer's own temporary files
        partial = folder / path.name
        partial.touch()
        mode = partial.stat().st_mode
        yield partial
        partial.chmod(mode)  # safetensors leaves its files private, whatever the umask
        if durable:
            sync(partial)
        partial.replace(path)
    if durable:
        with suppress(OSError):  # Windows, and some network file systems, cannot sync a folder
            sync(path.parent)


@contextmanager
def scratch(parent: Path) -> Iterator[Path]:
    """A passing folder, from which a rename into `parent` is atomic."""
    if not parent.is_dir():
        raise SegfastError(f"There is no folder {parent} to write in.")
    with TemporaryDirectory(_SCRATCH_SUFFIX, _SCRATCH_PREFIX, parent) as folder:
        yield Path(folder)


def clear_scratch(parent: Path) -> None:
    """Remove what killed writers left. Only for a folder in which no other process writes."""
    for folder in parent.glob(f"{_SCRATCH_PREFIX}*{_SCRATCH_SUFFIX}"):
        shutil.rmtree(folder, ignore_errors=True)


def sync(path: Path) -> None:
    """Wait until the disk has a file's bytes, or a folder's names. A full disk may only say so here."""
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

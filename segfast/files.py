"""Reading users' text files, and writing files that an interruption cannot leave half done."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import SegfastError

MAX_TEXT_BYTES = 2**20


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise SegfastError(f"{path} is over 1 MiB, the limit for a text file. Is it the right file?")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise SegfastError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write, which takes `path`'s place once it is whole."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.touch()
        mode = partial.stat().st_mode
        yield partial
        partial.chmod(mode)  # safetensors leaves its files private, whatever the umask
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)

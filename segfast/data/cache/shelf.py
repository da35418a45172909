"""One part of one dataset in the cache: a folder with an entry for each file.

An entry is a line of JSON and then, if there was room, the raw pixels. It appears by a rename, so a reader needs
no lock, and a kill leaves nothing half written.
"""

import hashlib
import json
import math
import mmap
import os
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import cv2
import numpy as np
import PIL

from ...files import default_cache
from ..dataset import Array, Dataset
from ..parts import Facts, Part

VERSION = 1  # raise it whenever a reader, or the shrinking, gives other values for the same file
SHELVES = "decoded"
SHELF_SUFFIX, ENTRY_SUFFIX, PARTIAL_SUFFIX = ".shelf", ".entry", ".partial"
MAX_HEADER = 2**16
ALIGNMENT = 64
SECONDS_BETWEEN_MARKS = 60

Stamp = list[list[int]]
_UNUSABLE = (OSError, ValueError, KeyError, TypeError)  # an entry that is absent, outdated or damaged


class Entry(NamedTuple):
    facts: Facts
    has_pixels: bool


def cache_folder(setting: str | None) -> Path | None:
    """What `--cache` names. None if it is off."""
    if setting:
        return None if setting == "off" else Path(setting).expanduser().absolute()
    return default_cache()


class Shelf:
    def __init__(self, cache: Path, dataset: Dataset, part: Part) -> None:
        self.part = part
        # Other versions of the decoders may round differently.
        key = [VERSION, PIL.__version__, cv2.__version__, str(dataset.root.absolute()), part.identity()]
        self.folder = cache / SHELVES / f"{dataset.layout}-{part.name}-{_digest(json.dumps(key))}{SHELF_SUFFIX}"
        self._marked_at = -math.inf

    def place_of(self, source: Path) -> Path:
        return self.folder / (_digest(str(source)) + ENTRY_SUFFIX)

    def stamp(self, source: Path) -> Stamp:
        """Changes with the file. A copy can keep the size and the time of modification, but not that of change."""
        stamp = []
        for path in (source, self.part.companion_of(source)) if self.part.companion_of else (source,):
            with suppress(OSError):
                status = path.stat()
                stamp.append([status.st_size, status.st_mtime_ns, status.st_ctime_ns])
        return stamp

    def pixel_bytes(self, facts: Facts) -> int:
        return math.prod(self.part.shape(facts.size)) * self.part.dtype.itemsize

    def entry(self, source: Path) -> Entry | None:
        self._mark_in_use()
        with suppress(*_UNUSABLE), self.place_of(source).open("rb") as file:
            return self._read_header(file, source)
        return None

    def pixels(self, source: Path) -> Array | None:
        """Mapped, so that only the rows that a crop covers are read."""
        self._mark_in_use()
        with suppress(*_UNUSABLE), self.place_of(source).open("rb") as file:
            if (entry := self._read_header(file, source)) and entry.has_pixels:
                mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                return np.ndarray(self.part.shape(entry.facts.size), self.part.dtype, mapped, file.tell())
        return None

    def put(self, source: Path, stamp: Stamp, facts: Facts, pixels: Array | None) -> None:
        """`stamp` is from before the file was read, so that a change during the reading shows."""
        header = json.dumps({"source": str(source.absolute()), "stamp": stamp, **facts._asdict()}).encode()
        partial = self.folder / (uuid.uuid4().hex + PARTIAL_SUFFIX)
        try:
            with partial.open("wb") as file:
                file.write(header + b" " * (-(len(header) + 1) % ALIGNMENT) + b"\n")
                if pixels is not None:
                    file.write(np.ascontiguousarray(pixels, self.part.dtype).data)
                    file.flush()
                    os.fsync(file.fileno())  # or a power cut could leave a whole entry of zeros
            partial.replace(self.place_of(source))
        finally:
            partial.unlink(missing_ok=True)

    def tidy(self, sources: list[Path]) -> None:
        """Remove what killed writers left, and entries whose files are gone. `sources` are known to be there."""
        wanted = {self.place_of(source).name for source in sources}
        for path in self.folder.iterdir():
            if path.suffix == PARTIAL_SUFFIX or (
                path.suffix == ENTRY_SUFFIX and path.name not in wanted and not _has_source(path)
            ):
                path.unlink(missing_ok=True)

    def _read_header(self, file: BinaryIO, source: Path) -> Entry | None:
        header = json.loads(file.readline(MAX_HEADER))
        if header["stamp"] != self.stamp(source):
            return None
        height, width = header["size"]
        facts = Facts((height, width), header["summary"])
        return Entry(facts, os.fstat(file.fileno()).st_size == file.tell() + self.pixel_bytes(facts))

    def _mark_in_use(self) -> None:
        if (now := time.monotonic()) > self._marked_at + SECONDS_BETWEEN_MARKS:
            self._marked_at = now
            with suppress(OSError):
                os.utime(self.folder)


def _has_source(entry: Path) -> bool:
    with suppress(*_UNUSABLE), entry.open("rb") as file:
        return Path(json.loads(file.readline(MAX_HEADER))["source"]).exists()
    return False


def _digest(text: str) -> str:
    return hashlib.blake2b(os.fsencode(text), digest_size=12).hexdigest()

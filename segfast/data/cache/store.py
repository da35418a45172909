"""One part of one dataset in the cache: a folder with an entry for each file.

An entry is a line of JSON with its checksum before it and then, if there was room, the raw pixels, whose checksum is
in that line. It appears by a rename, so a reader needs no lock, and a kill leaves nothing half written.
"""

import hashlib
import json
import math
import mmap
import os
import time
import uuid
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import cv2
import numpy as np
import PIL

from ...files import default_cache
from ..dataset import Array, Dataset
from ..excerpts import Source, file_of
from ..parts import Facts, Part

VERSION = 2  # raise it whenever a reader, or the shrinking, gives other values for the same file
STORES = "decoded"
STORE_SUFFIX, ENTRY_SUFFIX, PARTIAL_SUFFIX = ".shelf", ".entry", ".partial"
ROOT_NAME = "dataset.txt"  # in a store, and names the dataset that it is of
# The Cache Directory Tagging Specification's mark, which backup programs pass over.
CACHE_TAG = "Signature: 8a477f597d28d172789f06886806bc55\n"
MAX_HEADER = 2**20
ALIGNMENT = 64
SECONDS_BETWEEN_MARKS = 60

Stamp = list[list[int]]
UNUSABLE = (OSError, ValueError, KeyError, TypeError)  # an entry that is absent, outdated or damaged


class Entry(NamedTuple):
    facts: Facts
    has_pixels: bool
    checksum: int | None  # of the pixels


def cache_folder(setting: str | None) -> Path | None:
    """What `--cache` names. None if it is off."""
    if setting:
        return None if setting == "off" else Path(setting).expanduser().absolute()
    return default_cache()


def store_folder(cache: Path, dataset: Dataset, name: str, identity: str = "") -> Path:
    # Other versions of the decoders may round differently.
    key = [VERSION, PIL.__version__, cv2.__version__, str(dataset.root.absolute()), identity]
    return cache / STORES / f"{dataset.layout}-{name}-{digest(json.dumps(key))}{STORE_SUFFIX}"


def make_store(folder: Path, root: Path) -> None:
    folder.parent.mkdir(0o700, parents=True, exist_ok=True)  # the images may be private
    (folder.parent / "CACHEDIR.TAG").write_text(CACHE_TAG)
    folder.mkdir(exist_ok=True)
    (folder / ROOT_NAME).write_bytes(os.fsencode(root.absolute()))


class Store:
    def __init__(self, cache: Path, dataset: Dataset, part: Part) -> None:
        self.part, self.root = part, dataset.root
        self.folder = store_folder(cache, dataset, part.name, part.identity())
        self._marked_at = -math.inf
        self._verified: dict[Source, int] = {}  # each entry's time of change when its pixels were found sound

    def place_of(self, source: Source) -> Path:
        return self.folder / (digest(str(source)) + ENTRY_SUFFIX)

    def stamp(self, source: Source) -> Stamp:
        file = file_of(source)
        return stamp_of(file) + (stamp_of(self.part.companion_of(file)) if self.part.companion_of else [])

    def pixel_bytes(self, facts: Facts) -> int:
        return math.prod(self.part.shape(facts.size)) * self.part.dtype.itemsize

    def entry(self, source: Source) -> Entry | None:
        self._mark_in_use()
        with suppress(*UNUSABLE), self.place_of(source).open("rb") as file:
            return self._read_header(file, source)
        return None

    def pixels(self, source: Source) -> Array | None:
        """Mapped, so that after a process has checked them once, it reads only the rows that a crop covers."""
        self._mark_in_use()
        with suppress(*UNUSABLE), self.place_of(source).open("rb") as file:
            if (entry := self._read_header(file, source)) and entry.has_pixels:
                mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                pixels = np.ndarray(self.part.shape(entry.facts.size), self.part.dtype, mapped, file.tell())
                changed_at = os.fstat(file.fileno()).st_ctime_ns
                if self._verified.get(source) == changed_at or zlib.crc32(pixels.data) == entry.checksum:
                    self._verified[source] = changed_at
                    return pixels
                self.place_of(source).unlink()  # the next start makes it again
        return None

    def put(self, source: Source, stamp: Stamp, facts: Facts, pixels: Array | None) -> None:
        """`stamp` is from before the file was read, so that a change during the reading shows."""
        content = None if pixels is None else np.ascontiguousarray(pixels, self.part.dtype).data
        described = {"source": str(file_of(source).absolute()), "stamp": stamp, **facts._asdict()}
        header = with_checksum(described | {"checksum": None if content is None else zlib.crc32(content)})
        partial = self.folder / (uuid.uuid4().hex + PARTIAL_SUFFIX)
        try:
            with partial.open("wb") as file:
                file.write(header + b" " * (-(len(header) + 1) % ALIGNMENT) + b"\n")
                if content is not None:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())  # or a power cut could leave a whole entry of zeros
            partial.replace(self.place_of(source))
        finally:
            partial.unlink(missing_ok=True)

    def remove_partial(self) -> None:
        """What killed writers left. Only for the holder of the lock."""
        for path in self.folder.glob(f"*{PARTIAL_SUFFIX}"):
            path.unlink(missing_ok=True)

    def remove_orphans(self, sources: list[Source]) -> None:
        """The entries whose files are gone. `sources` are known to be there."""
        wanted = {self.place_of(source).name for source in sources}
        with suppress(OSError):
            for path in self.folder.glob(f"*{ENTRY_SUFFIX}"):
                if path.name not in wanted and not _has_source(path):
                    path.unlink(missing_ok=True)

    def _read_header(self, file: BinaryIO, source: Source) -> Entry | None:
        header = read_checked(file)
        if header["stamp"] != self.stamp(source):
            return None
        height, width = header["size"]
        facts = Facts((height, width), header["summary"], header["digest"])
        is_whole = os.fstat(file.fileno()).st_size == file.tell() + self.pixel_bytes(facts)
        return Entry(facts, is_whole, header["checksum"])

    def _mark_in_use(self) -> None:
        if (now := time.monotonic()) > self._marked_at + SECONDS_BETWEEN_MARKS:
            self._marked_at = now
            with suppress(OSError):
                os.utime(self.folder)


def stamp_of(file: Path) -> Stamp:
    """Changes with the file. A copy can keep the size and the time of modification, but not that of change."""
    with suppress(OSError):
        status = file.stat()
        return [[status.st_size, status.st_mtime_ns, status.st_ctime_ns]]
    return []


def with_checksum(header: dict[str, Any]) -> bytes:
    text = json.dumps(header).encode()
    return b"%08x %s" % (zlib.crc32(text), text)


def read_checked(file: BinaryIO) -> dict[str, Any]:
    checksum, _, text = file.readline(MAX_HEADER).rstrip().partition(b" ")
    if int(checksum, 16) != zlib.crc32(text):
        raise ValueError("the entry is damaged")
    return json.loads(text)


def _has_source(entry: Path) -> bool:
    with suppress(*UNUSABLE), entry.open("rb") as file:
        return Path(read_checked(file)["source"]).exists()
    return False


def digest(text: str) -> str:
    return hashlib.blake2b(os.fsencode(text), digest_size=12).hexdigest()

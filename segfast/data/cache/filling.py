"""Decode the files that the cache lacks, in parallel, and put them there as far as there is room."""

import errno
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout

from ...console import messages, track
from ...errors import SegfastError
from ..dataset import Dataset
from ..parts import Facts, Part
from .room import GB, Room
from .shelf import Entry, Shelf

MAX_THREADS = 16
ANNOUNCED_FILES = 1000  # fewer are done before anyone wonders
REMEDY = "Choose another folder with --cache, or pass --cache off."
# The Cache Directory Tagging Specification's mark, which backup programs pass over.
CACHE_TAG = "Signature: 8a477f597d28d172789f06886806bc55\n"

Outcome = Facts | SegfastError


def facts_of(dataset: Dataset, part: Part, keep_pixels: bool) -> dict[Path, Outcome]:
    """Of each of the part's files. Those that the cache knows, unchanged, are not opened."""
    sources = [path for frame in dataset.frames if (path := part.path(frame))]
    if dataset.cache is None:
        return _in_parallel(lambda source: part.facts(part.read(source)), sources, part)
    shelf = Shelf(dataset.cache, dataset, part)
    known = {source: shelf.entry(source) for source in sources}
    found: dict[Path, Outcome] = {source: entry.facts for source, entry in known.items() if entry}
    if lacking := [source for source, entry in known.items() if not _suffices(entry, keep_pixels)]:
        if keep_pixels and len(lacking) >= ANNOUNCED_FILES:
            messages.print(f"Caching {len(lacking):,} {part.name} files in {dataset.cache} (see --cache).")
        with _writing(shelf, sources, keep_pixels) as writer:
            found |= _in_parallel(writer.add, lacking, part)
    return found


def _suffices(entry: Entry | None, keep_pixels: bool) -> bool:
    return entry is not None and (entry.has_pixels or not keep_pixels)


class _Writer:
    def __init__(self, shelf: Shelf, keep_pixels: bool) -> None:
        self.shelf, self.keep_pixels = shelf, keep_pixels
        self.room: Room | None = None  # until the shelf is ready to be written to
        self.failure: Exception | None = None
        self.left_out: list[int] = []  # the bytes of each file that found no room

    def add(self, source: Path) -> Facts:
        shelf, room = self.shelf, None if self.failure else self.room
        entry = shelf.entry(source)  # another process may have made it meanwhile
        if entry and (room is None or _suffices(entry, self.keep_pixels) or not self._claim(room, entry.facts)):
            return entry.facts
        stamp = shelf.stamp(source)
        array = shelf.part.read(source)
        facts = shelf.part.facts(array)
        if room:
            with_pixels = entry is not None or (self.keep_pixels and self._claim(room, facts))
            try:
                if with_pixels or room.takes_facts():
                    shelf.put(source, stamp, facts, shelf.part.shrunk(array) if with_pixels else None)
            except OSError as error:
                self.failure = error
        return facts

    def _claim(self, room: Room, facts: Facts) -> bool:
        if not (granted := room.claim(size := self.shelf.pixel_bytes(facts))):
            self.left_out.append(size)
        return granted


@contextmanager
def _writing(shelf: Shelf, sources: list[Path], keep_pixels: bool) -> Iterator[_Writer]:
    """One process fills a shelf while the others wait, and then find their work done. A kill frees the lock."""
    writer, shelves = _Writer(shelf, keep_pixels), shelf.folder.parent
    with ExitStack() as held:
        try:
            shelves.mkdir(0o700, parents=True, exist_ok=True)  # the images may be private
            (shelves / "CACHEDIR.TAG").write_text(CACHE_TAG)
            shelf.folder.mkdir(exist_ok=True)
            held.enter_context(_locked(shelf))
            shelf.tidy(sources)
            writer.room = Room(shelves)
        except (OSError, NotImplementedError) as error:  # the latter from a file system without locks
            writer.failure = error
        yield writer
        if writer.room and getattr(writer.failure, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            writer.room.give_back(shelf.folder)
    if writer.failure:
        _say_once(f"The cache in {shelves.parent} cannot be written ({writer.failure}), so reading is slower. {REMEDY}")
    elif writer.left_out:
        messages.print(
            f"The cache in {shelves.parent} has no room for {len(writer.left_out):,} of {len(sources):,} "
            f"{shelf.part.name} files ({sum(writer.left_out) / GB:.1f} GB), so they are decoded at each use. {REMEDY}"
        )


@cache
def _say_once(text: str) -> None:
    messages.print(text)


@contextmanager
def _locked(shelf: Shelf) -> Iterator[None]:
    lock = FileLock(shelf.folder / "lock")
    try:
        lock.acquire(timeout=2)
    except Timeout:
        messages.print(f"Waiting for another process, which is caching the same {shelf.part.name} files.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _in_parallel(measure: Callable[[Path], Facts], sources: list[Path], part: Part) -> dict[Path, Outcome]:
    def outcome(source: Path) -> Outcome:
        try:
            return measure(source)
        except SegfastError as error:
            return SegfastError(str(error))  # without the traceback, which holds the pixels

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    pool = ThreadPoolExecutor(min(MAX_THREADS, 2 * cores))  # the decoders release the GIL; some threads await the disk
    try:
        outcomes = track(pool.map(outcome, sources), f"Checking {part.name} files", len(sources))
        return dict(zip(sources, outcomes, strict=True))
    finally:
        pool.shutdown(cancel_futures=True)

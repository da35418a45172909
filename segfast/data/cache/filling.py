"""Decode the files that the cache lacks, in parallel, and put them there as far as there is room."""

import errno
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from filelock import FileLock, Timeout

from ...console import messages
from ...errors import SegfastError
from ..dataset import Dataset
from ..excerpts import Source, file_of
from ..parallel import in_parallel
from ..parts import Facts, Part
from .space import GB, Space
from .store import Entry, Store, make_store

ANNOUNCED_FILES = 1000  # fewer are done before anyone wonders
REMEDY = "Choose another folder with --cache, or pass --cache off."

Outcome = Facts | SegfastError


def facts_of(dataset: Dataset, part: Part, keep_pixels: bool) -> dict[Source, Outcome]:
    """Of each of the part's files. Those that the cache knows, unchanged, are not opened."""
    sources = [path for frame in dataset.frames if (path := part.path(frame))]
    if dataset.cache is None:
        return _in_parallel(lambda source: part.measure(source)[1], sources, part)
    store = Store(dataset.cache, dataset, part)
    store.remove_orphans(sources)
    known = {source: store.entry(source) for source in sources}
    found: dict[Source, Outcome] = {source: entry.facts for source, entry in known.items() if entry}
    if lacking := [source for source, entry in known.items() if not _suffices(entry, keep_pixels)]:
        if keep_pixels and len(lacking) >= ANNOUNCED_FILES:
            messages.print(f"Caching {len(lacking):,} {part.name} files in {dataset.cache} (see --cache).")
        with _writing(store, sources, keep_pixels) as writer:
            found |= _in_parallel(writer.add, lacking, part)
    return found


def _suffices(entry: Entry | None, keep_pixels: bool) -> bool:
    return entry is not None and (entry.has_pixels or not keep_pixels)


class _Writer:
    def __init__(self, store: Store, keep_pixels: bool) -> None:
        self.store, self.keep_pixels = store, keep_pixels
        self.space: Space | None = None  # until the store is ready to be written to
        self.failure: Exception | None = None
        self.left_out: list[int] = []  # the bytes of each file that found no room

    def add(self, source: Source) -> Facts:
        store, space = self.store, None if self.failure else self.space
        entry = store.entry(source)  # another process may have made it meanwhile
        if entry and (space is None or _suffices(entry, self.keep_pixels) or not self._claim(space, entry.facts)):
            return entry.facts
        stamp = store.stamp(source)
        array, facts = store.part.measure(source)
        if space:
            with_pixels = entry is not None or (self.keep_pixels and self._claim(space, facts))
            try:
                if with_pixels or space.takes_facts():
                    store.put(source, stamp, facts, store.part.shrunk(array) if with_pixels else None)
            except OSError as error:
                self.failure = error
        return facts

    def _claim(self, space: Space, facts: Facts) -> bool:
        if not (granted := space.claim(size := self.store.pixel_bytes(facts))):
            self.left_out.append(size)
        return granted


@contextmanager
def _writing(store: Store, sources: list[Source], keep_pixels: bool) -> Iterator[_Writer]:
    """One process fills a store while the others wait, and then find their work done. A kill frees the lock."""
    writer, stores = _Writer(store, keep_pixels), store.folder.parent
    with ExitStack() as held:
        try:
            make_store(store.folder, store.root)
            held.enter_context(_locked(store))
            store.remove_partial()
            writer.space = Space(stores.parent)
        except (OSError, NotImplementedError) as error:  # the latter from a file system without locks
            writer.failure = error
        yield writer
        if writer.space and getattr(writer.failure, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            writer.space.give_back(store.folder)
    if writer.failure:
        _say_once(f"The cache in {stores.parent} cannot be written ({writer.failure}), so reading is slower. {REMEDY}")
    elif writer.left_out:
        messages.print(
            f"The cache in {stores.parent} has no room for {len(writer.left_out):,} of {len(sources):,} "
            f"{store.part.name} files ({sum(writer.left_out) / GB:.1f} GB), so they are decoded at each use. {REMEDY}"
        )


@cache
def _say_once(text: str) -> None:
    messages.print(text)


@contextmanager
def _locked(store: Store) -> Iterator[None]:
    lock = FileLock(store.folder / "lock")
    try:
        lock.acquire(timeout=2)
    except Timeout:
        messages.print(f"Waiting for another process, which is caching the same {store.part.name} files.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _in_parallel(measure: Callable[[Source], Facts], sources: list[Source], part: Part) -> dict[Source, Outcome]:
    """A video's frames are decoded one after another."""
    outcomes = in_parallel(measure, sources, f"Checking {part.name} files", file_of if part.name == "image" else None)
    return dict(zip(sources, outcomes, strict=True))

"""How much of the disk the cache may take, and what gives way when that is used up."""

import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from .contents import status, stores
from .store import ENTRY_SUFFIX, STORES

GB = 10**9
LIMIT = 200 * GB
RESERVE = 5 * GB  # always left free; or a quarter of the cache's size, if that is more
RESERVE_FOR_FACTS = GB // 2  # an entry without pixels is a few kilobytes, and saves a decode at every start
IDLE_SECONDS = 3600  # a store that was used since may belong to a run in progress


class Space:
    """For the threads of one process. Other processes show in the free space, which is read before each write."""

    def __init__(self, cache: Path) -> None:
        self.folder, self._lock = cache / STORES, threading.Lock()
        ages = {store: time.time() - status(store)[1] for store in stores(cache)}
        self.used = sum(status(entry)[0] for store in ages for entry in _entries(store))
        idle = sorted((store for store, age in ages.items() if age > IDLE_SECONDS), key=ages.__getitem__, reverse=True)
        self._spare = (entry for store in idle for entry in _entries(store))

    def claim(self, size: int) -> bool:
        """Whether `size` more bytes may be written, if need be in place of what was used longest ago."""
        with self._lock:
            while self.used + size > LIMIT or self._free() - size < max(RESERVE, self.used / 4):
                if (entry := next(self._spare, None)) is None:
                    return False
                self._remove(entry)
            self.used += size
            return True

    def takes_facts(self) -> bool:
        return self._free() > RESERVE_FOR_FACTS

    def give_back(self, store: Path) -> None:
        """A quota does not show in the free space. Once one is hit, the run still needs room for its checkpoints."""
        with self._lock:
            goal = self.used - RESERVE
            for entries in (self._spare, _entries(store)):
                while self.used > goal and (entry := next(entries, None)):
                    self._remove(entry)

    def _free(self) -> int:
        return shutil.disk_usage(self.folder).free

    def _remove(self, entry: Path) -> None:
        size = status(entry)[0]
        with suppress(OSError):
            entry.unlink()
            self.used -= size


def _entries(store: Path) -> Iterator[Path]:
    return store.glob(f"*{ENTRY_SUFFIX}")

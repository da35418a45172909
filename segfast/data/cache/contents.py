"""What the cache holds, and removing it. Only the cache's own stores are touched, since its folder may be shared."""

import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from rich.filesize import decimal

from .store import ROOT_NAME, STORE_SUFFIX, STORES

EXPIRY_SECONDS = 30 * 24 * 3600


class Holding(NamedTuple):
    dataset: str
    size: int  # bytes
    last_used: datetime


def holdings(cache: Path) -> list[Holding]:
    """One for each dataset, the largest first."""
    by_dataset: dict[str, list[Path]] = {}
    for store in stores(cache):
        by_dataset.setdefault(_dataset_of(store), []).append(store)
    found = (
        Holding(dataset, sum(map(_size, own)), datetime.fromtimestamp(max(status(store)[1] for store in own)))
        for dataset, own in by_dataset.items()
    )
    return sorted(found, key=lambda holding: -holding.size)


def summary(cache: Path) -> str:
    size = decimal(sum(map(_size, stores(cache))))
    return f"The cache in {cache} holds {size} of decoded data. `segfast cache` lists it, and its --clear removes it."


def expire(cache: Path) -> None:
    for store in stores(cache):
        if time.time() - status(store)[1] > EXPIRY_SECONDS:
            shutil.rmtree(store, ignore_errors=True)


def clear(cache: Path) -> int:
    """Returns the bytes that it freed. What cannot be removed is an error, since it may be private."""
    freed = 0
    for store in stores(cache):
        freed += _size(store)
        with suppress(FileNotFoundError):
            shutil.rmtree(store)
    return freed


def stores(cache: Path) -> Iterator[Path]:
    with suppress(OSError):
        yield from sorted((cache / STORES).glob(f"*{STORE_SUFFIX}"))


def status(path: Path) -> tuple[int, float]:
    """Size and time of modification. Another process may have just removed it."""
    try:
        found = path.stat()
    except OSError:
        return 0, time.time()
    return found.st_size, found.st_mtime


def _size(store: Path) -> int:
    return sum(status(file)[0] for file in store.glob("*"))


def _dataset_of(store: Path) -> str:
    with suppress(OSError):
        return (store / ROOT_NAME).read_text("utf-8", "replace")
    return store.stem

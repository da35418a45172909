"""Going through a dataset's files on threads. The decoders release the GIL, and some threads await the disk."""

import os
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, groupby

from ..console import track
from ..errors import SegfastError

MAX_THREADS = 16


def spread[T](items: Sequence[T], limit: int) -> Sequence[T]:
    """At most `limit` of them, evenly spaced."""
    return items[:: -(-len(items) // limit) or 1]


def in_parallel[T, R](
    function: Callable[[T], R], items: Sequence[T], description: str, together: Callable[[T], Hashable] | None = None
) -> list[R | SegfastError]:
    """Each item's result, or why it has none. Neighbours with one value of `together` go to one thread, in order."""

    def outcome(item: T) -> R | SegfastError:
        try:
            return function(item)
        except SegfastError as error:
            return SegfastError(str(error))  # without the traceback, which holds the pixels

    def outcomes(group: list[T]) -> list[R | SegfastError]:
        return [outcome(item) for item in group if not is_over]

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    pool, is_over = ThreadPoolExecutor(min(MAX_THREADS, 2 * cores)), False
    try:
        groups = (list(group) for _, group in groupby(items, together))
        return list(track(chain.from_iterable(pool.map(outcomes, groups)), description, len(items)))
    finally:
        is_over = True  # so that Ctrl-C does not wait for a long group
        pool.shutdown(cancel_futures=True)

"""Work that runs beside the model. The image codecs release the GIL, so threads are enough."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

THREADS = min(16, os.cpu_count() or 1)
MAX_WAITING = 2 * THREADS
MAX_WAITING_PIXELS = 2**27


def overlapped[T, R](function: Callable[[T], R], items: Iterable[T], pixels: Callable[[T], int]) -> Iterator[R]:
    """`map` on threads, in order. Unlike `Executor.map` it runs only so far ahead, which keeps memory flat."""
    pool = ThreadPoolExecutor(THREADS)
    waiting: deque[tuple[Future[R], int]] = deque()
    try:
        for item in items:
            waiting.append((pool.submit(function, item), pixels(item)))
            while len(waiting) > MAX_WAITING or sum(size for _, size in waiting) > MAX_WAITING_PIXELS:
                yield waiting.popleft()[0].result()
        while waiting:
            yield waiting.popleft()[0].result()
    finally:
        pool.shutdown(cancel_futures=True)

"""Thread-safe caching, and a bounded parallel map."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, wraps

MAX_THREADS = min(8, os.cpu_count() or 1)


def cache_once[Result](load: Callable[[], Result]) -> Callable[[], Result]:
    """Cache the result of `load`. Unlike with `cache`, concurrent callers wait for the first."""
    lock = threading.Lock()
    cached_load = cache(load)

    @wraps(load)
    def load_once() -> Result:
        with lock:
            return cached_load()

    return load_once


def parallel_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Map `function` over `items` in order, with at most `MAX_THREADS` + 1 results pending."""
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(MAX_THREADS) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > MAX_THREADS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

"""An ordered thread-pool map with a progress bar and a bounded queue."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def get_default_worker_count() -> int:
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(core_count, 8)


def map_in_threads(
    function: Callable[[Item], Result], items: Sequence[Item], label: str, workers: int | None = None
) -> Iterator[Result]:
    """Yield ``function(item)`` in order. If stderr is a terminal, a progress bar appears after one second."""
    results = _iterate_results(function, items, workers or get_default_worker_count())
    if not sys.stderr.isatty():
        return results
    from tqdm import tqdm

    return iter(tqdm(results, label, len(items), leave=False, delay=1, unit="image"))


def _iterate_results(function: Callable[[Item], Result], items: Sequence[Item], workers: int) -> Iterator[Result]:
    pool = ThreadPoolExecutor(workers)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 64 * workers:  # a deep queue, so one slow item does not idle the other threads
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)

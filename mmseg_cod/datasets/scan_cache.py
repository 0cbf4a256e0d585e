"""Sharing directory listings and parsed label files between the steps that read one data root."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

_results: ContextVar[dict[tuple[Any, ...], Any] | None] = ContextVar("scan_results", default=None)


@contextmanager
def share_scans() -> Iterator[None]:
    """Memoize the `cache_scan` functions until the outermost block ends, so that a later run sees changed files."""
    token = _results.set({} if (results := _results.get()) is None else results)
    try:
        yield
    finally:
        _results.reset(token)


def cache_scan(function: Function) -> Function:
    """Memoize ``function`` by its positional arguments inside `share_scans`. Callers must not modify its result."""

    @wraps(function)
    def call_cached(*arguments: Any) -> Any:
        if (results := _results.get()) is None:
            return function(*arguments)
        if (key := (function, *arguments)) not in results:
            results[key] = function(*arguments)
        return results[key]

    return cast(Function, call_cached)

"""Replacements of ``ConstantTable`` that compute each table once."""

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

from mmseg_cod.models.layers.constant_table import ConstantTable


def _get_key(args: tuple[Any, ...]) -> tuple[Hashable, ...]:
    return tuple(arg for arg in args if not isinstance(arg, Tensor))


class DerivedTensorCache:
    """Memoizes one function. An entry is recomputed after a tensor argument is modified, moved or replaced."""

    def __init__(self, max_entries: int) -> None:
        self._max_entries = max_entries
        self._entries: dict[Hashable, tuple[list[tuple[int, int]], Any]] = {}

    def __deepcopy__(self, memo: dict) -> "DerivedTensorCache":
        return DerivedTensorCache(self._max_entries)

    def get_or_compute(self, compute: Callable[..., Any], *args: Any) -> Any:
        """Return ``compute(*args)``. Nothing is cached if an argument requires a gradient."""
        sources = [arg for arg in args if isinstance(arg, Tensor)]
        if any(source.requires_grad for source in sources):
            return compute(*args)
        key = _get_key(args)
        versions = [(source.data_ptr(), 0 if source.is_inference() else source._version) for source in sources]
        entry = self._entries.get(key)
        if entry is None or entry[0] != versions:
            if len(self._entries) >= self._max_entries:
                self._entries.clear()
            with torch.inference_mode(False):  # a later training step can save the result for its backward pass
                entry = self._entries[key] = (versions, compute(*args))
        return entry[1]


class CachedTable(ConstantTable):
    """Keeps the tables of the recent input sizes."""

    def __init__(self) -> None:
        super().__init__()
        self._cache = DerivedTensorCache(max_entries=16)

    def forward(self, compute: Callable[..., Any], *args: Any) -> Any:
        return self._cache.get_or_compute(compute, *args)


class ExportedTable(ConstantTable):
    """A table that an eager call has computed becomes a constant of the graph. Any other is recorded as operators."""

    def __init__(self) -> None:
        super().__init__()
        self._tables: dict[Hashable, Any] = {}

    def forward(self, compute: Callable[..., Any], *args: Any) -> Any:
        key = _get_key(args)
        if key in self._tables:
            return self._tables[key]
        table = compute(*args)
        is_tracing = getattr(torch.compiler, "is_compiling", bool)()  # traced tensors have no values to store
        if not is_tracing:
            self._tables[key] = table
        return table


class UnmergedExportedTable(ExportedTable):
    """``ExportedTable`` that always records the tables derived from a parameter as operators on that parameter."""

    def forward(self, compute: Callable[..., Any], *args: Any) -> Any:
        return compute(*args) if any(isinstance(arg, Tensor) for arg in args) else super().forward(compute, *args)

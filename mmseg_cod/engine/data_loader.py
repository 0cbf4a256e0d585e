"""A data loader that pins masks too, needs no space in /dev/shm, and leaves no worker process behind."""

import logging
import mmap
import multiprocessing
import os
import pickle
import shutil
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from mmengine.logging import print_log
from mmengine.structures import BaseDataElement
from torch import Tensor
from torch.utils.data import DataLoader, get_worker_info

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# Batches leave this much of /dev/shm to NCCL and to semaphores. Docker's default size is 64 MiB.
_RESERVED_SHARED_MEMORY = 256 * 2**20


def map_tensors(function: Callable[[Tensor], Tensor], data: Any) -> Any:
    """Return a copy of ``data`` with ``function`` applied to each tensor, including those in data samples."""
    if isinstance(data, Tensor):
        return function(data)
    if isinstance(data, BaseDataElement):
        return data.new(**map_tensors(function, dict(data.items())))
    if isinstance(data, dict):
        return {key: map_tensors(function, value) for key, value in data.items()}
    if type(data) in (list, tuple):
        return type(data)(map_tensors(function, item) for item in data)
    return data


@dataclass
class _Batch:
    """A collated batch in transit. ``data`` is its pickle if shared memory could not hold its tensors."""

    data: Any
    exceeded_shared_memory: bool = False

    def unpack(self) -> Any:
        return pickle.loads(self.data) if isinstance(self.data, bytes) else self.data

    def pin_memory(self) -> "_Batch":
        """Called by ``DataLoader``, whose own traversal skips the tensors in data samples."""
        return replace(self, data=map_tensors(Tensor.pin_memory, self.unpack()))


def _has_free_shared_memory(byte_count: int) -> bool:
    return not os.path.isdir("/dev/shm") or shutil.disk_usage("/dev/shm").free >= byte_count


def _collate_batch(collate_fn: Callable[[Any], Any], samples: Any) -> _Batch:
    data = collate_fn(samples)
    if get_worker_info() is None:
        return _Batch(data)
    if _has_free_shared_memory(_RESERVED_SHARED_MEMORY):
        # Allocate here: a failure in the queue's feeder thread drops the batch, and the consumer waits forever.
        with suppress(RuntimeError):
            map_tensors(Tensor.share_memory_, data)
            return _Batch(data)
    return _Batch(pickle.dumps(data), exceeded_shared_memory=True)


def _exit_with_parent() -> None:
    multiprocessing.parent_process().join()  # type: ignore[union-attr]
    os._exit(1)


def _init_worker(worker_init_fn: Callable[[int], None] | None, ignore_signals: bool, worker_id: int) -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    for signal_number in STOP_SIGNALS if ignore_signals else ():
        signal.signal(signal_number, signal.SIG_IGN)
    if worker_init_fn is not None:
        worker_init_fn(worker_id)


@cache
def _warn_once_of_full_shared_memory(consequence: str) -> None:
    message = f"/dev/shm is low on space, so {consequence}. For full speed, enlarge it (docker run --shm-size=8g)."
    print_log(message, logger="current", level=logging.WARNING)


class SafeDataLoader(DataLoader):
    """A ``DataLoader`` with the settings of ``loader``, except those in ``overrides``.

    Attributes:
        ignore_signals: Whether workers ignore ``STOP_SIGNALS``, which terminals, Slurm and torchrun send to them
            too. Whoever sets it must call ``shut_down_workers``, since Python stops workers with SIGTERM at exit.
    """

    ignore_signals = False
    _active_iterator: Any = None

    def __init__(self, loader: DataLoader, **overrides: Any) -> None:
        names = ["dataset", "num_workers", "prefetch_factor", "persistent_workers", "pin_memory", "timeout"]
        names += ["multiprocessing_context", "generator"]
        if "batch_sampler" not in overrides:
            names += ["sampler", "batch_size", "drop_last"] if loader.batch_size else ["batch_sampler"]
        super().__init__(**{name: getattr(loader, name) for name in names} | overrides)
        self._source: DataLoader = loader._source if isinstance(loader, SafeDataLoader) else loader
        self.collate_fn = partial(_collate_batch, self._source.collate_fn)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        self.worker_init_fn = partial(_init_worker, self._source.worker_init_fn, self.ignore_signals)
        self._active_iterator = None
        starts_workers = self.num_workers and self._iterator is None
        # Each queue and event of the workers holds semaphores, which take one page of /dev/shm each.
        if starts_workers and not _has_free_shared_memory((10 + 3 * self.num_workers) * mmap.PAGESIZE):
            _warn_once_of_full_shared_memory("data is loaded with num_workers=0")
            self.num_workers = 0
        self._active_iterator = super().__iter__()
        for batch in self._active_iterator:
            if batch.exceeded_shared_memory:
                _warn_once_of_full_shared_memory("workers send batches through a pipe")
            yield batch.unpack()

    def shut_down_workers(self) -> None:
        if self.num_workers and self._active_iterator is not None:
            self._active_iterator._shutdown_workers()
        self._iterator = self._active_iterator = None

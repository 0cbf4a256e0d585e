"""Atomic file writes: after a crash or a full disk, the previous content is intact."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

PARTIAL_SUFFIX = ".partial"


@contextmanager
def name_os_errors(path: Path) -> Iterator[None]:
    """Re-raise an ``OSError`` with ``path`` as its file name, unless a nested block has already named it."""
    try:
        yield
    except OSError as error:
        if isinstance(error.__cause__, OSError):
            raise
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


@contextmanager
def write_atomically(path: str | Path, *, durable: bool = False) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces ``path`` if the block exits without an exception.

    With ``durable``, the file is fsynced before the rename, so it also survives a power failure.
    """
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{os.getpid()}-{os.urandom(4).hex()}{PARTIAL_SUFFIX}")
    try:
        with name_os_errors(path):
            with temporary_path.open("wb") as file:
                yield file
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)

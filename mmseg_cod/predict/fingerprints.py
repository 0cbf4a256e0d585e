"""Recognizing an input file of an earlier run. Its path is insufficient: memory cards share paths and file names."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_CHUNK_SIZE = 1 << 20


class Fingerprint(NamedTuple):
    status: str  # the result of `read_status`
    size: int
    digest: str

    def matches_file(self, path: Path) -> bool:
        """Whether ``path`` has the same content. It is read only if it was moved, copied or touched."""
        with suppress(OSError):
            return read_status(path) == self.status or (
                path.stat().st_size == self.size and compute_digest(path) == self.digest
            )
        return False


def compute_digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_SIZE):
            digest.update(chunk)
    return digest.hexdigest()


def read_status(path: Path) -> str | None:
    """A hash of the file's absolute path, size and timestamps, or None if it is inaccessible."""
    with suppress(OSError):
        status = path.stat()
        fields = [os.path.abspath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        return hashlib.sha256(ascii(fields).encode()).hexdigest()[:16]
    return None


def read_fingerprint(path: Path) -> Fingerprint | None:
    """Return None for an unreadable file, whose error the decoder reports."""
    with suppress(OSError):
        if path.is_file() and (status := read_status(path)):
            return Fingerprint(status, path.stat().st_size, compute_digest(path))
    return None

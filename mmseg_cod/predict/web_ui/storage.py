"""A size-limited directory of uploaded images and of the arrays that are derived from them."""

import secrets
import shutil
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Lock
from typing import IO, Any

import numpy as np

_SOURCE_NAME = "source"


class MissingUploadError(Exception):
    """The uploads ``args`` were removed or evicted, or belong to an earlier server process."""


class UploadStorage:
    """One subdirectory per upload, named by an unguessable id. Threads may share an instance.

    Above ``max_bytes``, the least recently used array files are evicted first, because they can be recomputed, and
    then the least recently used uploads. The newest file and its upload are never evicted.
    A file that the system's cleanup of temporary directories has deleted counts as evicted.
    """

    def __init__(self, directory: Path, max_bytes: int) -> None:
        self.directory, self.max_bytes = directory, max_bytes
        self._file_sizes: OrderedDict[tuple[str, str], int] = OrderedDict()  # by (upload_id, name), in LRU order
        self._lock = Lock()

    def __contains__(self, upload_id: str) -> bool:
        return self._has_file(upload_id, _SOURCE_NAME)

    def add_upload(self, stream: IO[bytes]) -> str:
        """Store the content of ``stream``, and return its id."""
        upload_id = secrets.token_hex(16)
        self.directory.mkdir(0o700, exist_ok=True)
        with self._create_file(upload_id, _SOURCE_NAME) as file:
            shutil.copyfileobj(stream, file)
        return upload_id

    def get_source_path(self, upload_id: str) -> Path:
        with self._lock:
            self._mark_used(upload_id)
        return self.directory / upload_id / _SOURCE_NAME

    def remove_upload(self, upload_id: str) -> None:
        with self._lock:
            self._delete_upload(upload_id)

    def write_arrays(self, upload_id: str, name: str, arrays: dict[str, Any]) -> None:
        with self._create_file(upload_id, name) as file:
            np.savez(file, **arrays)

    def read_arrays(self, upload_id: str, name: str, keys: list[str]) -> dict[str, np.ndarray] | None:
        """Return those of ``keys`` that the file ``name`` has, or None if it was evicted or never written."""
        with self._lock:
            self._mark_used(upload_id)
            if not self._has_file(upload_id, name):
                return None
            self._file_sizes.move_to_end((upload_id, name))
            archive = np.load(self.directory / upload_id / name)
        with archive:
            return {key: archive[key] for key in keys if key in archive.files}

    def _has_file(self, upload_id: str, name: str) -> bool:
        return (upload_id, name) in self._file_sizes and (self.directory / upload_id / name).exists()

    def _mark_used(self, upload_id: str) -> None:
        if upload_id not in self:
            raise MissingUploadError(upload_id)
        self._file_sizes.move_to_end((upload_id, _SOURCE_NAME))

    @contextmanager
    def _create_file(self, upload_id: str, name: str) -> Iterator[IO[bytes]]:
        staged_path = self.directory / f"{secrets.token_hex(8)}.partial"
        try:
            with staged_path.open("wb") as file:
                yield file
            with self._lock:
                if name == _SOURCE_NAME:
                    (self.directory / upload_id).mkdir()
                else:
                    self._mark_used(upload_id)  # it can be removed while its arrays are computed
                path = staged_path.replace(self.directory / upload_id / name)
                self._file_sizes[upload_id, name] = path.stat().st_size
                self._evict_files(retained_keys={(upload_id, name), (upload_id, _SOURCE_NAME)})
        finally:
            staged_path.unlink(missing_ok=True)

    def _evict_files(self, retained_keys: set[tuple[str, str]]) -> None:
        candidates = [key for key in self._file_sizes if key not in retained_keys]
        for upload_id, name in sorted(candidates, key=lambda key: key[1] == _SOURCE_NAME):
            if sum(self._file_sizes.values()) <= self.max_bytes:
                return
            if name == _SOURCE_NAME:
                self._delete_upload(upload_id)
            else:
                del self._file_sizes[upload_id, name]
                (self.directory / upload_id / name).unlink(missing_ok=True)

    def _delete_upload(self, upload_id: str) -> None:
        if (upload_id, _SOURCE_NAME) in self._file_sizes:
            for key in [key for key in self._file_sizes if key[0] == upload_id]:
                del self._file_sizes[key]
            shutil.rmtree(self.directory / upload_id, ignore_errors=True)

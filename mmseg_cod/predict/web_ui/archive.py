"""The ZIP file of all results, with the layout and the files of ``predict --save csv KIND``."""

import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from zipfile import ZipFile

from mmseg_cod.io.errors import CODError
from mmseg_cod.predict.csv_tables import encode_csv_tables
from mmseg_cod.predict.jobs import Job, deduplicate_output_names
from mmseg_cod.predict.records import FileRecord
from mmseg_cod.predict.web_ui.results import ResultService, Settings
from mmseg_cod.predict.web_ui.storage import MissingUploadError


class ArchiveEntry(NamedTuple):
    file_name: str
    upload_id: str | None
    error: str | None  # the message of a file that failed


def _list_output_names(entries: Sequence[ArchiveEntry]) -> list[Path]:
    """Return distinct names without a suffix. None contains a path separator or a control character."""
    sources = [Path(re.sub(r"[/\\:\x00-\x1f]|^\.*$", "_", entry.file_name)) for entry in entries]
    jobs = [Job(source, Path(source.stem if source.stem.strip(".") else source.name)) for source in sources]
    deduplicate_output_names(jobs)
    return [job.name for job in jobs]


def _generate_files(
    service: ResultService, entries: Sequence[ArchiveEntry], settings: Settings, kind: str
) -> Iterator[tuple[str, bytes]]:
    records = []
    for (file_name, upload_id, message), output_name in zip(entries, _list_output_names(entries), strict=True):
        if upload_id is None:
            records.append(FileRecord(file_name, error=message))
            continue
        try:
            frame_record = service.build_record(upload_id, settings)
            yield f"{kind}/{output_name}.png", service.encode_output(upload_id, settings, kind)
            records.append(FileRecord(file_name, [frame_record]))
        except CODError as error:
            records.append(FileRecord(file_name, error=str(error)))
        except MissingUploadError:
            records.append(FileRecord(file_name, error=f"{file_name} was removed during the download."))
    yield from encode_csv_tables(records).items()


class _ChunkBuffer(io.RawIOBase):
    """An unseekable stream, for which ``ZipFile`` writes sequentially."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []

    def write(self, content: bytes) -> int:  # type: ignore[override]
        self._chunks.append(bytes(content))
        return len(content)

    def pop_chunks(self) -> list[bytes]:
        chunks, self._chunks = self._chunks, []
        return chunks


def stream_archive(
    service: ResultService, entries: Sequence[ArchiveEntry], settings: Settings, kind: str
) -> Iterator[bytes]:
    """Yield the ZIP file in chunks, so that it is never whole in memory or on disk."""
    buffer = _ChunkBuffer()
    with ZipFile(buffer, "w") as archive:
        for name, content in _generate_files(service, entries, settings, kind):
            archive.writestr(name, content)
            yield from buffer.pop_chunks()
    yield from buffer.pop_chunks()

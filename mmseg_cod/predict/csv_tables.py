"""``images.csv`` and ``objects.csv``."""

from collections.abc import Iterable, Iterator

from mmseg_cod.io.text import encode_csv
from mmseg_cod.predict.records import FileRecord


def _list_image_rows(records: Iterable[FileRecord]) -> Iterator[tuple]:
    yield "file", "frame_index", "timestamp", "object_count", "confidence", "error"
    for record in records:
        if record.error is not None:
            yield record.file, None, None, None, None, record.error
        for frame in record.frames:
            yield record.file, frame.frame_index, frame.timestamp, len(frame.objects), frame.confidence, None


def _list_object_rows(records: Iterable[FileRecord]) -> Iterator[tuple]:
    yield "file", "frame_index", "object_index", "confidence", "x", "y", "width", "height", "area"
    for record in records:
        for frame in record.frames:
            for index, item in enumerate(frame.objects):
                yield record.file, frame.frame_index, index, item.confidence, *item.box, item.area


def encode_csv_tables(records: Iterable[FileRecord]) -> dict[str, bytes]:
    """Return the content of both tables by file name."""
    records = list(records)
    tables = {"images.csv": _list_image_rows(records), "objects.csv": _list_object_rows(records)}
    contents = {name: encode_csv(rows) for name, rows in tables.items()}
    # Excel reads UTF-8 only after a byte order mark, which ASCII content does not need.
    return {name: content if content.isascii() else b"\xef\xbb\xbf" + content for name, content in contents.items()}

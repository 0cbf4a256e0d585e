"""The append-only log of an output directory: which input and settings produced each result.

Each line is one JSON event:

- ``started``: the outputs for these keys are about to change, so their results can no longer be reused.
- ``finished``: all outputs for this key are in place.
- ``table``: a table with this digest, which lists these keys, is about to replace the previous one.

A kill between an event and the writes that it describes can cause repeated work, but never reuse of a wrong result.
"""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from mmseg_cod.io.atomic_writes import name_os_errors
from mmseg_cod.io.provenance import JOURNAL_NAME
from mmseg_cod.predict.fingerprints import Fingerprint
from mmseg_cod.predict.objects import Box
from mmseg_cod.predict.records import FileRecord, FrameRecord, ObjectRecord


class Entry(NamedTuple):
    fingerprint: Fingerprint
    settings: Mapping[str, Any] | None  # None if a later run may have replaced some of the outputs
    kinds: list[str]
    record: FileRecord


def _decode_entry(fingerprint: list, settings: dict[str, Any], kinds: list[str], record: list) -> Entry:
    file, frames, *file_fields = record
    frames = [
        FrameRecord(height, width, [ObjectRecord(Box(*box), *fields) for box, *fields in objects], *frame_fields)
        for height, width, objects, *frame_fields in frames
    ]
    return Entry(Fingerprint(*fingerprint), settings, kinds, FileRecord(file, frames, *file_fields))


class Journal:
    """Reads the journal of ``output_directory`` and appends to it.

    Attributes:
        entries: The last finished result for each key, as of construction.
        table_entries: For each of ``table_digests``, the entries that the table with that digest lists.
    """

    def __init__(self, output_directory: Path, table_digests: Iterable[str] = ()) -> None:
        self.path = output_directory / JOURNAL_NAME
        self.entries: dict[str, Entry] = {}
        self.table_entries: dict[str, dict[str, Entry]] = {digest: {} for digest in table_digests}
        if self.path.is_file():
            with self.path.open("rb") as file:
                for line in filter(bytes.strip, file):
                    with suppress(ValueError, TypeError, KeyError):  # a kill or a full disk truncated the line
                        self._replay_event(json.loads(line))

    def _replay_event(self, event: dict[str, Any]) -> None:
        if event["event"] == "finished":
            self.entries[event["key"]] = _decode_entry(*event["entry"])
            return
        entries = {key: self.entries[key] for key in event["keys"] if key in self.entries}
        if event["event"] == "started":
            self.entries |= {key: entry._replace(settings=None) for key, entry in entries.items()}
        elif event["table_digest"] in self.table_entries:
            self.table_entries[event["table_digest"]] = entries

    def append_started(self, keys: Iterable[str]) -> None:
        self._append_event(event="started", keys=[key for key in keys if key in self.entries])

    def append_finished(self, key: str, entry: Entry) -> None:
        self._append_event(event="finished", key=key, entry=entry)

    def append_table(self, digest: str, keys: Iterable[str]) -> None:
        self._append_event(event="table", table_digest=digest, keys=list(keys))

    def _append_event(self, **event: Any) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with name_os_errors(self.path), self.path.open("ab") as file:
            # The leading line break terminates a truncated line.
            file.write(b"\n" + json.dumps(event, separators=(",", ":")).encode())

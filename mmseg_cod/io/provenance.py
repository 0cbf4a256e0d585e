"""Distinguishing this package's unmodified output files from all other files.

A signature is the SHA-256 of a file's bytes, appended in a field that readers of the format ignore. An editor can
copy that field, but the digest then no longer matches. JSON and CSV have no such field. Score files are
recognized by their exact serialization, and ``predict``'s tables by a digest in the journal beside them.
"""

import csv
import hashlib
import json
import mmap
import os
import re
import struct
import zlib
from collections.abc import Callable
from pathlib import Path

SIGNATURE_KEY = b"mmseg_cod-sha256"
JOURNAL_NAME = ".mmseg-cod-journal.jsonl"


def _encode_png_chunk(chunk_type: bytes, payload: bytes) -> bytes:
    return struct.pack(">I", len(payload)) + chunk_type + payload + struct.pack(">I", zlib.crc32(chunk_type + payload))


def _encode_protobuf_field(tag: bytes, payload: bytes) -> bytes:
    return tag + bytes([len(payload)]) + payload  # a single-byte varint: len(payload) < 128


_PNG_END = _encode_png_chunk(b"IEND", b"")
_TRAILER_ENCODERS: dict[str, Callable[[bytes, bytes], bytes]] = {
    ".png": lambda key, digest: _encode_png_chunk(b"tEXt", key + b"\0" + digest) + _PNG_END,
    ".jpg": lambda key, digest: key + digest,  # decoders stop at the end-of-image marker
    ".mp4": lambda key, digest: struct.pack(">I4s", 8 + len(key + digest), b"free") + key + digest,
    # One more entry of ModelProto.metadata_props (field 14), with its key (1) and value (2).
    ".onnx": lambda key, digest: _encode_protobuf_field(
        b"\x72", _encode_protobuf_field(b"\x0a", key) + _encode_protobuf_field(b"\x12", digest)
    ),
    **dict.fromkeys((".html", ".md"), lambda key, digest: b"\n<!-- %s %s -->\n" % (key, digest)),
    **dict.fromkeys((".tex", ".pdf"), lambda key, digest: b"%% %s %s\n" % (key, digest)),
}

# The start of each table's header -> the number of text columns before the numeric ones.
_CSV_LABEL_COUNTS = {
    b"method,dataset,image,S,wF,MAE,adpE,": 3,
    b"method,source,dataset,count,S,wF,MAE,adpE,": 3,
    b"dataset,method,other,images,measure,difference,low,high": 5,
}


def _encode_trailer(suffix: str, body: bytes | memoryview) -> bytes:
    return _TRAILER_ENCODERS[suffix](SIGNATURE_KEY, hashlib.sha256(body).hexdigest().encode())


def append_signature(path: Path) -> None:
    """Sign the complete file at ``path`` in place. Do nothing if its format has no field for a signature."""
    if path.suffix not in _TRAILER_ENCODERS:
        return
    with path.open("r+b") as file:
        body_size = file.seek(-len(_PNG_END) if path.suffix == ".png" else 0, os.SEEK_END)
        with mmap.mmap(file.fileno(), body_size, access=mmap.ACCESS_READ) as content, memoryview(content) as body:
            trailer = _encode_trailer(path.suffix, body)
        file.seek(body_size)
        file.write(trailer)


def is_unmodified_output(path: Path) -> bool:
    """Whether ``path`` is a regular file that we wrote and that has not been edited since."""
    if path.name.endswith(".onnx.data"):  # the external weights of a graph over 2 GB
        graph_path = path.with_suffix("")
        return is_unmodified_output(graph_path) and os.fsencode(path.name) in graph_path.read_bytes()
    return _match_content(path, lambda content: _is_recognized(path, content))


def _match_content(path: Path, predicate: Callable[[mmap.mmap], bool]) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return predicate(content)
    except (OSError, ValueError, csv.Error):  # unreadable, empty or not parsable
        return False


def _is_recognized(path: Path, content: mmap.mmap) -> bool:
    if path.suffix in _TRAILER_ENCODERS:
        body_size = len(content) - len(_encode_trailer(path.suffix, b""))
        with memoryview(content) as view, view[:body_size] as body:
            return content[body_size:] == _encode_trailer(path.suffix, body)
    return _is_score_file(content) or _is_score_table(content) or _is_journaled_table(path, content)


def _is_journaled_table(path: Path, content: mmap.mmap) -> bool:
    if path.suffix not in (".csv", ".json"):
        return False
    field = b'"table_digest":"%s"' % hashlib.sha256(content).hexdigest().encode()
    return _match_content(path.with_name(JOURNAL_NAME), lambda journal: journal.find(field) >= 0)


def _is_score_file(content: mmap.mmap) -> bool:
    if not re.match(rb'\{"format": "mmseg-cod-(scores|profile)", ', content):
        return False
    return json.dumps(json.loads(content[:])).encode() + b"\n" == content[:]


def _is_score_table(content: mmap.mmap) -> bool:
    """Whether ``content`` has one of our headers, LF line ends, and only numbers after the label columns."""
    label_count = next((count for start, count in _CSV_LABEL_COUNTS.items() if content[: len(start)] == start), None)
    if label_count is None or content.find(b"\r") >= 0:
        return False
    header, *rows = csv.reader(content[:].decode().splitlines())
    number = re.compile(r"(-?[\d.]+(e[-+]\d+)?|nan)?")
    return all(len(row) == len(header) and all(map(number.fullmatch, row[label_count:])) for row in rows)

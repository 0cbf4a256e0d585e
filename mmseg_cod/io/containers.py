"""Detecting a truncated video from the byte count that its container declares.

FFmpeg treats a premature end of file as a normal one. Frame counts and durations cannot tell the two apart, because
edit lists, variable frame rates and longer audio tracks make them disagree in intact files.
"""

import os
import struct
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO
from uuid import UUID

_ASF_FILE_PROPERTIES = UUID("8CABDCA1-A947-11CF-8EE4-00C00C205365").bytes_le
_EBML_SEGMENT = b"\x18\x53\x80\x67"
_HEADER_SIZE = 65536


def _read_at(file: BinaryIO, offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size).ljust(size, b"\0")


def _read_mp4_size(file: BinaryIO, file_size: int) -> int:
    """The end of the last top-level media box. Cameras append data that is not a valid box."""
    offset = media_end = 0
    while offset < file_size:
        size, box_type, large_size = struct.unpack(">I4sQ", _read_at(file, offset, 16))
        size = large_size if size == 1 else size
        if size < 8:  # 0 means "up to the end of the file"
            break
        offset += size
        if box_type in (b"mdat", b"moov", b"moof"):
            media_end = offset
    return media_end


def _read_avi_size(file: BinaryIO, file_size: int) -> int:
    end = 0
    while True:  # a file over 1 GB has several RIFF chunks
        offset = end + end % 2
        chunk_type, size = struct.unpack("<4sI", _read_at(file, offset, 8))
        if chunk_type != b"RIFF" or size == 0xFFFFFFFF:
            return end
        end = offset + 8 + size


def _read_matroska_size(file: BinaryIO, file_size: int) -> int:
    offset = _read_at(file, 0, _HEADER_SIZE).find(_EBML_SEGMENT) + len(_EBML_SEGMENT)
    varint = _read_at(file, offset, 9)
    length = 9 - varint[0].bit_length()
    unknown_size = (1 << 7 * length) - 1  # written by live recorders
    size = int.from_bytes(varint[:length], "big") & unknown_size
    return 0 if size == unknown_size else offset + length + size


def _read_asf_size(file: BinaryIO, file_size: int) -> int:
    offset = _read_at(file, 0, _HEADER_SIZE).find(_ASF_FILE_PROPERTIES)
    if offset < 0:
        return 0
    size, flags = struct.unpack("<40xQ40xI", _read_at(file, offset, 92))
    return 0 if flags & 1 else size  # the broadcast flag invalidates the size


def _read_transport_stream_size(file: BinaryIO, file_size: int) -> int:
    """``file_size`` rounded up to whole packets. M2TS puts a 4-byte timestamp before each sync byte."""
    header = _read_at(file, 0, _HEADER_SIZE)
    for packet_size, sync_offset in ((188, 0), (192, 4), (204, 0)):
        if header[sync_offset::packet_size].startswith(b"\x47" * 4):
            return file_size + -file_size % packet_size
    return 0


_SIZE_READERS: dict[str, Callable[[BinaryIO, int], int]] = {
    "mov": _read_mp4_size,
    "avi": _read_avi_size,
    "matroska": _read_matroska_size,
    "asf": _read_asf_size,
    "mpegts": _read_transport_stream_size,
}


def count_missing_bytes(path: Path, demuxer_name: str) -> int:
    """How much shorter ``path`` is than its container declares. 0 if the container declares no size."""
    read_size = _SIZE_READERS.get(demuxer_name.partition(",")[0])
    if read_size is None:
        return 0
    with path.open("rb") as file:
        file_size = file.seek(0, os.SEEK_END)
        return max(read_size(file, file_size) - file_size, 0)

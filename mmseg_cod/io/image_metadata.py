"""Removing the metadata for which Pillow rejects an image whose pixels are intact."""

import io
import re
import struct
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from PIL.PngImagePlugin import PngStream

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
# The ancillary chunks that affect the decoded pixels.
_PNG_PIXEL_CHUNKS = (b"tRNS", b"acTL", b"fcTL", b"fdAT")
_JPEG_METADATA_MARKERS = frozenset(range(0xE0, 0xEE))  # APP0 to APP13; APP14 specifies the color transform
_JPEG_EXIF_MARKER = 0xE1


def remove_invalid_png_chunks(file: BinaryIO) -> BinaryIO:
    """Return ``file``, or an in-memory copy without the metadata chunks that are corrupt or over Pillow's size limits.

    Pillow parses the chunks after the pixel data only while decoding, so all chunks are validated beforehand.
    """
    parser = PngStream(file)
    invalid_ranges = []
    file_size = file.seek(0, io.SEEK_END)
    start = len(PNG_SIGNATURE)
    while start + 12 <= file_size:
        file.seek(start)
        length, chunk_type = struct.unpack(">I4s", file.read(8))
        end = start + 12 + length
        if chunk_type == b"IEND" or end > file_size or not chunk_type.isalpha():
            break
        if chunk_type[:1].islower() and chunk_type not in _PNG_PIXEL_CHUNKS:
            has_valid_crc = zlib.crc32(chunk_type + file.read(length)).to_bytes(4, "big") == file.read(4)
            file.seek(start + 8)
            if not (has_valid_crc and _parse_png_chunk(parser, chunk_type, start + 8, length)):
                invalid_ranges.append((start, end))
        start = end
    file.seek(0)
    return io.BytesIO(_remove_ranges(file.read(), invalid_ranges)) if invalid_ranges else file


def iterate_copies_without_metadata(content: bytes) -> Iterator[BinaryIO]:
    """Yield copies of a JPEG or AVIF file with progressively less metadata. The EXIF orientation is removed last."""
    if content.startswith(b"\xff\xd8"):
        for markers in (_JPEG_METADATA_MARKERS - {_JPEG_EXIF_MARKER}, _JPEG_METADATA_MARKERS):
            ranges = [(start, end) for marker, start, end in _iterate_jpeg_segments(content) if marker in markers]
            yield io.BytesIO(_remove_ranges(content, ranges))
    elif content[4:8] == b"ftyp":
        # Decoders skip an item of unknown type. The orientation is a property of the image item, and remains.
        yield io.BytesIO(re.sub(rb"(infe.{8,10})Exif", rb"\1skip", content, count=1, flags=re.DOTALL))


def _parse_png_chunk(parser: PngStream, chunk_type: bytes, position: int, length: int) -> bool:
    """Return whether Pillow accepts the chunk."""
    try:
        parser.call(chunk_type, position, length)
    except AttributeError:  # an unknown chunk type, which Pillow skips
        return True
    except (ValueError, SyntaxError, IndexError, struct.error):
        return False
    return True


def _iterate_jpeg_segments(content: bytes) -> Iterator[tuple[int, int, int]]:
    """Yield (marker, start, end) for each segment before the first scan."""
    start = 2
    while start + 4 <= len(content) and content[start] == 0xFF and content[start + 1] != 0xDA:
        end = start + 2 + int.from_bytes(content[start + 2 : start + 4], "big")
        yield content[start + 1], start, end
        start = end


def _remove_ranges(content: bytes, ranges: list[tuple[int, int]]) -> bytearray:
    result = bytearray(content)
    for start, end in reversed(ranges):
        del result[start:end]
    return result

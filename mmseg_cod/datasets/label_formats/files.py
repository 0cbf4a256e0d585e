"""What the parsers share: decoding a label file, and finding the files that it names."""

import json
import os
import unicodedata
from array import array
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec

from mmseg_cod.io.errors import CODError
from mmseg_cod.io.image_frame import MAX_PIXELS, Size

MAX_BYTES = 2 * 10**9

Schema = TypeVar("Schema")
Side = Annotated[int, msgspec.Meta(ge=0)]


def read_label_text(path: Path) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, with or without a byte order mark."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise CODError(f"{path} is over the limit of {MAX_BYTES // 10**9} GB. Split it into several sets.")
        content = path.read_bytes()
        return content.decode(json.detect_encoding(content))
    except OSError as error:
        raise CODError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise CODError(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from None


def read_label_json(path: Path, schema: type[Schema], format_name: str) -> Schema:
    try:
        return msgspec.convert(json.loads(read_label_text(path)), schema, strict=False)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise CODError(f"{path} is not valid {format_name} JSON: {error}. Export it again.") from None


def has_json_keys(path: Path, *keys: str) -> bool:
    """Whether the file contains all ``keys``. It is not parsed, so that a damaged file reaches its parser's message."""
    with suppress(OSError), path.open("rb") as file:
        content = file.read(min(path.stat().st_size, MAX_BYTES)).replace(b"\0", b"")  # UTF-16 pads ASCII with NUL
        return all(f'"{key}"'.encode() in content for key in keys)
    return False


def parse_size(height: int | None, width: int | None, path: Path) -> Size | None:
    """The image size that the label file ``path`` states. Some tools write none, or 0."""
    if not height or not width:
        return None
    if height * width > MAX_PIXELS:
        raise CODError(f"{path} states a size of {width}x{height}, over the limit of {MAX_PIXELS:,} pixels.")
    return height, width


def pack_points(coordinates: Iterable[float]) -> bytes:
    return array("d", coordinates).tobytes()


def normalize_category(name: object) -> str:
    return unicodedata.normalize("NFC", str(name)).strip()


def split_foreign_path(path: str) -> list[str]:
    """The components of a path that was written on any operating system, without ``.`` and ``..``."""
    return [part for part in path.replace("\\", "/").split("/") if part not in ("", ".", "..")]


class PathResolver:
    """Finds the paths that a label file names below one directory, listing each subdirectory at most once.

    Such a path comes from another machine, so its longest existing tail counts, and case only breaks ties.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._listings: dict[Path, dict[str, list[str]]] = {}

    def resolve(self, foreign_path: str) -> Path | None:
        parts = split_foreign_path(foreign_path)
        return next(filter(None, (self.resolve_exactly(parts[start:]) for start in range(len(parts)))), None)

    def resolve_exactly(self, parts: list[str]) -> Path | None:
        path = self.directory
        for part in parts:
            names = self._list_names(path).get(_fold_name(part), [])
            if len(names) != 1 and part not in names:
                return None
            path /= part if part in names else names[0]
        return path

    def _list_names(self, directory: Path) -> dict[str, list[str]]:
        if directory not in self._listings:
            names = self._listings[directory] = {}
            with suppress(OSError):
                for name in os.listdir(directory):
                    names.setdefault(_fold_name(name), []).append(name)
        return self._listings[directory]


def _fold_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()

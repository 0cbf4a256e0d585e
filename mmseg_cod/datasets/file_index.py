"""Indexing a directory's images or masks by sample name, with MMSegmentation's optional suffixes."""

import unicodedata
from pathlib import Path
from typing import NamedTuple

from mmseg_cod.datasets.scan_cache import cache_scan, share_scans
from mmseg_cod.io.directories import ErrorHandler, InaccessiblePathError, list_files
from mmseg_cod.io.image_files import IMAGE_SUFFIXES


class Suffixes(NamedTuple):
    """What follows the sample name in a file name, such as ``.jpg`` or ``_mask.png``. None is any image suffix."""

    image: str | None = None
    mask: str | None = None


ANY_SUFFIXES = Suffixes()


def derive_sample_name(path: Path, directory: Path, suffix: str | None = None) -> str:
    """The path below ``directory``, with "/" and without ``suffix``, which defaults to the file's extension."""
    stem = path.name[: -len(suffix)] if suffix else path.stem
    return unicodedata.normalize("NFC", "/".join((*path.parts[len(directory.parts) : -1], stem)))  # macOS stores NFD


@cache_scan
def scan_files(directory: Path) -> tuple[list[Path], list[InaccessiblePathError]]:
    """The result of ``list_files``, and the errors that it reported."""
    errors: list[InaccessiblePathError] = []
    return list_files(directory, errors.append), errors


def replay_errors(errors: list[InaccessiblePathError], on_error: ErrorHandler | None) -> None:
    """Pass the errors of a cached scan to ``on_error``, or raise the first."""
    for error in errors:
        if on_error is None:
            raise error
        on_error(error)


@share_scans()
def index_images(
    directory: Path, suffix: str | None, on_error: ErrorHandler | None = None
) -> tuple[dict[str, Path], list[str]]:
    """The images that end in ``suffix`` by relative path without it, and an error for each duplicate name."""
    images, errors = _index_images(directory, suffix)
    replay_errors(scan_files(directory)[1], on_error)
    return images, list(errors)


@cache_scan
def _index_images(directory: Path, suffix: str | None) -> tuple[dict[str, Path], list[str]]:
    images: dict[str, Path] = {}
    errors = []
    for path in scan_files(directory)[0]:
        if path.suffix.lower() not in IMAGE_SUFFIXES or not path.name.lower().endswith((suffix or "").lower()):
            continue
        if images.setdefault(name := derive_sample_name(path, directory, suffix), path) != path:
            errors.append(f"{images[name]} and {path} have the same stem. Remove or rename one.")
    return images, errors


def index_masks(
    directory: Path, suffix: str | None, on_error: ErrorHandler | None = None
) -> tuple[dict[str, Path], list[str]]:
    """``index_images`` for masks. DUTS is distributed with JPEG files beside its PNG masks, which are skipped."""
    is_duts = any(name.upper().startswith("DUTS") for name in directory.absolute().parts[-2:])
    if not suffix and is_duts and any(directory.glob("*.png")):
        suffix = ".png"
    masks, errors = index_images(directory, suffix, on_error)
    hint = "" if suffix else " To read one format only, set --seg-map-suffix (seg_map_suffix in a config)."
    return masks, [error + hint for error in errors]

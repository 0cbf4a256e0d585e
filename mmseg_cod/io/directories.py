"""Listing the files of a directory tree, with links followed and inaccessible entries reported."""

import filecmp
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from mmseg_cod.io.errors import CODError
from mmseg_cod.io.image_files import IMAGE_SUFFIXES
from mmseg_cod.io.provenance import is_unmodified_output

# Trash, snapshot and metadata directories of operating systems and NAS devices.
_SYSTEM_DIRECTORY = re.compile(
    r"__MACOSX|lost\+found|System Volume Information|\$RECYCLE\.BIN|RECYCLER|Network Trash Folder|Temporary Items"
    r"|[#@]recycle|[#@~]snapshots?|@Recently-Snapshot|@eaDir|@tmp|@sharebin|@Transcode|@__thumb",
    re.IGNORECASE,
)


class InaccessiblePathError(CODError):
    """A broken link, or a file or directory that cannot be read."""

    path: Path


ErrorHandler = Callable[[InaccessiblePathError], object]


def ignore_error(error: CODError) -> None:
    """The ``ErrorHandler`` for a directory whose errors another traversal reports."""


def require_directory(directory: str | Path) -> Path:
    directory = Path(directory)
    if not directory.is_dir():
        raise CODError(
            f"{directory} {'is not a directory' if directory.exists() else 'does not exist'}. Check the path."
        )
    return directory


def list_subdirectories(directory: Path, on_error: ErrorHandler | None = None) -> list[Path]:
    return _scan_directory(directory, on_error)[0]


def list_files(directory: str | Path, on_error: ErrorHandler | None = None) -> list[Path]:
    """Every regular file below ``directory``, sorted, except hidden entries and system directories.

    A dangling link, a link loop or an unreadable directory raises ``CODError``, or is passed to ``on_error`` and
    skipped. A link to a directory that is being traversed is not followed, because its files are already listed.
    """
    return sorted(_walk_files(require_directory(directory), on_error, frozenset()))


def list_images(directory: str | Path, on_error: ErrorHandler | None = None) -> list[Path]:
    """The result of ``list_files``, filtered by ``IMAGE_SUFFIXES``."""
    return [path for path in list_files(directory, on_error) if path.suffix.lower() in IMAGE_SUFFIXES]


def index_images_by_name(
    directory: str | Path, on_error: ErrorHandler | None = None
) -> tuple[dict[str, Path], list[str]]:
    """The images below ``directory`` by relative path without suffix, and an error for each duplicate name."""
    directory = Path(directory)
    images: dict[str, Path] = {}
    errors = []
    for path in list_images(directory, on_error):
        relative = "/".join((*path.parts[len(directory.parts) : -1], path.stem))
        name = unicodedata.normalize("NFC", relative)  # macOS stores file names in NFD
        if images.setdefault(name, path) != path:
            errors.append(f"{images[name]} and {path} have the same stem. Remove or rename one.")
    return images, errors


def are_copies(paths: Sequence[Path], originals: Sequence[Path]) -> bool:
    """Whether ``paths`` is not empty, and each has the file name and the content of one of ``originals``."""
    by_name = defaultdict(list)
    for original in originals:
        by_name[original.name].append(original)
    return bool(paths) and all(
        any(path.samefile(original) or filecmp.cmp(path, original, shallow=False) for original in by_name[path.name])
        for path in paths
    )


def contains_only_outputs(directory: Path) -> bool:
    """Whether there are files below ``directory``, and all of them are unmodified outputs of this package."""
    paths = list_files(directory, ignore_error)
    return bool(paths) and all(map(is_unmodified_output, paths))


def _scan_directory(directory: Path, on_error: ErrorHandler | None) -> tuple[list[Path], list[Path]]:
    """The subdirectories and the regular files of ``directory``, each sorted, with links followed."""
    subdirectories, files, errors = [], [], []
    try:
        with os.scandir(directory) as iterator:
            entries = sorted(iterator, key=lambda entry: entry.name)
    except OSError as error:
        entries = []
        errors.append((directory, f"Cannot list {directory}: {error.strerror}. Fix its permissions, or move it away."))
    for entry in entries:
        if entry.name.startswith(".") or _SYSTEM_DIRECTORY.fullmatch(entry.name):
            continue
        path = directory / entry.name
        try:
            if entry.is_dir():
                subdirectories.append(path)
            elif entry.is_file():
                files.append(path)
            else:
                entry.stat()  # raises for a dangling link
        except OSError as error:
            kind = f"a broken link to {os.readlink(path)}" if os.path.islink(path) else "inaccessible"
            errors.append((path, f"{path} is {kind}: {error.strerror}. Fix or remove it."))
    for path, message in errors:
        path_error = InaccessiblePathError(message)
        path_error.path = path
        if on_error is None:
            raise path_error
        on_error(path_error)
    return subdirectories, files


def _walk_files(directory: Path, on_error: ErrorHandler | None, ancestors: frozenset[Path]) -> Iterator[Path]:
    resolved = directory.resolve()
    if resolved not in ancestors:
        subdirectories, files = _scan_directory(directory, on_error)
        yield from files
        for subdirectory in subdirectories:
            yield from _walk_files(subdirectory, on_error, ancestors | {resolved})

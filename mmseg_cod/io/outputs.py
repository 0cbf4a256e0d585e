"""Writing output files. Only our own unmodified outputs are replaced, and each is replaced atomically."""

import os
import shutil
import stat
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

from mmseg_cod.io.atomic_writes import PARTIAL_SUFFIX, name_os_errors
from mmseg_cod.io.errors import CODError
from mmseg_cod.io.provenance import append_signature, is_unmodified_output


def check_outputs(paths: Iterable[Path], option: str, inputs: Iterable[Path] = ()) -> None:
    """Raise ``CODError`` unless each of ``paths`` can be written without data loss. Nothing is created.

    ``option`` is the command-line option that sets ``paths``. No file in ``inputs`` may be replaced.
    """
    paths = list(paths)
    input_ids = {_get_file_id(path) for path in inputs} - {None}
    for path in paths:
        if _get_file_id(path) in input_ids:
            raise CODError(f"An output would replace the input {path}. Choose another {option}.")
    for directory in dict.fromkeys(path.parent for path in paths):
        _check_writable(directory, option)
    if conflicts := [f"{path} {reason}" for path in paths if (reason := _describe_conflict(path))]:
        remainder = f" ({len(conflicts)} output paths conflict)" if len(conflicts) > 1 else ""
        raise CODError(f"{conflicts[0]}{remainder}. Nothing was written. Move it, or choose another {option}.")


def check_replaceable(path: Path) -> None:
    """Repeat the ownership check just before replacing or deleting ``path``, which can change during a run."""
    if reason := _describe_conflict(path):
        raise CODError(f"{path} {reason}. Move it, or choose another output path.")


@contextmanager
def create_staging_directory(output_path: Path) -> Iterator[Path]:
    """Yield a hidden temporary directory on ``output_path``'s file system. An ``OSError`` names ``output_path``."""
    with name_os_errors(output_path):
        parent_directory = output_path if output_path.is_dir() else output_path.parent
        parent_directory.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(PARTIAL_SUFFIX, f".{_hash_name(output_path)}.", parent_directory) as directory:
            yield Path(directory)


def remove_staging_directories(output_paths: Iterable[Path]) -> None:
    """Delete the staging directories of ``output_paths`` that a killed process left."""
    name_hashes = {
        (directory, _hash_name(path))
        for path in output_paths
        for directory in ((path, path.parent) if path.is_dir() else (path.parent,))
    }
    for directory in {directory for directory, _ in name_hashes}:
        for path in directory.glob(f".*.*{PARTIAL_SUFFIX}"):
            if (directory, path.name.split(".")[1]) in name_hashes:
                shutil.rmtree(path, ignore_errors=True)


def _hash_name(path: Path) -> str:
    return f"{zlib.crc32(os.fsencode(path.name)):08x}"


@contextmanager
def stage_output(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to. If the block succeeds, that file is signed and replaces ``path``.

    Other files that the block writes beside it, such as ONNX external data, are moved too.
    """
    with create_staging_directory(path) as directory:
        yield directory / path.name
        append_signature(directory / path.name)
        commit_staged_files(directory, path.parent)


def commit_staged_files(staging_directory: Path, output_directory: Path) -> None:
    names = sorted(os.listdir(staging_directory))
    for name in names:
        check_replaceable(output_directory / name)
    output_directory.mkdir(exist_ok=True)
    for name in names:
        (staging_directory / name).replace(output_directory / name)


def write_output(path: Path, content: bytes) -> None:
    with stage_output(path) as staged_path:
        staged_path.write_bytes(content)


def remove_output(path: Path) -> None:
    """Delete a stale output of an earlier run, if it exists."""
    check_replaceable(path)
    path.unlink(missing_ok=True)


def _get_file_id(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        status = path.stat()
        return status.st_dev, status.st_ino
    return None


def _check_writable(directory: Path, option: str) -> None:
    existing_ancestor = next(path for path in (directory, *directory.parents) if os.path.lexists(path))
    try:
        with TemporaryFile(dir=existing_ancestor, buffering=0) as file:
            file.write(b"\0")
    except OSError as error:
        raise CODError(f"Cannot write to {existing_ancestor}: {error.strerror}. Choose another {option}.") from None


def _describe_conflict(path: Path) -> str | None:
    try:
        status = path.lstat()
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(status.st_mode):
        return "exists and is a directory, a link or a special file"
    if not status.st_mode & 0o222:
        return "exists and is read-only"
    if status.st_size and not is_unmodified_output(path):
        return "exists and is not an unmodified output of mmseg-cod"
    return None

"""Reading config files with ``mmseg_cod::`` bases, in any encoding that Python accepts, such as UTF-8 with a BOM."""

import os
import re
import tempfile
import tokenize
from pathlib import Path
from typing import Any

import mmengine
from mmengine.config import Config
from mmengine.utils import import_modules_from_strings

from mmseg_cod.cli.config_names import resolve_packaged_config
from mmseg_cod.cli.user_modules import append_module_directory
from mmseg_cod.io.errors import CODError

_PACKAGE_PREFIX = "mmseg_cod::"  # MMEngine resolves such a prefix only for OpenMMLab's own packages


def _list_bases(text: str, temporary_path: Path) -> list[str]:
    """Return the ``_base_`` entries of the config ``text``, by the steps of ``Config.fromfile``."""
    temporary_path.write_text(text, "utf-8")
    filename = str(temporary_path)
    Config._substitute_env_variables(filename, filename)
    Config._pre_substitute_base_vars(filename, filename)
    return Config._get_base_files(filename)


def _transcode_base(base: str, temporary_directory: str) -> str:
    if base.startswith(_PACKAGE_PREFIX):
        return str(resolve_packaged_config(base.removeprefix(_PACKAGE_PREFIX)))
    return base if "::" in base else str(_transcode_config(Path(base), temporary_directory))


def _transcode_config(path: Path, temporary_directory: str) -> Path:
    """Return ``path`` if MMEngine can read it and its bases, or else a copy in UTF-8 with resolved bases."""
    copy_path = Path(tempfile.mkdtemp(dir=temporary_directory), path.name)
    try:
        with tokenize.open(path) as file:
            text = re.sub(r"\{\{\s*fileDirname\s*\}\}", lambda _: path.parent.as_posix(), file.read())
        bases = _list_bases(text, copy_path)
    except (SyntaxError, ValueError) as error:
        reason = str(error).replace(f"There are syntax errors in config file {copy_path}: ", "")
        raise CODError(f"Cannot parse {path}: {reason}. Correct it, and save it as UTF-8.") from error
    # A base such as "mmseg::..." is in another package.
    original_bases = [base if "::" in base else os.path.abspath(path.parent / base) for base in bases]
    bases = [_transcode_base(base, temporary_directory) for base in original_bases]
    if file.encoding == "utf-8" and bases == original_bases:
        return path
    # MMEngine reads the first assignment to `_base_`, and removes all of them.
    copy_path.write_text(f"_base_ = {bases!r}\n{text}" if path.suffix == ".py" else text, "utf-8")
    if path.suffix != ".py" and bases:
        mmengine.dump(mmengine.load(copy_path) | {"_base_": bases}, copy_path)
    return copy_path


def _run_custom_imports(custom_imports: dict[str, Any], path: Path) -> None:
    if custom_imports.get("imports") != ["mmseg_cod.register"]:
        append_module_directory(path.parent)
        append_module_directory(".")
    try:
        import_modules_from_strings(**custom_imports)
    except ImportError as error:
        raise CODError(
            f"The custom_imports of {path} failed: {error.__context__ or error}. Put your modules beside the config "
            "or in the working directory, or add their directory to PYTHONPATH."
        ) from None


def read_config(path: str | Path) -> Config:
    """Read ``path`` and run its ``custom_imports``, which may be beside it or in the working directory."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        try:
            transcoded_path = _transcode_config(Path(os.path.abspath(path)), temporary_directory)
            cfg = Config.fromfile(transcoded_path, import_custom_modules=False)
        except (SyntaxError, NameError, UnicodeError) as error:
            raise CODError(f"{path} or one of its bases is not valid Python: {error}") from error
    if cfg.get("custom_imports"):
        _run_custom_imports(cfg.custom_imports, Path(path))
    return cfg

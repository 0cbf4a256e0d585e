"""The short names of the packaged configs, such as ``fsanet/res2net50_352``."""

import difflib
from pathlib import Path

from mmseg_cod.io.errors import CODError

_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
_WHEEL_DIRECTORY = _PACKAGE_DIRECTORY / ".mim/configs"
CONFIG_DIRECTORY = _WHEEL_DIRECTORY if _WHEEL_DIRECTORY.is_dir() else _PACKAGE_DIRECTORY.parent / "configs"
CONFIG_SUFFIXES = (".py", ".json", ".yml", ".yaml")


def list_packaged_configs() -> dict[str, Path]:
    """Map each short name to its file, including those under ``_base_/``."""
    paths = sorted(CONFIG_DIRECTORY.rglob("*.py"))
    return {path.relative_to(CONFIG_DIRECTORY).with_suffix("").as_posix(): path for path in paths}


def resolve_packaged_config(name: str) -> Path:
    """Return the file of a short name, which may end in ``.py``."""
    paths, short_name = list_packaged_configs(), name.removesuffix(".py")
    if short_name not in paths:
        nearest_names = difflib.get_close_matches(short_name, paths, n=1)
        hint = f"The nearest name is {nearest_names[0]}. " if nearest_names else ""
        raise CODError(f"{name} is not a file or the name of a packaged config. {hint}`mmseg-cod configs` lists them.")
    return paths[short_name]


def resolve_config(name: str) -> Path:
    """Return ``name`` if it is an existing file, or else the packaged config of that name."""
    return Path(name) if Path(name).is_file() else resolve_packaged_config(name)

"""``--import``: importing the user's modules, which register the components that a checkpoint names."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from mmseg_cod.cli.process import suspend_garbage_collection
from mmseg_cod.io.errors import CODError


def add_import_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--import",
        dest="imports",
        action="append",
        default=[],
        metavar="MODULE",
        help="a module name or a .py file that registers your own components (repeatable)",
    )


def append_module_directory(directory: str | Path) -> None:
    """Make the modules in ``directory`` importable. It comes last, so that its files shadow no library."""
    if (entry := os.path.abspath(directory)) not in sys.path:
        sys.path.append(entry)


def _import_file(path: Path) -> None:
    """Import ``path`` under its stem, so that a config's ``custom_imports`` does not register it a second time."""
    if not path.is_file():
        raise CODError(f"--import {path} is not a file. Check the path.")
    append_module_directory(path.parent)
    spec = find_spec(path.stem) if "." not in path.stem else None
    if spec is None or spec.origin is None or Path(spec.origin).resolve() != path.resolve():
        raise CODError(f"--import {path}: the name {path.stem!r} has a dot or belongs to another module. Rename it.")
    import_module(path.stem)


def _import_by_name(name: str) -> None:
    error = CODError(f"--import {name}: no such module is installed or in {Path.cwd()}. Pass the path of its .py file.")
    if not all(name.split(".")):
        raise error
    append_module_directory(".")
    try:
        import_module(name)
    except ModuleNotFoundError as cause:
        if not f"{name}.".startswith(f"{cause.name}."):  # an import inside the module failed
            raise
        raise error from None


def import_user_modules(names: Sequence[str]) -> None:
    for name in names:
        with suspend_garbage_collection():
            if name.endswith(".py"):
                _import_file(Path(name).expanduser())
            else:
                _import_by_name(name)

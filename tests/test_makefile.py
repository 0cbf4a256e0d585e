"""Which interpreter `make install` selects. Package installation is replaced by `echo`."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="requires make")
VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


@pytest.fixture
def run_make(tmp_path, pytestconfig):
    shutil.copy(pytestconfig.rootpath / "Makefile", tmp_path)
    (tmp_path / "pyproject.toml").touch()
    (tmp_path / ".python-version").write_text("3.99\n")
    environment = {"PATH": f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}"}

    def run_install(*arguments):
        command = ["make", "install", "PIP_INSTALL=echo installing", *arguments]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    return run_install


@pytest.mark.parametrize("is_pinned_version_installed", [True, False])
def test_pinned_version_is_preferred_to_python3(tmp_path, run_make, is_pinned_version_installed):
    run_python = f'exec "{sys.executable}" "$@"'
    if is_pinned_version_installed:
        write_script(tmp_path / "bin/python3.99", run_python)
        write_script(tmp_path / "bin/python3", "exit 1")
    else:  # like pyenv's shim, which fails where .python-version names a missing version
        write_script(tmp_path / "bin/python3", f"test ! -e .python-version && {run_python}")
    assert f'"{Path(sys.executable).resolve()}" -m venv' in run_make("--dry-run").stdout


def test_stale_environment_is_renamed_and_requested_interpreter_is_kept(tmp_path, run_make):
    write_script(tmp_path / ".venv/bin/python", "echo 3.9")
    for name in ("pyvenv.cfg", "installed"):
        (tmp_path / ".venv" / name).touch()
    assert "installing" in run_make(f"PYTHON={sys.executable}").stdout
    assert f"version = {VERSION}." in (tmp_path / ".venv/pyvenv.cfg").read_text()
    assert len(list(tmp_path.glob(".venv-stale-*/bin/python"))) == 1

    write_script(tmp_path / "bin/python3.99", "echo 3.99")
    result = run_make()
    assert result.returncode == 0 and "installing" not in result.stdout


def test_missing_interpreter_is_reported(run_make):
    assert "Cannot run python-missing. Set PYTHON" in run_make("PYTHON=python-missing").stderr

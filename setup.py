"""Puts configs/ and tools/ into the wheel as mmseg_cod/.mim, where OpenMMLab packages keep them.

Everything else is in pyproject.toml.
"""

import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithMim(build_py):
    def run(self) -> None:
        super().run()
        mim = Path(self.build_lib, "mmseg_cod", ".mim")
        shutil.rmtree(mim, ignore_errors=True)
        for folder in ("configs", "tools"):
            shutil.copytree(folder, mim / folder, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy("model-index.yml", mim)


setup(cmdclass={"build_py": BuildWithMim})

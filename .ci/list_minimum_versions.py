"""Print one requirement per runtime dependency that pins the release series of its lower bound in pyproject.toml."""

import sys
from pathlib import Path

import tomllib

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))["project"]
extras = project["optional-dependencies"]
for requirement in project["dependencies"] + extras["torch"] + extras["formats"] + extras["score"]:
    name, separator, version = requirement.partition(">=")
    if not separator:
        sys.exit(f"The requirement {requirement!r} in pyproject.toml has no lower bound. Add '>=VERSION'.")
    print(f"{name}=={version}.*")

"""The project's version, for the commands' `--version`."""

import tomllib
from importlib import metadata
from pathlib import Path


def project_version() -> str:
    """Read it from pyproject.toml in a clone, which need not be installed, and otherwise from pip's record."""
    project_file = Path(__file__).parents[1] / "pyproject.toml"
    if project_file.is_file():
        return str(tomllib.loads(project_file.read_text(encoding="utf-8"))["project"]["version"])
    return metadata.version("ngraph-compiler")

"""The project's version, for the commands' `--version`."""

import tomllib
from importlib import metadata
from pathlib import Path


def project_version() -> str:
    """Return the version in a clone's pyproject.toml, or else the one that pip installed."""
    project_file = Path(__file__).parents[1] / "pyproject.toml"
    if project_file.is_file():
        return str(tomllib.loads(project_file.read_text(encoding="utf-8"))["project"]["version"])
    return metadata.version("ngraph-compiler")

"""Print requirements from pyproject.toml, so that the Makefile need not list them again.

`core` gives the dependencies as they are written. `lowest` pins each package that has a lower bound, in the
build, the core or an extra, to that bound.
"""

import argparse
import re
import tomllib
from pathlib import Path

PYPROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text(encoding="utf-8"))


def name_of(requirement):
    return re.match(r"[\w.-]+", requirement)[0]


def core(pyproject=PYPROJECT):
    return pyproject["project"]["dependencies"]


def lowest(pyproject=PYPROJECT):
    requirements = [*pyproject["build-system"]["requires"], *core(pyproject)]
    for extra in pyproject["project"]["optional-dependencies"].values():
        requirements += extra
    pins = []
    for requirement in requirements:
        versions, semicolon, marker = requirement.partition(";")
        if bound := re.search(r"[>~]=\s*([\w.]+)", versions):
            pins.append(f"{name_of(requirement)}=={bound[1]}{semicolon}{marker}")
    return pins


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["core", "lowest"])
    parser.add_argument("--without", action="append", default=[], metavar="PACKAGE")
    args = parser.parse_args()
    for requirement in core() if args.kind == "core" else lowest():
        if name_of(requirement) not in args.without:
            print(requirement)


if __name__ == "__main__":
    main()

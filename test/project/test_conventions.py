"""Rules about which files may import which. The layers have their test in test_structure.py."""

import ast
import re
import tomllib
from functools import cache

from paths import HELPERS, ROOT, TESTS

FOLDERS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["package-dir"]
SOURCES = {
    ".".join([package, *path.relative_to(ROOT / folder).with_suffix("").parts]).removesuffix(
        ".__init__"
    ): path
    for package, folder in FOLDERS.items()
    for path in sorted((ROOT / folder).rglob("*.py"))
}
"""The path of each module of the project, by its dotted name."""


@cache
def imports_in(path):
    """Return the dotted name of all that a file imports, anywhere in it. `from a import b` gives `a.b`."""
    names = []
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return names


def offences(files, is_forbidden):
    """Return a line for each import that `is_forbidden(importer, imported)` in some files, given by name."""
    return [
        f"{importer} imports {imported}"
        for importer, path in files.items()
        for imported in imports_in(path)
        if is_forbidden(importer, imported)
    ]


def test_no_pass_imports_another():
    """What two passes share belongs in a module that defines no pass. A pass may be a whole package."""
    defines_a_pass = re.compile(r"^class \w+\(Pass\):", re.MULTILINE)
    passes = [
        name for name, path in SOURCES.items() if defines_a_pass.search(path.read_text(encoding="utf-8"))
    ]
    assert "ngraph.transforms.axes.canonicalize" in passes

    def pass_of(name):
        return next((each for each in passes if f"{name}.".startswith(f"{each}.")), None)

    files = {name: path for name, path in SOURCES.items() if pass_of(name)}
    assert not offences(files, lambda importer, imported: pass_of(imported) not in (None, pass_of(importer)))


def test_the_cpu_and_gpu_folders_do_not_import_each_other():
    def crosses(importer, imported):
        return {"cpu", "gpu"} <= {*importer.split("."), *imported.split(".")}

    assert not offences(SOURCES, crosses)


def test_helpers_and_fuzzers_import_no_test():
    paths = [*HELPERS.glob("*.py"), *(TESTS / "fuzz").glob("*.py")]
    files = {path.name: path for path in paths if not path.name.startswith("test_")}
    assert not offences(files, lambda _, imported: imported.startswith(("test_", "test.", "conftest")))


def test_only_the_third_party_package_imports_what_another_library_keeps_private():
    def is_private(_, imported):
        parts = imported.split(".")
        return parts[0] != "ngraph" and any(re.match("_[^_]", part) for part in parts)

    files = {
        name: path for name, path in SOURCES.items() if not name.startswith("ngraph.support.third_party.")
    }
    assert not offences(files, is_private)

"""Identifies this compiler, for the cache's keys, by its source files and the libraries that it uses.

This runs at every warm start, so it imports nothing that it describes.
"""

import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from ngraph.support import IMPORTED_AT
from ngraph.support.hashing import digest_of
from ngraph.support.platform.filesystem import last_change_ns

_COMPILER_LIBRARIES = ("llvmlite", "ml_dtypes", "numpy", "ordered_set", "xdsl")
_FILE_READING_LIBRARIES = ("google.protobuf", "h5py", "onnx", "safetensors", "tensorboard")
_LIBRARIES = _COMPILER_LIBRARIES + _FILE_READING_LIBRARIES
_SOURCE_SUFFIXES = (".py", ".pyc", ".ll")
"""The files that decide what is compiled. CUDA headers are left out: a GPU's code is keyed by its text."""
_SEARCH_PATH: Sequence[str] = sys.modules["ngraph"].__path__
"""The package's own folder and, in a clone, the root of the repository, where the subpackages lie."""


@cache
def compiler_version() -> str:
    """Return a digest of ngraph's own source, and of how each library was installed."""
    installations = [_installation(library) for library in _LIBRARIES]
    parts = [ascii(installations).encode()]
    for path in _source_files():
        with suppress(FileNotFoundError), open(path, "rb", buffering=0) as file:
            parts.append(os.fsencode(os.path.basename(path)) + b"\0" + file.read())
    if not is_as_imported():
        # What was read may not be what this process runs, so the process gets a version of its own.
        return os.urandom(16).hex()
    return digest_of(parts)


def is_as_imported() -> bool:
    """Tell whether no source file or library has changed since ngraph was imported.

    After an edit or an upgrade, some of this process's modules may be old and others new.
    """
    library_files = filter(None, map(_library_file, _LIBRARIES))
    try:
        changes = [last_change_ns(path) for path in (*_source_files(), *library_files)]
    except OSError:
        return False
    now = time.time_ns()  # A time in the future comes from another machine's clock, and tells nothing.
    return not any(IMPORTED_AT < change <= now for change in changes)


def _source_files() -> Iterator[str]:
    """Yield the paths of the package's own modules and then of its subpackages' files, in a fixed order."""
    package_folder = _SEARCH_PATH[0]
    yield from _sources_among(package_folder, _names_in(package_folder))
    for subpackage in _subpackage_folders():
        for folder, subfolders, files in os.walk(subpackage):
            subfolders[:] = sorted(set(subfolders) - {"__pycache__"})
            yield from _sources_among(folder, sorted(files))


def _subpackage_folders() -> Iterator[str]:
    """Yield the folders on the search path that have an `__init__`, as a clone's test/ and build/ do not."""
    for parent in _SEARCH_PATH:
        for name in _names_in(parent):
            folder = os.path.join(parent, name)
            # In a clone, the package's own folder lies in the root, but is not one of its subpackages.
            if not name.isidentifier() or folder in _SEARCH_PATH:
                continue
            init = os.path.join(folder, "__init__")
            if os.path.isfile(f"{init}.py") or os.path.isfile(f"{init}.pyc"):
                yield folder


def _sources_among(folder: str, names: list[str]) -> Iterator[str]:
    for name in names:
        if name.endswith(_SOURCE_SUFFIXES) and not name.startswith("."):
            yield f"{folder}{os.sep}{name}"


@cache
def _library_file(library: str) -> str | None:
    """Return the path of a library's top module, or None if the library is not installed."""
    try:
        spec = find_spec(library)
    except (ImportError, ValueError):  # Its parent package is missing, or a mock stands in for it.
        return None
    if spec and spec.origin and os.path.isfile(spec.origin):
        return spec.origin
    return None


def _installation(library: str) -> object:
    """Return plain data that changes with a library's version, or None if the library is not installed.

    Asking `importlib.metadata` would take a tenth of a warm start. An upgrade changes the size or the time of
    the top module. Where a container image gives all files one time, the name of the `.dist-info` tells.
    """
    top_module = _library_file(library)
    if top_module is None:
        return None
    status = os.stat(top_module)
    components = library.split(".")
    site_packages = Path(top_module).parents[len(components)]
    dist_infos = [name for name in _names_in(site_packages) if name.startswith(f"{components[-1]}-")]
    return top_module, status.st_size, status.st_mtime_ns, dist_infos


@cache
def _names_in(folder: str | Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []

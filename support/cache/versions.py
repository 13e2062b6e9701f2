"""What identifies this compiler, for the cache's keys. Nothing that it describes is imported."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from ngraph.support import IMPORTED_AT
from ngraph.support.hashing import digest_of

_LIBRARIES = (
    *("llvmlite", "ml_dtypes", "numpy", "ordered_set", "xdsl"),
    *("google.protobuf", "h5py", "onnx", "safetensors", "tensorboard"),  # They read models' files.
)
_LAYERS = ("support", "dialects", "transforms", "backends", "runtime", "frontends", "ngraph", "graph")
_ROOT = Path(__file__).parents[2]


@cache
def compiler_version() -> str:
    """A digest of our own source, and of how each library was installed."""
    parts = [ascii(list(map(_installation, _LIBRARIES))).encode()]
    for path in _sources():
        with suppress(FileNotFoundError), open(path, "rb", buffering=0) as file:
            parts.append(os.fsencode(os.path.basename(path)) + b"\0" + file.read())
    # What was read may not be what this process runs, and then no other is like it.
    return digest_of(parts) if is_as_imported() else os.urandom(16).hex()


def is_as_imported() -> bool:
    """Not after an edit or an upgrade, since when some modules may be old and others new."""
    paths = [*_sources(), *filter(None, map(_origin, _LIBRARIES))]
    try:
        changes = [os.stat(path).st_ctime_ns for path in paths]
    except OSError:
        return False
    now = time.time_ns()  # A later time is another machine's, and tells nothing.
    return not any(IMPORTED_AT < change <= now for change in changes)


def _sources() -> Iterator[str]:
    """A GPU's code is kept by its whole text, so its headers need not be here."""
    yield from sorted(map(str, _ROOT.glob("[!.]*.py")))  # Once installed, the facade lies beside the layers.
    for layer in _LAYERS:
        for folder, inner, files in os.walk(_ROOT / layer):
            inner[:] = sorted(set(inner) - {"__pycache__"})
            names = (name for name in files if name.endswith((".py", ".pyc", ".ll")) and name[0] != ".")
            yield from (f"{folder}/{name}" for name in sorted(names))


@cache
def _origin(library: str) -> str | None:
    with suppress(ImportError, ValueError):  # Its parent is missing, or something stands in for it.
        if (spec := find_spec(library)) and spec.origin and os.path.isfile(spec.origin):
            return spec.origin
    return None


def _installation(library: str) -> object:
    """Asking `importlib.metadata` would take a tenth of a start.

    Another version replaces its first file. Where an image gives all files one time, the record's name tells.
    """
    if not (origin := _origin(library)):
        return None
    status, parts = os.stat(origin), library.split(".")
    records = [
        name for name in _names_in(Path(origin).parents[len(parts)]) if name.startswith(f"{parts[-1]}-")
    ]
    return origin, status.st_size, status.st_mtime_ns, records


@cache
def _names_in(folder: Path) -> list[str]:
    with suppress(OSError):
        return sorted(os.listdir(folder))
    return []

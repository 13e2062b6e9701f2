"""What identifies this compiler, for the cache's keys. Nothing that it describes is imported."""

import hashlib
import os
from functools import cache
from importlib.util import find_spec
from pathlib import Path

_LIBRARIES = ("llvmlite", "ml_dtypes", "numpy", "onnx", "xdsl")
_LAYERS = ("support", "dialects", "transforms", "backends", "runtime", "frontends")


@cache
def compiler_version() -> str:
    """A digest of our own source, and of how each library was installed."""
    digest = hashlib.sha256(repr(list(map(_installation, _LIBRARIES))).encode())
    root = Path(__file__).parents[1]
    for layer in (*_LAYERS, "ngraph"):
        for folder, inner, files in os.walk(root / layer):
            inner[:] = sorted(set(inner) - {"__pycache__"})
            for name in sorted(name for name in files if name.endswith((".py", ".ll")) and name[0] != "."):
                with open(os.path.join(folder, name), "rb", buffering=0) as file:
                    digest.update(name.encode() + b"\0" + file.read())
    for path in sorted(root.glob("*.py")):  # Once installed, the facade's files lie beside the layers.
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _installation(library: str) -> tuple[str, int, int] | None:
    """Any other version replaces this file. Asking `importlib.metadata` would take a tenth of a start."""
    spec = find_spec(library)
    if spec is None or spec.origin is None:
        return None
    status = os.stat(spec.origin)
    return spec.origin, status.st_size, status.st_mtime_ns

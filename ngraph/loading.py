"""`ng.load`: telling what a source is, and handing it to its reader."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ngraph.dialects.text import decode
from ngraph.graph.models import Model
from ngraph.runtime import model
from ngraph.runtime.signature import Shapes
from ngraph.runtime.text_format import load_text
from ngraph.sources import Source, as_path, checked_outputs, checked_shapes, is_torch_module
from ngraph.support.errors import ArgumentError, NGraphError
from ngraph.support.files import read_bytes
from ngraph.support.stamps import depends_on

_FORMATS_NOT_READ = {
    ".pb": "TensorFlow",
    ".h5": "Keras",
    ".hdf5": "Keras",
    ".keras": "Keras",
    ".pt": "PyTorch",
    ".pth": "PyTorch",
}


def load(source: Source, outputs: str | Sequence[str] | None = None, shapes: Shapes | None = None) -> Model:
    """Read a model: a `.mlir` or `.onnx` file, IR text, or an ONNX model in memory.

    `outputs` names the tensors to return, which may be any in the model. `shapes` gives lengths for
    inputs by name, as in `{"ids": (None, 128)}`: a number fixes a length, and None or a name frees it.
    """
    if isinstance(source, Model):
        if outputs is not None or shapes:
            raise ArgumentError("outputs= and shapes= apply as a model is loaded; pass them to ng.load")
        return source
    return Model(_read(source, checked_outputs(outputs), checked_shapes(shapes or {})))


def _read(source: Any, names: list[str] | None, lengths: Shapes) -> model.Model:
    if path := as_path(source):
        depends_on(path)
        return _load_bytes(read_bytes(path), path, names, lengths)
    if isinstance(source, str):
        return model.Model(load_text(source.removeprefix("\ufeff"), None, names, lengths))
    if isinstance(source, bytes):
        return _load_bytes(source, None, names, lengths)
    if "onnx" in sys.modules and isinstance(source, sys.modules["onnx"].ModelProto):
        return _load_bytes(source.SerializeToString(), None, names, lengths, ".onnx")
    if is_torch_module(source):
        raise ArgumentError(
            f"{type(source).__name__} is a PyTorch module, which must be run to be read: "
            "call ng.compile(module, example_inputs=...)"
        )
    raise ArgumentError(f"cannot load a {type(source).__name__}; pass a path, IR text or an onnx.ModelProto")


def _load_bytes(
    data: bytes, path: Path | None, outputs: list[str] | None, shapes: Shapes, suffix: str = ""
) -> model.Model:
    source = str(path or "<bytes>")
    suffix = path.suffix.lower() if path else suffix
    if not data:
        raise NGraphError(f"{source} is empty")
    if data.startswith(b"version https://git-lfs"):
        raise NGraphError(f"{source} is a Git LFS pointer, not the model; fetch the file with `git lfs pull`")
    if suffix not in (".mlir", ".onnx"):
        if suffix in _FORMATS_NOT_READ:
            raise NGraphError(
                f"{source}: {_FORMATS_NOT_READ[suffix]} files cannot be read; export the model to ONNX"
            )
        # An ONNX file opens with its IR version, which is field 1.
        suffix = (
            ".onnx" if data.startswith(b"\x08") else ".mlir" if b"func" in data.replace(b"\0", b"") else ""
        )
    if suffix == ".mlir":
        return model.Model(load_text(decode(data, source), path, outputs, shapes))
    if suffix == ".onnx":
        from ngraph.frontends.onnx.importer import load_onnx

        return load_onnx(data, path, outputs, shapes)
    raise NGraphError(f"{source} is neither an ONNX model nor ngraph IR")

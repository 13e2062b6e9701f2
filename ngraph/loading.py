"""`ng.load`: telling what a source is, and handing it to its reader."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from ngraph.dialects.text.io import decode
from ngraph.frontends.graph.models import Model
from ngraph.runtime import model
from ngraph.runtime.formats.mlir_file import load_text
from ngraph.runtime.formats.ngraph_file import read_saved
from ngraph.runtime.formats.sealed_file import START
from ngraph.runtime.signature import Shapes
from ngraph.sources import Source, as_path, checked_outputs, checked_shapes, is_torch_module
from ngraph.support.cache.dependencies import open_recorded, record_file, record_path
from ngraph.support.errors import ArgumentError, NGraphError
from ngraph.support.files import read_bytes, refuse_stand_in
from ngraph.support.platform.forks import forks_deferred

_FORMATS = {
    ".mlir": "ir",
    ".ngraph": "saved",
    ".onnx": "onnx",
    **dict.fromkeys((".pb", ".pbtxt", ".meta"), "tensorflow"),
    **dict.fromkeys((".h5", ".hdf5", ".keras"), "keras"),
    **dict.fromkeys((".pt", ".pth"), "pytorch"),
}
_SAVED_MODELS = ("saved_model.pb", "saved_model.pbtxt")
_ARCHIVES = {
    "zip": rb"PK\x03\x04",
    "gzip": rb"\x1f\x8b\x08",
    "bzip2": rb"BZh\d1AY",
    "xz": rb"\xfd7zXZ",
    "Zstandard": rb"\x28\xb5\x2f\xfd",
    "tar": rb"(?s).{257}ustar(\x0000|  \0)",
}
_SIGNATURES = {
    # Its IR version, which is field 1, and then another of its fields. A SavedModel has 1 there.
    "onnx": rb"\x08[\x02-\x7f][\x12\x1a\x22\x28\x32\x3a\x42]",
    # A node: in binary, field 1 of field 1 is the name, and the op follows.
    "tensorflow": rb"\n[\x80-\xff]*[\x01-\x7f]\n[\x80-\xff]*[\x01-\x7f][\w./-]+\x12"
    rb"|(\xef\xbb\xbf)?(?:\s|#.*+)*+node\s*:?\s*\{",
    "ir": rb"(\xef\xbb\xbf)?(?:\s|//.*+)*+(builtin\.module|func\.func)\b",
    **_ARCHIVES,
}


def load(source: Source, outputs: str | Sequence[str] | None = None, shapes: Shapes | None = None) -> Model:
    """Read a model: IR, `.ngraph`, or an ONNX, TensorFlow or Keras model, from a file or from memory.

    `outputs` names the tensors to return, which may be any in the model. `shapes` gives lengths for
    inputs by name, as in `{"ids": (None, 128)}`: a number fixes a length, and None or a name frees it.
    """
    if isinstance(source, Model):
        if outputs is not None or checked_shapes(shapes):
            raise ArgumentError("outputs= and shapes= apply as a model is loaded; pass them to ng.load")
        return source
    with forks_deferred():
        return Model(_read(source, checked_outputs(outputs), checked_shapes(shapes)))


def _read(source: Any, names: list[str] | None, lengths: Shapes) -> model.Model:
    if path := as_path(source):
        return load_path(path, names, lengths, str(path))
    if isinstance(source, str):
        return model.Model(load_text(source.removeprefix("\ufeff"), None, names, lengths))
    if isinstance(source, bytes):
        return _load_bytes(source, "<bytes>", None, names, lengths)
    if kind := {"ModelProto": "onnx", "GraphDef": "tensorflow"}.get(type(source).__name__):
        return _load_bytes(source.SerializeToString(), f"<{kind} model>", None, names, lengths, kind)
    packages = {base.__module__.partition(".")[0] for base in type(source).__mro__}
    if packages & {"keras", "tf_keras"} and hasattr(source, "save"):
        from ngraph.frontends.keras.importer import saved_bytes

        return _load_bytes(saved_bytes(source), "<keras model>", None, names, lengths, "keras")
    if "tensorflow" in packages and (callable(source) or hasattr(source, "signatures")):
        from ngraph.frontends.tensorflow.tracing import load_traced

        return load_traced(source, "<tensorflow function>", names, lengths)
    if is_torch_module(source):
        raise ArgumentError(
            f"{type(source).__name__} is a PyTorch module, which must be run to be read: "
            "call ng.compile(module, example_inputs=...)"
        )
    raise ArgumentError(
        f"cannot load a {type(source).__name__}; pass a path, IR text, or an ONNX, TensorFlow or Keras model"
    )


def load_path(path: Path, outputs: list[str] | None, shapes: Shapes, source: str) -> model.Model:
    """Read a model's file or folder. `source` is what messages call it."""
    if path.name in _SAVED_MODELS or any(_holds(path, name) for name in _SAVED_MODELS):
        from ngraph.frontends.tensorflow.tracing import load_saved_model

        # TensorFlow reads its files out of our sight, so the cache knows it by its program alone.
        folder = path.parent if path.name in _SAVED_MODELS else path
        record_path(folder)
        return load_saved_model(folder, outputs, shapes)
    if _holds(path, "model.weights.h5"):
        from ngraph.frontends.keras.importer import load_keras

        return load_keras(path, source, outputs, shapes)
    if os.path.isdir(path):
        raise NGraphError(
            f"{source} is a folder, with neither a SavedModel's saved_model.pb nor a Keras model's "
            "model.weights.h5; name the model's file"
        )
    record_path(path)
    kind = _FORMATS.get(path.suffix.lower(), "")
    if kind == "saved" and os.path.isfile(path):  # Its weights go straight to their arrays.
        with suppress(OSError), open_recorded(path) as file:  # Reading it whole, below, reports any failure.
            if START.match(file.peek()):
                return _load_saved(file, source, outputs, shapes)
    data = read_bytes(path)
    record_file(path, data)
    return _load_bytes(data, source, path, outputs, shapes, kind)


def _holds(folder: Path, name: str) -> bool:
    if not os.path.isdir(folder):
        return False
    record_path(folder / name)
    return os.path.isfile(folder / name)


def _load_saved(file: BinaryIO, source: str, outputs: list[str] | None, shapes: Shapes) -> model.Model:
    program, specs, calls = read_saved(file, source, outputs, shapes)
    return model.Model(program, outputs=specs, variables=program.state, calls=calls)


def _kind(data: bytes, named: str) -> str:
    """A plain signature goes before what the file's name says, and that before a guess."""
    if START.match(data):  # First, since the size that it opens with may look like any other's start.
        return "saved"
    is_zip = data.startswith(b"PK")
    if is_zip and b"/data.pkl" in data[:1024]:
        return "pytorch"
    if data.startswith(b"\x89HDF") or (is_zip and (named == "keras" or b"config.json" in data[:4096])):
        return "keras"
    for kind, start in _SIGNATURES.items():
        if re.match(start, data):
            return kind
    if named:
        return named
    if data.startswith(b"\x08"):
        return "onnx"
    return "ir" if b"func" in data.replace(b"\0", b"") else ""


def _load_bytes(
    data: bytes, source: str, path: Path | None, outputs: list[str] | None, shapes: Shapes, kind: str = ""
) -> model.Model:
    refuse_stand_in(data, source)
    match _kind(data, kind):
        case "ir":
            return model.Model(load_text(decode(data, source), path, outputs, shapes))
        case "saved":
            return _load_saved(io.BytesIO(data), source, outputs, shapes)
        case "onnx":
            from ngraph.frontends.onnx.importer import load_onnx

            return load_onnx(data, path, outputs, shapes, source)
        case "tensorflow":
            from ngraph.frontends.tensorflow.files import File, parse
            from ngraph.frontends.tensorflow.importer import load_graph

            return load_graph(File(parse(data, source), source), outputs, shapes)
        case "keras":
            from ngraph.frontends.keras.importer import load_keras

            return load_keras(data, source, outputs, shapes)
        case "pytorch":
            raise NGraphError(f"{source}: PyTorch files cannot be read; export the model to ONNX")
        case archive if archive in _ARCHIVES:
            raise NGraphError(f"{source} is a {archive} archive; unpack it, and load the model that is in it")
    raise NGraphError(f"{source} is neither ngraph IR nor an ONNX, TensorFlow, Keras or .ngraph model")

"""`ng.load`, which hands a source to the importer for its format. Each importer is imported on first use."""

from __future__ import annotations

import io
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from ngraph.dialects.text.io import decode
from ngraph.file_formats import Format, detect_format, format_by_extension
from ngraph.frontends.common.input_shapes import checked_shapes, read_with_shapes
from ngraph.options import checked_outputs
from ngraph.runtime.formats.mlir_file import load_text
from ngraph.runtime.formats.ngraph_file import read_saved
from ngraph.runtime.model import Model as RuntimeModel
from ngraph.runtime.signature import Shapes, ShapesOrLengths
from ngraph.sources import Source, as_path, is_torch_module
from ngraph.support.cache.dependencies import open_recorded, record_file, record_path
from ngraph.support.errors import ArgumentError, NGraphError
from ngraph.support.files import read_bytes, refuse_placeholder_file
from ngraph.support.platform.forks import forks_deferred

if TYPE_CHECKING:
    from ngraph.model import Model

_SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
_PROTOBUF_CLASSES = {"ModelProto": Format.ONNX, "GraphDef": Format.TENSORFLOW}


def load(
    source: Source,
    outputs: str | Sequence[str] | None = None,
    shapes: ShapesOrLengths | None = None,
    *,
    example_inputs: object = None,
) -> Model:
    """Read a model, and return it as a `Model` to compile, save or call in a graph.

    source: a path, a file's bytes, IR text, or an ONNX, PyTorch, TensorFlow or Keras model in memory. A file
        may also be IR or a `.ngraph` file.
    outputs: the names of the tensors to return, which may be any in the model.
    shapes: lengths for inputs by name, as in `{"ids": (None, 128)}`. A number fixes a length, and None or a
        name makes it dynamic. `{"batch": 8}` fixes a dynamic dimension by its name, in every input.
    example_inputs: what to call a PyTorch module with: a tensor or an array, a tuple, or a dict by keyword.
        The module is read in eval mode, for any lengths that it takes.
    """
    from ngraph.model import Model  # It brings the graph API, which compiling a file does not need.

    if example_inputs is not None and not is_torch_module(source):
        remedy = "wrap it in one" if callable(source) else "leave it out, and fix any lengths with shapes="
        raise ArgumentError(
            f"example_inputs is for a torch.nn.Module, not a {type(source).__name__}; {remedy}"
        )
    if isinstance(source, Model):
        if outputs is not None or checked_shapes(shapes):
            raise ArgumentError("outputs= and shapes= apply as a model is loaded; pass them to ng.load")
        return source
    with forks_deferred():
        read = partial(_read, source, checked_outputs(outputs), examples=example_inputs)
        return Model(read_with_shapes(read, checked_shapes(shapes)))


def _read(source: Any, outputs: list[str] | None, shapes: Shapes, examples: object) -> RuntimeModel:
    """Read any source. A framework's objects are told by their classes' names, so as not to import it."""
    if path := as_path(source):
        return read_path(path, outputs, shapes, str(path))
    if isinstance(source, str):
        # A string that is no path is IR text, which may have kept its file's byte order mark.
        return RuntimeModel(load_text(source.removeprefix("\ufeff"), None, outputs, shapes))
    if isinstance(source, bytes):
        return _import_bytes(source, detect_format(source), "<bytes>", None, outputs, shapes)
    if format := _PROTOBUF_CLASSES.get(type(source).__name__):
        label = f"<{format.value.lower()} model>"
        return _import_bytes(source.SerializeToString(), format, label, None, outputs, shapes)

    packages = {base.__module__.partition(".")[0] for base in type(source).__mro__}
    if packages & {"keras", "tf_keras"} and hasattr(source, "save"):
        from ngraph.frontends.keras.importer import saved_bytes

        return _import_bytes(saved_bytes(source), Format.KERAS, "<keras model>", None, outputs, shapes)
    if "tensorflow" in packages and (callable(source) or hasattr(source, "signatures")):
        from ngraph.frontends.tensorflow.tracing import load_traced

        return load_traced(source, "<tensorflow function>", outputs, shapes)
    if is_torch_module(source):
        from ngraph.frontends.pytorch.modules import load_module

        return load_module(source, examples, outputs, shapes)
    if "torch" in packages and type(source).__name__ == "ExportedProgram":
        from ngraph.frontends.pytorch.archives import load_exported

        return load_exported(source, outputs, shapes)
    raise ArgumentError(
        f"cannot load a {type(source).__name__}; pass a path, IR text, or an "
        "ONNX, PyTorch, TensorFlow or Keras model"
    )


def read_path(path: Path, outputs: list[str] | None, shapes: Shapes, label: str) -> RuntimeModel:
    """Read a model's file or folder, and record it as a dependency for the cache. Messages use `label`."""
    if path.name in _SAVED_MODEL_FILES or any(_folder_holds(path, name) for name in _SAVED_MODEL_FILES):
        from ngraph.frontends.tensorflow.tracing import load_saved_model

        # TensorFlow reads the files itself, so the cache can know this model only by its program.
        folder = path.parent if path.name in _SAVED_MODEL_FILES else path
        record_path(folder)
        return load_saved_model(folder, outputs, shapes)
    if _folder_holds(path, "model.weights.h5"):
        from ngraph.frontends.keras.importer import load_keras

        return load_keras(path, label, outputs, shapes)
    if os.path.isdir(path):
        raise NGraphError(
            f"{label} is a folder, with neither a SavedModel's saved_model.pb nor a Keras model's "
            "model.weights.h5; name the model's file"
        )

    record_path(path)
    by_extension = format_by_extension(path)
    if by_extension is Format.NGRAPH and os.path.isfile(path):
        # Streaming puts the weights straight into their arrays. If it fails, `read_bytes` reports why.
        with suppress(OSError), open_recorded(path) as file:
            if detect_format(file.peek()) is Format.NGRAPH:
                return _read_ngraph_file(file, label, outputs, shapes)
    data = read_bytes(path)
    record_file(path, data)
    return _import_bytes(data, detect_format(data, by_extension), label, path, outputs, shapes)


def _folder_holds(folder: Path, name: str) -> bool:
    """Tell whether a path is a folder with a file of that name, and record the question for the cache."""
    if not os.path.isdir(folder):
        return False
    record_path(folder / name)
    return os.path.isfile(folder / name)


def _read_ngraph_file(file: BinaryIO, label: str, outputs: list[str] | None, shapes: Shapes) -> RuntimeModel:
    program, output_specs, calls = read_saved(file, label, outputs, shapes)
    return RuntimeModel(program, outputs=output_specs, variables=program.state, calls=calls)


def _import_bytes(
    data: bytes,
    format: Format | None,
    label: str,
    path: Path | None,
    outputs: list[str] | None,
    shapes: Shapes,
) -> RuntimeModel:
    """Read a file's bytes in a given format. Any separate weights are looked for beside `path`."""
    # A failed download or save may have left a stub, such as an empty file, which gets its own message.
    refuse_placeholder_file(data, label)
    match format:
        case Format.IR:
            return RuntimeModel(load_text(decode(data, label), path, outputs, shapes))
        case Format.NGRAPH:
            return _read_ngraph_file(io.BytesIO(data), label, outputs, shapes)
        case Format.ONNX:
            from ngraph.frontends.onnx.importer import load_onnx

            return load_onnx(data, path, outputs, shapes, label)
        case Format.TENSORFLOW:
            from ngraph.frontends.tensorflow.files import GraphFile, parse_graph_def
            from ngraph.frontends.tensorflow.importer import load_graph

            return load_graph(GraphFile(parse_graph_def(data, label), label), outputs, shapes)
        case Format.KERAS:
            from ngraph.frontends.keras.importer import load_keras

            return load_keras(data, label, outputs, shapes)
        case Format.PYTORCH:
            if find_spec("torch") is None:
                raise NGraphError(f"{label}: reading a .pt2 file needs PyTorch: pip install torch")
            from ngraph.frontends.pytorch.archives import load_archive

            return load_archive(data, label, outputs, shapes)
        case Format.PICKLE:
            raise NGraphError(
                f"{label} is a PyTorch checkpoint or TorchScript, which cannot be read without running its "
                "code. Load the module in PyTorch and call ng.load(module, example_inputs=...), or write a "
                ".pt2 file with torch.export.save"
            )
        case Format.GGUF:
            raise NGraphError(f"{label} is a language model; use ng.LanguageModel or `ngraph generate`")
        case None:
            raise NGraphError(f"{label} is neither ngraph IR nor an ONNX, TensorFlow, Keras or .ngraph model")
        case archive:
            raise NGraphError(
                f"{label} is a {archive.value} archive; unpack it, and load the model that is in it"
            )

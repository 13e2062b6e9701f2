"""The graphs of SavedModels and of functions, which only TensorFlow itself can give."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from ngraph.frontends.tensorflow.files import REFERENCES, File
from ngraph.frontends.tensorflow.importer import load_graph
from ngraph.frontends.tensorflow.messages import GraphDef
from ngraph.runtime.model import Model
from ngraph.runtime.signature import Shapes
from ngraph.support.dtypes import Array
from ngraph.support.errors import ArgumentError, NGraphError
from ngraph.support.files import absolute, refuse_placeholder_file, reporting_read_errors

_USUAL_SIGNATURE = "serving_default"
_TRACE = "get_concrete_function"

_INDEX = "variables/variables.index"


def load_saved_model(folder: Path, outputs: Sequence[str] | None, shapes: Shapes) -> Model:
    try:
        import tensorflow as tf
    except ImportError:
        raise NGraphError(
            f"{folder} is a SavedModel, which takes TensorFlow to read: pip install tensorflow, or freeze it"
        ) from None
    with _plain_name(folder) as name:
        try:
            loaded = tf.saved_model.load(name)
        except Exception as error:  # It raises every kind.
            _refuse_stand_ins(folder)
            cause = "may be cut off or damaged" if os.path.exists(folder / _INDEX) else f"has no {_INDEX}"
            words = str(error).replace(name, str(folder))[:500]
            raise NGraphError(
                f"TensorFlow cannot read the SavedModel {folder}, which {cause}: {words}"
            ) from None
    return load_traced(loaded, str(folder), outputs, shapes)


@contextmanager
def _plain_name(folder: Path) -> Iterator[str]:
    """TensorFlow takes a path for a pattern, so it finds no variables in `model [1]`."""
    if set(str(folder)).isdisjoint("[*?\\"):
        yield str(folder)
        return
    with reporting_read_errors(folder), tempfile.TemporaryDirectory() as parent:
        (link := Path(parent, "model")).symlink_to(absolute(folder))
        yield str(link)


def _refuse_stand_ins(folder: Path) -> None:
    """TensorFlow's own words for a broken download point elsewhere."""
    for file in (*folder.glob("*.pb"), *folder.glob("variables/*")):
        with suppress(OSError), file.open("rb") as opened:
            if start := opened.read(256):
                refuse_placeholder_file(start, str(file))


def load_traced(traced: Any, source: str, outputs: Sequence[str] | None, shapes: Shapes) -> Model:
    """A `tf.function`, a concrete function, a `tf.Module`, or what `tf.saved_model.load` gives."""
    import tensorflow as tf

    function = _concrete(traced, source)
    names = [tensor.op.name for tensor in function.inputs]
    fed, captured = names[: (count := len(names) - len(function.captured_inputs))], names[count:]
    by_handle = {id(variable.handle): variable for variable in function.variables}
    variables, constants = _references(function), {}
    for name, tensor in zip(captured, function.captured_inputs, strict=True):
        if tensor.dtype == tf.resource:
            variable = by_handle.get(id(tensor))
            variables[name] = None if variable is None else np.array(variable.numpy())
        elif tensor.dtype.is_numeric or tensor.dtype.is_bool:
            constants[name] = np.array(tensor.numpy())
    proto = GraphDef.FromString(function.graph.as_graph_def().SerializeToString())
    specs = [s for s in tf.nest.flatten(function.structured_input_signature) if isinstance(s, tf.TensorSpec)]
    given = [spec.name for spec in specs]
    inputs = given if all(given) and len(set(given)) == len(given) == count else fed
    file = File(proto, source, variables, constants)
    return load_graph(file, outputs, shapes, dict(zip(inputs, fed, strict=True)), _results(function))


def _references(function: Any) -> dict[str, Array | None]:
    """The variables of a TensorFlow 1 SavedModel. They are not captured, and must be run to be read."""
    import tensorflow as tf

    found = {op.name: op.outputs[0] for op in function.graph.get_operations() if op.type in REFERENCES}
    if found and hasattr(function, "prune"):
        with function.graph.as_default():
            reads = {name: tf.identity(reference) for name, reference in found.items()}
        with suppress(tf.errors.OpError):  # Such as for one that was not saved.
            return {name: np.array(value) for name, value in function.prune([], reads)().items()}
    return dict.fromkeys(found)


def _results(function: Any) -> dict[str, str]:
    """The tensor of each, by our name for it. A function that has none is run for its effects."""
    import tensorflow as tf

    tensors, structure = [tensor.name for tensor in function.outputs], function.structured_outputs
    if not tensors:
        return {op.name: op.name for op in function.graph.control_outputs}
    numbered = [f"output_{i}" for i in range(len(tensors))]
    items = structure.items() if isinstance(structure, Mapping) else ()
    keys = [*map(str, sorted(key for key, value in items if isinstance(value, tf.Tensor | tf.TensorSpec)))]
    named = dict(zip(keys if len(keys) == len(tensors) else numbered, tensors, strict=True))
    # A signature makes a dict of a list, in which output_10 sorts before output_2.
    return {key: named[key] for key in numbered} if named.keys() == set(numbered) else named


def _concrete(traced: Any, source: str) -> Any:
    if signatures := dict(getattr(traced, "signatures", {})):
        if _USUAL_SIGNATURE not in signatures and len(signatures) != 1:
            raise ArgumentError(
                f"{source} has the signatures {sorted(signatures)}; "
                "pass one function of it, as in tf.saved_model.load(path).signatures[name]"
            )
        return signatures.get(_USUAL_SIGNATURE) or signatures.popitem()[1]
    if hasattr(traced, "captured_inputs"):
        return traced
    function = traced.__call__ if callable(traced) and not hasattr(traced, _TRACE) else traced
    if not hasattr(function, _TRACE):
        raise ArgumentError(
            f"{source} has no signature, and no __call__ that is a tf.function; pass one of its functions"
        )
    try:
        return function.get_concrete_function()
    except (TypeError, ValueError) as error:
        if function.input_signature is not None:  # The fault is in the user's own code.
            raise
        raise ArgumentError(
            f"{source} has no input_signature; give it one, or pass its get_concrete_function(...)"
        ) from error

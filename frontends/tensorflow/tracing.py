"""The graphs of SavedModels and of functions, which only TensorFlow itself can give."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ngraph.frontends.tensorflow.files import File
from ngraph.frontends.tensorflow.importer import load_graph
from ngraph.frontends.tensorflow.messages import GraphDef
from ngraph.runtime.model import Model
from ngraph.runtime.signature import Shapes
from ngraph.support.errors import ArgumentError, NGraphError

_USUAL_SIGNATURE = "serving_default"


def load_saved_model(folder: Path, outputs: Sequence[str] | None, shapes: Shapes) -> Model:
    try:
        import tensorflow as tf
    except ImportError:
        raise NGraphError(
            f"{folder} is a SavedModel, which takes TensorFlow to read: pip install tensorflow, or freeze it"
        ) from None
    try:
        loaded = tf.saved_model.load(str(folder))
    except Exception as error:  # It raises every kind.
        raise NGraphError(f"TensorFlow cannot read the SavedModel {folder}: {str(error)[:500]}") from None
    return load_traced(loaded, str(folder), outputs, shapes)


def load_traced(traced: Any, source: str, outputs: Sequence[str] | None, shapes: Shapes) -> Model:
    """A `tf.function`, a concrete function, or what `tf.saved_model.load` gives."""
    import tensorflow as tf

    function = _concrete(traced, source)
    names = [tensor.op.name for tensor in function.inputs]
    fed, captured = names[: (count := len(names) - len(function.captured_inputs))], names[count:]
    by_handle = {id(variable.handle): variable for variable in function.variables}
    variables, constants = {}, {}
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
    results = [tensor.name for tensor in function.outputs]
    structure = function.structured_outputs
    is_named = isinstance(structure, Mapping) and len(structure) == len(results)
    keys = sorted(map(str, structure)) if is_named else [f"output_{i}" for i in range(len(results))]
    file = File(proto, source, variables, constants)
    return load_graph(
        file, outputs, shapes, dict(zip(inputs, fed, strict=True)), dict(zip(keys, results, strict=True))
    )


def _concrete(traced: Any, source: str) -> Any:
    if hasattr(traced, "signatures"):
        signatures = dict(traced.signatures)
        if _USUAL_SIGNATURE not in signatures and len(signatures) != 1:
            raise ArgumentError(
                f"{source} has the signatures {sorted(signatures)}; "
                "pass one function of it, as in tf.saved_model.load(path).signatures[name]"
            )
        return signatures.get(_USUAL_SIGNATURE) or signatures.popitem()[1]
    if not hasattr(traced, "get_concrete_function"):
        return traced
    try:
        return traced.get_concrete_function()
    except TypeError:
        raise ArgumentError(
            f"{source} has no input_signature; give it one, or pass its get_concrete_function(...)"
        ) from None

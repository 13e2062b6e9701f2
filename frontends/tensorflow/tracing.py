"""Importing SavedModels and `tf.function`s, by having TensorFlow itself give their graphs and weights."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from ngraph.frontends.tensorflow.files import REFERENCE_VARIABLE_OPS, GraphFile
from ngraph.frontends.tensorflow.importer import load_graph
from ngraph.frontends.tensorflow.protos import GraphDef
from ngraph.runtime.model import Model
from ngraph.runtime.signature import Shapes
from ngraph.support.dtypes import Array
from ngraph.support.errors import ArgumentError, NGraphError
from ngraph.support.files import absolute, refuse_placeholder_file, reporting_read_errors
from ngraph.support.third_party.tensorflow import (
    control_output_names,
    function_inputs,
    is_concrete_function,
    read_reference_variables,
)

_DEFAULT_SIGNATURE = "serving_default"
_CHECKPOINT_INDEX = "variables/variables.index"
_GLOB_CHARACTERS = "[*?\\"
_MAX_QUOTED_CHARACTERS = 500
"""The most of TensorFlow's own error message that ours repeats."""
_PLACEHOLDER_FILE_BYTES = 256
"""The number of a file's first bytes that show whether a failed download has left something else there."""


# SavedModels.


def load_saved_model(folder: Path, outputs: Sequence[str] | None, shapes: Shapes) -> Model:
    """Import a SavedModel's folder. `outputs` and `shapes` are as for `ng.load`."""
    try:
        import tensorflow as tf
    except ImportError:
        raise NGraphError(
            f"{folder} is a SavedModel, which takes TensorFlow to read: pip install tensorflow, or freeze it"
        ) from None
    with _path_without_glob_characters(folder) as path:
        try:
            loaded = tf.saved_model.load(path)
        except Exception as error:  # TensorFlow raises errors of many classes for a damaged model.
            _refuse_placeholder_files(folder)
            has_index = os.path.exists(folder / _CHECKPOINT_INDEX)
            cause = "may be cut off or damaged" if has_index else f"has no {_CHECKPOINT_INDEX}"
            details = str(error).replace(path, str(folder))[:_MAX_QUOTED_CHARACTERS]
            raise NGraphError(
                f"TensorFlow cannot read the SavedModel {folder}, which {cause}: {details}"
            ) from None
    return load_traced(loaded, str(folder), outputs, shapes)


@contextmanager
def _path_without_glob_characters(folder: Path) -> Iterator[str]:
    """Give a folder's path, or a temporary link to the folder if the path has wildcards.

    TensorFlow takes a path for a glob pattern, so it would find no variables in `model [1]`.
    """
    if set(str(folder)).isdisjoint(_GLOB_CHARACTERS):
        yield str(folder)
        return
    with reporting_read_errors(folder), tempfile.TemporaryDirectory() as parent:
        link = Path(parent, "model")
        link.symlink_to(absolute(folder))
        yield str(link)


def _refuse_placeholder_files(folder: Path) -> None:
    """Refuse a SavedModel with a file such as a Git LFS pointer, for which TensorFlow's error misleads."""
    for path in (*folder.glob("*.pb"), *folder.glob("variables/*")):
        with suppress(OSError), path.open("rb") as file:
            if start := file.read(_PLACEHOLDER_FILE_BYTES):
                refuse_placeholder_file(start, str(path))


# Functions.


def load_traced(traced: Any, source: str, outputs: Sequence[str] | None, shapes: Shapes) -> Model:
    """Import a `tf.function`, a concrete function, a `tf.Module`, or the result of `tf.saved_model.load`."""
    function = _concrete_function(traced, source)
    # The function's placeholders are for its arguments, and for the variables and the tensors that it
    # captured from outside.
    inputs = function_inputs(function)
    variables = _reference_variables(function)
    for name, variable in inputs.variables.items():
        # None stands for a value that is unknown, which is an error only if the outputs need it.
        variables[name] = None if variable is None else np.array(variable.numpy())
    # Other tensors, such as strings and handles, cannot become constants, and stay placeholders.
    constants = {
        name: np.array(tensor.numpy())
        for name, tensor in inputs.tensors.items()
        if tensor.dtype.is_numeric or tensor.dtype.is_bool
    }
    # Serializing converts TensorFlow's class of message to the one that the importer uses.
    proto = GraphDef.FromString(function.graph.as_graph_def().SerializeToString())
    file = GraphFile(proto, source, variables, constants)
    signature_inputs = _signature_inputs(function, inputs.arguments)
    return load_graph(file, outputs, shapes, signature_inputs, _signature_outputs(function))


def _concrete_function(traced: Any, source: str) -> Any:
    """Return the concrete function to import: an object's signature, itself, or a trace of calling it."""
    signatures = dict(getattr(traced, "signatures", {}))
    if _DEFAULT_SIGNATURE in signatures:
        return signatures[_DEFAULT_SIGNATURE]
    if len(signatures) == 1:
        return next(iter(signatures.values()))
    if signatures:
        raise ArgumentError(
            f"{source} has the signatures {sorted(signatures)}; "
            "pass one function of it, as in tf.saved_model.load(path).signatures[name]"
        )
    if is_concrete_function(traced):
        return traced

    function = traced.__call__ if callable(traced) and not _is_tf_function(traced) else traced
    if not _is_tf_function(function):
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


def _is_tf_function(candidate: object) -> bool:
    return hasattr(candidate, "get_concrete_function")


def _reference_variables(function: Any) -> dict[str, Array | None]:
    """Return the values of a function's TensorFlow 1 variables by name, or all None if they can't be read."""
    ops = function.graph.get_operations()
    references = {op.name: op.outputs[0] for op in ops if op.type in REFERENCE_VARIABLE_OPS}
    values = read_reference_variables(function, references) if references else None
    if values is None:
        return dict.fromkeys(references)
    return {name: np.array(value) for name, value in values.items()}


def _signature_inputs(function: Any, placeholders: Sequence[str]) -> dict[str, str]:
    """Return each argument's placeholder, by the name in its `TensorSpec` if all have distinct ones."""
    import tensorflow as tf

    arguments = tf.nest.flatten(function.structured_input_signature)
    names = [spec.name for spec in arguments if isinstance(spec, tf.TensorSpec)]
    are_usable = all(names) and len(set(names)) == len(names) == len(placeholders)
    return dict(zip(names if are_usable else placeholders, placeholders, strict=True))


def _signature_outputs(function: Any) -> dict[str, str]:
    """Return the tensor of each result, by its key in the function's dict, or else as `output_0` and so on.

    A function without results is run for its effects, so those nodes are its outputs.
    """
    import tensorflow as tf

    tensors = [tensor.name for tensor in function.outputs]
    if not tensors:
        return {name: name for name in control_output_names(function)}
    numbered = [f"output_{i}" for i in range(len(tensors))]

    structure = function.structured_outputs
    keys = []
    if isinstance(structure, Mapping):
        keys = [key for key, value in structure.items() if isinstance(value, tf.Tensor | tf.TensorSpec)]
    # The keys serve as names only if the result is a flat dict of tensors.
    if len(keys) != len(tensors):
        return dict(zip(numbered, tensors, strict=True))

    # TensorFlow flattens a dict in the order of its sorted keys.
    by_key = {str(key): tensor for key, tensor in zip(sorted(keys), tensors, strict=True)}
    if by_key.keys() == set(numbered):
        # Saving turned a list into this dict, in which output_10 sorts before output_2.
        return {key: by_key[key] for key in numbered}
    return by_key

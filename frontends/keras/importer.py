"""Importing a Keras model as an axes-level program that computes what its `predict` does.

1. `files` reads the config and the arrays.
2. `parser` turns the config into a tree of layers, and `graph` flattens that into one graph of calls.
3. `weights` gives each layer its arrays.
4. `scope` builds the IR of each call that the outputs need, by the translations in `layers`.
"""

from __future__ import annotations

import tempfile
import warnings
from collections.abc import Mapping, Sequence, Set
from pathlib import Path
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from ngraph.frontends.common.importing import Draft, Importer, override_shapes, with_unique_names
from ngraph.frontends.common.messages import as_user_error, error_context, refuse_unsupported
from ngraph.frontends.common.registry import KERAS_LAYERS, Converter
from ngraph.frontends.keras.call import MaskedTensor
from ngraph.frontends.keras.files import KerasFile, read_file, read_folder
from ngraph.frontends.keras.graph import Graph, Node, Port, needed_nodes
from ngraph.frontends.keras.layers import is_supported_class, unsupported_features
from ngraph.frontends.keras.layers.recurrent import state_sizes
from ngraph.frontends.keras.parser import parse_model
from ngraph.frontends.keras.scope import Scope
from ngraph.frontends.keras.settings import dtype_named, reporting_malformed_config
from ngraph.frontends.keras.structure import Layer
from ngraph.frontends.keras.weights import load_weights
from ngraph.frontends.positional import Invalid
from ngraph.frontends.positional.values import Value
from ngraph.runtime.model import Model
from ngraph.runtime.signature import Shapes, TensorSpec
from ngraph.runtime.weights import Roles
from ngraph.support.dtypes import F32, Array
from ngraph.support.errors import ArgumentError, NGraphError

BATCH = "N"
"""The name of the dynamic batch dimension, which all inputs share."""
_REMEDY = (
    "Give each layer a converter with ngraph.frontends.keras.register_converter, "
    "or choose earlier layers with outputs=."
)


def load_keras(data: bytes | Path, source: str, outputs: Sequence[str] | None, shapes: Shapes) -> Model:
    """Import a model from a file's content, or from the folder of an unzipped .keras file."""
    file = read_folder(data) if isinstance(data, Path) else read_file(data, source)
    with as_user_error(source), reporting_malformed_config():
        importer = _KerasImporter(file, source, outputs, shapes)
    return importer.model()


def saved_bytes(model: Any) -> bytes:
    """Have Keras save a model that is in memory, and return the file's content."""
    failures = []
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # Keras 2 can write some models only as .h5.
        for path in (Path(folder, "model.keras"), Path(folder, "model.h5")):
            try:
                model.save(str(path))
                return path.read_bytes()
            except Exception as error:
                failures.append(error)
    raise NGraphError(f"Keras could not save the model, so it cannot be read: {failures[0]}") from failures[0]


class _KerasImporter(Importer):
    """The part of a Keras model that the chosen outputs need, with its weights loaded."""

    def __init__(self, file: KerasFile, source: str, outputs: Sequence[str] | None, shapes: Shapes) -> None:
        self.source = source
        self._keras_version = file.version
        model = parse_model(file.config, file.version)
        if not model.is_model:
            raise NGraphError(
                f"{source} holds a model of the class '{model.class_name}', whose layers are wired by Python "
                "code that the file lacks; only Sequential and functional models can be read"
            )

        graph = Graph(model)
        chosen = [(name, self._find_output(graph, name)) for name in outputs] if outputs else graph.outputs
        self._output_ports = [port for _, port in chosen]
        self.outputs = with_unique_names([TensorSpec(name, None, None) for name, _ in chosen])
        nodes = needed_nodes(self._output_ports)
        # The whole model keeps even an input that it ignores, whereas a chosen part has only those it needs.
        self._input_nodes = [node for node in graph.inputs if node in nodes] if outputs else graph.inputs
        self.inputs = override_shapes([_input_spec(node) for node in self._input_nodes], shapes)

        used = _used_layers(nodes)
        self._converters: dict[Layer, Converter] = {}
        translated: dict[Layer, str] = {}
        for layer, path in used.items():
            converter = _find_converter(layer)
            if converter is None:
                translated[layer] = path
            else:
                self._converters[layer] = converter
        self._check_supported(translated)

        # An opaque layer is of a class whose weights are unknown here, so it takes whatever arrays it has.
        opaque = {layer for layer in model.walk() if not is_supported_class(layer)}
        needed = {inner for layer in used for inner in layer.walk()}
        load_weights(file, model, needed, opaque)
        self._weight_keys = {weight.key for layer in model.walk() for weight in layer.weights.values()}
        self._declare_states(translated)

    def _find_output(self, graph: Graph, name: str) -> Port:
        """Return the tensor that the user names in `outputs=`."""
        port = graph.find(name)
        if port is None:
            output_names = ", ".join(name for name, _ in graph.outputs)
            raise ArgumentError(f"{self.source} has no layer '{name}'; its outputs are {output_names}")
        return port

    def _check_supported(self, paths: Mapping[Layer, str]) -> None:
        """Raise one error that lists all that cannot be translated in some layers, if there is any."""
        unsupported = []
        for layer, path in paths.items():
            unsupported += [(feature, path) for feature in unsupported_features(layer, self._keras_version)]
        refuse_unsupported(self.source, "layers", unsupported, _REMEDY)

    def _declare_states(self, paths: Mapping[Layer, str]) -> None:
        """Give the program a variable for each state of each stateful layer among some layers."""
        self._state_names: dict[Layer, list[str]] = {}
        variables: dict[str, Array] = {}
        for layer, path in paths.items():
            # A stateful layer is a recurrent one, with a cell, whose states last from one call to the next.
            if "cell" not in layer.sublayers or not layer.flag("stateful"):
                continue
            states = self._zero_states(layer, path)
            if not variables.keys().isdisjoint(states):
                raise Invalid("two stateful layers have one name")
            self._state_names[layer] = list(states)
            variables |= states
        self.variables = variables

    def _zero_states(self, layer: Layer, path: str) -> dict[str, Array]:
        """Return the states that a stateful layer starts from, by the names of their variables."""
        # A state has a row for each item of the batch, and a variable must have a constant shape.
        shape = self.inputs[0].shape
        batch = shape[0] if shape else BATCH
        if not isinstance(batch, int):
            raise Invalid(f"the layer '{path}' is stateful, so the batch needs a length; fix it with shapes=")
        # The two layers of a Bidirectional may share a path, so their states' names must differ.
        stem = f"{path}/backward_state" if layer.flag("go_backwards") else f"{path}/state"
        sizes = state_sizes(layer.sublayers["cell"])
        return {f"{stem}{i}": np.zeros((batch, size), layer.dtype or F32) for i, size in enumerate(sizes)}

    def roles(self, keys: Set[str]) -> Roles:
        """Mark as frozen the constants that are not weights of a layer.

        A frozen layer's weights and the moving statistics need no mark, since no gradient reaches them.
        """
        return Roles(frozen=frozenset(keys - self._weight_keys))

    def results(self, draft: Draft) -> list[Value]:
        """Translate the layers into `draft`, the program under construction, and return the outputs."""
        scope = Scope(
            draft.build,
            self._keras_version,
            self.source,
            self._converters,
            self._state_names,
            draft.variables,
        )
        inputs = {}
        for node in self._input_nodes:
            x = draft.inputs[node.path]
            # Other formats' inputs may also be sequences or absent, but a Keras input is always a tensor.
            if isinstance(x, SSAValue):
                inputs[node] = MaskedTensor(x)
        return [y.value for y in scope.translate_graph(inputs, self._output_ports)]


def _input_spec(node: Node) -> TensorSpec:
    """Return the type and the shape that an input layer declares, with a name for each dynamic dimension."""
    layer = node.layer
    with error_context(f"input '{node.path}'"):
        if layer.flag("ragged"):
            raise Invalid("ragged tensors are not supported")
        # The setting may name a dtype policy, such as "mixed_float16", which computes in float16.
        dtype = dtype_named(layer.text("dtype", "float32").removeprefix("mixed_"))
        declared = layer.batch_shape
        if declared is None:
            return TensorSpec(node.path, dtype, None)
        if not all(length is None or (type(length) is int and length >= 0) for length in declared):
            raise Invalid(f"{declared} is not a shape")
    dynamic_names = [BATCH] + [f"{node.path}.{axis}" for axis in range(1, len(declared))]
    shape = [name if length is None else length for length, name in zip(declared, dynamic_names, strict=True)]
    return TensorSpec(node.path, dtype, tuple(shape))


def _find_converter(layer: Layer) -> Converter | None:
    """Return the converter that the user has registered for a layer, or None."""
    for name in layer.converter_names:
        if name in KERAS_LAYERS:
            return KERAS_LAYERS[name]
    return None


def _used_layers(nodes: Sequence[Node]) -> dict[Layer, str]:
    """Return the path of each layer that some nodes call, and of each sublayer that no converter covers."""
    paths: dict[Layer, str] = {}
    stack = [(node.layer, node.path) for node in reversed(nodes)]
    while stack:
        layer, path = stack.pop()
        if layer in paths:
            continue
        paths[layer] = path
        if _find_converter(layer) is None:
            for sublayer in reversed(layer.sublayers.values()):
                # A sublayer that Keras makes by itself, such as a cell, has its owner's name.
                sublayer_path = path if sublayer.name == layer.name else f"{path}/{sublayer.name}"
                stack.append((sublayer, sublayer_path))
    return paths

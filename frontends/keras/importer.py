"""A Keras model to an axes-level program, as it predicts."""

from __future__ import annotations

import tempfile
import warnings
from collections.abc import Iterator, Sequence, Set
from pathlib import Path
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from ngraph.frontends.common.importing import Draft, Importer, override_shapes, with_unique_names
from ngraph.frontends.common.messages import as_user_error, error_context, refuse_unsupported
from ngraph.frontends.keras import files
from ngraph.frontends.keras.call import Flow
from ngraph.frontends.keras.graph import Graph, Node, Port, needed
from ngraph.frontends.keras.layers import unsupported
from ngraph.frontends.keras.layers.recurrent import state_sizes
from ngraph.frontends.keras.scope import Scope, converter_of, distrusting
from ngraph.frontends.keras.settings import dtype_named
from ngraph.frontends.keras.structure import Layer, parse
from ngraph.frontends.keras.weights import Loader
from ngraph.frontends.positional import Invalid
from ngraph.frontends.positional.values import Value
from ngraph.runtime.model import Model
from ngraph.runtime.signature import Shapes, TensorSpec
from ngraph.runtime.weights import Roles
from ngraph.support.dtypes import F32, Array
from ngraph.support.errors import ArgumentError, NGraphError

BATCH = "N"
_REMEDY = (
    "Give each layer a converter with ngraph.frontends.keras.register_converter, "
    "or choose earlier layers with outputs=."
)


def load_keras(data: bytes | Path, source: str, outputs: Sequence[str] | None, shapes: Shapes) -> Model:
    """`data` is a file's content, or a folder."""
    saved = files.read_folder(data) if isinstance(data, Path) else files.read(data, source)
    with as_user_error(source), distrusting():
        importer = _Keras(saved, source, outputs, shapes)
    return importer.model()


def saved_bytes(model: Any) -> bytes:
    """Keras 2 can write some models only as .h5."""
    failures = []
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for path in (Path(folder, "model.keras"), Path(folder, "model.h5")):
            try:
                model.save(str(path))
                return path.read_bytes()
            except Exception as error:
                failures.append(error)
    raise NGraphError(f"Keras could not save the model, so it cannot be read: {failures[0]}") from failures[0]


def _declared(node: Node) -> TensorSpec:
    layer = node.layer
    with error_context(f"input '{node.path}'"):
        if layer.flag("ragged"):
            raise Invalid("ragged tensors are not supported")
        dtype = dtype_named(layer.text("dtype", "float32").removeprefix("mixed_"))
        if (shape := layer.batch_shape) is None:
            return TensorSpec(node.path, dtype, None)
        if not all(n is None or (type(n) is int and n >= 0) for n in shape):
            raise Invalid(f"{shape} is not a shape")
    free = [BATCH, *(f"{node.path}.{i}" for i in range(1, len(shape)))]
    return TensorSpec(
        node.path, dtype, tuple(f if n is None else n for n, f in zip(shape, free, strict=True))
    )


def _used(nodes: Sequence[Node]) -> Iterator[tuple[str, Layer]]:
    """Each with its path, and its parts too, unless a converter stands for them."""
    seen, pending = set[Layer](), [(node.path, node.layer) for node in reversed(nodes)]
    while pending:
        path, layer = pending.pop()
        if layer not in seen:
            seen.add(layer)
            yield path, layer
            for part in reversed(layer.parts.values()) if not converter_of(layer) else ():
                pending.append((path if part.name == layer.name else f"{path}/{part.name}", part))


class _Keras(Importer):
    def __init__(
        self, saved: files.Saved, source: str, outputs: Sequence[str] | None, shapes: Shapes
    ) -> None:
        self.source, self._version, model = source, saved.version, parse(saved.config, saved.version)
        if not model.is_model:
            raise NGraphError(
                f"{source} holds a model of the class '{model.class_name}', whose layers are wired by Python "
                "code that the file lacks; only Sequential and functional models can be read"
            )
        graph = Graph(model)
        chosen = [(name, self._find(graph, name)) for name in outputs] if outputs else graph.outputs
        self._ports = [port for _, port in chosen]
        self.outputs = with_unique_names([TensorSpec(name, None, None) for name, _ in chosen])
        nodes = needed(self._ports)
        self._fed = [node for node in graph.inputs if not outputs or node in nodes]
        self.inputs = override_shapes([*map(_declared, self._fed)], shapes)
        used = list(_used(nodes))
        self._converters = {layer: found for _, layer in used if (found := converter_of(layer))}
        own = [(path, layer) for path, layer in used if layer not in self._converters]
        missing = [(what, path) for path, layer in own for what in unsupported(layer, saved.version)]
        refuse_unsupported(source, "layers", missing, _REMEDY)
        unknown = [layer for layer in model.within() if layer.operator in unsupported(layer, saved.version)]
        unknown += (layer for layer in model.within() if not layer.kind)
        Loader(saved, unknown).load(model, {part for _, layer in used for part in layer.within()})
        self._keys = {weight.key for layer in model.within() for weight in layer.weights.values()}
        states = {layer: self._states(path, layer) for path, layer in own if "cell" in layer.parts}
        self._state_names = {layer: list(each) for layer, each in states.items()}
        self.variables = {name: zeros for each in states.values() for name, zeros in each.items()}
        if len(self.variables) != sum(map(len, states.values())):
            raise Invalid("two stateful layers have one name")

    def _find(self, graph: Graph, name: str) -> Port:
        if (port := graph.find(name)) is None:
            own = ", ".join(name for name, _ in graph.outputs)
            raise ArgumentError(f"{self.source} has no layer '{name}'; its outputs are {own}")
        return port

    def _states(self, path: str, layer: Layer) -> dict[str, Array]:
        if not layer.flag("stateful"):
            return {}
        if not isinstance(batch := (self.inputs[0].shape or [BATCH])[0], int):
            raise Invalid(f"the layer '{path}' is stateful, so the batch needs a length; fix it with shapes=")
        stem = f"{path}/{'backward_' * layer.flag('go_backwards')}state"
        sizes = enumerate(state_sizes(layer.parts["cell"]))
        return {f"{stem}{i}": np.zeros((batch, size), layer.dtype or F32) for i, size in sizes}

    def roles(self, keys: Set[str]) -> Roles:
        """A frozen layer's weights and a moving statistic need no mark, since no gradient reaches them."""
        return Roles(frozen=frozenset(keys - self._keys))

    def results(self, draft: Draft) -> list[Value]:
        scope = Scope(
            draft.build, self._version, self.source, self._converters, self._state_names, draft.variables
        )
        given = {node: Flow(x) for node in self._fed if isinstance(x := draft.inputs[node.path], SSAValue)}
        return [flow.value for flow in scope.run(given, self._ports)]

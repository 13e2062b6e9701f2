"""A model as one flat graph of calls of layers, with the models within it inlined."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar

from ngraph.frontends.keras.arguments import Arguments, keyed_leaves, leaves, map_leaves
from ngraph.frontends.keras.settings import Reference
from ngraph.frontends.keras.structure import Layer
from ngraph.frontends.positional import Invalid

_CallId: TypeAlias = tuple[str, int]
"""A call within one functional model: the layer's name, and which of that layer's calls it is."""
_Item = TypeVar("_Item", bound=Hashable)


@dataclass(frozen=True, eq=False)
class Node:
    """One call of a layer that is not a model. The tensors in its arguments are ports."""

    layer: Layer
    path: str
    """The layer's name, after those of the models around it, as in `base/pool`."""
    arguments: Arguments
    position: int = 0
    """The call's place in the order in which Keras runs them, which matters to states and to masks."""


@dataclass(frozen=True)
class Port:
    """One output of a node."""

    node: Node
    index: int | None = None
    """The output's position, or None if the node must have only one."""


_CallResult: TypeAlias = Node | list[Port]
"""The node of a layer's call, or the outputs of an inlined model."""


class Graph:
    """The flat graph of a model, which is reached from its outputs through the nodes' arguments."""

    def __init__(self, model: Layer) -> None:
        self._calls = defaultdict[str, list[_CallResult]](list)
        """The calls of each layer and inner model, by its path."""
        self._call_count = 0
        self.inputs = [Node(layer, name, Arguments([], {})) for name, layer in _input_layers(model)]
        self.outputs = self._inline_model(model, "", [Port(node) for node in self.inputs])
        """The name and the port of each output."""

    def find(self, name: str) -> Port | None:
        """Return the tensor that a user names, or None if there is none.

        The name is an output's or an input's. Otherwise it is `layer`, `model/layer` or `layer:index`, and
        means an output of that layer's first call.
        """
        inputs = [(node.path, Port(node)) for node in self.inputs]
        for own_name, port in self.outputs + inputs:
            if own_name == name:
                return port

        layer_name, _, suffix = name.rpartition(":")
        if suffix.isdecimal() and name not in self._calls:
            index = int(suffix)
        else:
            layer_name = name
            index = 0
        if layer_name in self._calls:
            paths = [layer_name]
        else:
            paths = [path for path in self._calls if path.endswith(f"/{layer_name}")]
        if len(paths) > 1:
            raise Invalid(f"'{name}' could be any of {', '.join(paths)}")
        if not paths:
            return None

        first_call = self._calls[paths[0]][0]
        if isinstance(first_call, Node):
            return Port(first_call, index)
        return first_call[index] if index < len(first_call) else None

    def _add_call(self, layer: Layer, prefix: str, arguments: Arguments) -> _CallResult:
        """Add a node for a call of a layer, or inline a call of a model."""
        self._call_count += 1
        path = prefix + layer.name
        result: _CallResult
        if layer.is_model:
            inputs = self._model_inputs(layer, path, arguments)
            result = [port for _, port in self._inline_model(layer, f"{path}/", inputs)]
        else:
            result = Node(layer, path, arguments, self._call_count)
        self._calls[path].append(result)
        return result

    def _model_inputs(self, model: Layer, path: str, arguments: Arguments) -> list[Port]:
        """Return the tensor that a call passes to each input of an inner model."""
        given = arguments.positional[0] if arguments.positional else arguments.named["inputs"]
        names = [name for name, _ in _input_layers(model)]
        if isinstance(given, dict) and given.keys() >= set(names):
            given = [given[name] for name in names]
        ports = leaves(given)
        if len(ports) != len(names) or not all(isinstance(port, Port) for port in ports):
            raise Invalid(f"the model '{path}' takes {len(names)} tensors, but is called with others")
        # Only prediction is translated, so the flag is harmless unless a layer such as Dropout heeds it.
        if arguments.named.get("training") and any(layer.differs_in_training for layer in model.walk()):
            raise Invalid(f"the model '{path}' is called with training=True, which is not supported")

        # An explicit mask is attached to its tensor by an extra input layer, which does nothing else.
        attach_mask = Layer({}, model.name, "InputLayer", "InputLayer")
        masks = leaves(arguments.named.get("mask"))
        for i, mask in enumerate(masks[: len(ports)]):
            if mask:
                node = Node(attach_mask, path, Arguments([ports[i]], {"mask": mask}), self._call_count)
                ports[i] = Port(node)
        return ports

    def _inline_model(self, model: Layer, prefix: str, inputs: Sequence[Port]) -> list[tuple[str, Port]]:
        """Add the calls within a model, with a prefix to their paths. Return its outputs and their names."""
        if model.wiring is None:  # Only a functional model lists the connections among its layers.
            return self._inline_sequential(model, prefix, inputs)
        return self._inline_functional(model, prefix, inputs)

    def _inline_sequential(self, model: Layer, prefix: str, inputs: Sequence[Port]) -> list[tuple[str, Port]]:
        ports = list(inputs)
        last_name = model.name
        for layer in model.sublayers.values():
            first_argument = ports[0] if len(ports) == 1 else ports
            result = self._add_call(layer, prefix, Arguments([first_argument], {}))
            ports = [Port(result)] if isinstance(result, Node) else result
            last_name = layer.name
        return [(_output_name(last_name, index), port) for index, port in enumerate(ports)]

    def _inline_functional(self, model: Layer, prefix: str, inputs: Sequence[Port]) -> list[tuple[str, Port]]:
        calls, outputs = _renumber_calls(model)
        # The config lists no call of an input layer, so each is given one, on the tensor that enters there.
        for (_, layer), port in zip(_input_layers(model), inputs, strict=True):
            calls[layer.name] = [Arguments([port], {})]
        results: dict[_CallId, _CallResult] = {}

        def producers(call: _CallId) -> list[_CallId]:
            name, number = call
            if not 0 <= number < len(calls.get(name, ())):
                raise Invalid(f"it uses call {number} of the layer '{name}', which there is not")
            return [(tensor.layer, tensor.call) for tensor in calls[name][number].all(Reference)]

        def port_of(tensor: Reference) -> Port:
            result = results[tensor.layer, tensor.call]
            return Port(result, tensor.index) if isinstance(result, Node) else result[tensor.index]

        output_calls = [(tensor.layer, tensor.call) for tensor in leaves(outputs)]
        for name, number in _keras_call_order(output_calls, producers):
            layer = model.sublayers[name]
            results[name, number] = self._add_call(layer, prefix, calls[name][number].map(Reference, port_of))
        return [
            (key or _output_name(tensor.layer, tensor.index), port_of(tensor))
            for key, tensor in keyed_leaves(outputs)
        ]


def needed_nodes(ports: Iterable[Port]) -> list[Node]:
    """Return the nodes that some ports depend on, in the order in which Keras runs them."""

    def producers(node: Node) -> list[Node]:
        return [port.node for port in node.arguments.all(Port)]

    nodes = _topological_order([port.node for port in ports], producers)
    return sorted(nodes, key=lambda node: node.position)


def _topological_order(roots: Sequence[_Item], producers: Callable[[_Item], list[_Item]]) -> list[_Item]:
    """Return the roots and all that they depend on, each after its producers. A cycle is refused."""
    finished: dict[_Item, None] = {}
    started = set[_Item]()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        item, are_producers_finished = stack.pop()
        if are_producers_finished:
            finished[item] = None
        elif item not in finished:
            if item in started:
                raise Invalid("its layers form a cycle")
            started.add(item)
            stack.append((item, True))
            stack += [(producer, False) for producer in reversed(producers(item))]
    return list(finished)


def _keras_call_order(
    output_calls: Sequence[_CallId], producers: Callable[[_CallId], list[_CallId]]
) -> list[_CallId]:
    """Return the calls of a functional model in Keras's order, which is the deepest first.

    A call's depth is its longest distance from the outputs, but at least that of its layer's later calls.
    """
    call_depths: dict[_CallId, int] = {}
    layer_depths: dict[str, int] = {}
    for call in reversed(_topological_order(output_calls, producers)):
        layer_name, _ = call
        depth = max(call_depths.get(call, 0), layer_depths.get(layer_name, 0))
        call_depths[call] = depth
        layer_depths[layer_name] = depth
        for producer in producers(call):
            call_depths[producer] = max(depth + 1, call_depths.get(producer, 0))
    return sorted(call_depths, key=lambda call: -call_depths[call])


def _input_layers(model: Layer) -> list[tuple[str, Layer]]:
    """Return a model's input layers, each after the name by which it is fed."""
    if model.wiring is not None:
        return [
            (key or tensor.layer, model.sublayers[tensor.layer])
            for key, tensor in keyed_leaves(model.wiring.inputs)
        ]
    first = next(iter(model.sublayers.values()))
    if first.is_model:
        return _input_layers(first)
    if first.builtin_class == "InputLayer":
        return [(first.name, first)]

    # A Sequential need not list an input layer, so one is made up from its first layer's settings.
    name = f"{first.name}_input"
    shape = first.config.get("batch_input_shape") or model.config.get("build_input_shape")
    dtype = first.config.get("dtype")
    config = {"batch_shape": shape, "dtype": dtype if isinstance(dtype, str) else None}
    return [(name, Layer(config, name, "InputLayer", "InputLayer"))]


def _output_name(layer_name: str, index: int) -> str:
    """Return the name of a layer's output: `lstm` for the first, and then `lstm:1`, `lstm:2`."""
    return f"{layer_name}:{index}" if index else layer_name


def _renumber_calls(model: Layer) -> tuple[dict[str, list[Arguments]], Any]:
    """Return a functional model's calls and outputs, with each layer's calls numbered from 0.

    Keras may count the call that built an inner model as its call 0, although the config does not list that
    call. Every listed call is used, so this shows as a layer to whose call 0 nothing refers. Keras 3 counts
    the building call only in the list of outputs.
    """
    assert model.wiring is not None
    calls = model.wiring.calls
    outputs = model.wiring.outputs

    def discount_building_call(tensor: Reference) -> Reference:
        if tensor.call > 0 and model.sublayers[tensor.layer].builtin_class == "Functional":
            return replace(tensor, call=tensor.call - 1)
        return tensor

    # This flag marks a config of Keras 3, whose outputs must be made to count as its calls do.
    if model.wiring.outputs_count_building_call:
        outputs = map_leaves(outputs, Reference, discount_building_call)

    references = leaves(outputs)
    for layer_calls in calls.values():
        for arguments in layer_calls:
            references += arguments.all(Reference)
    # A layer's first number is 0 if anything refers to its call 0, and otherwise 1.
    first_numbers: dict[str, int] = {}
    for tensor in references:
        first_numbers[tensor.layer] = min(tensor.call, first_numbers.get(tensor.layer, 1))

    def renumber(tensor: Reference) -> Reference:
        return replace(tensor, call=tensor.call - first_numbers[tensor.layer])

    renumbered = {}
    for name, layer_calls in calls.items():
        renumbered[name] = [arguments.map(Reference, renumber) for arguments in layer_calls]
    return renumbered, map_leaves(outputs, Reference, renumber)

"""A model as one flat graph of calls, with the models within it spelled out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from ngraph.frontends.keras.settings import Reference
from ngraph.frontends.keras.structure import Arguments, Layer, leaves, mapped
from ngraph.frontends.positional import Invalid

_Call = tuple[str, int]
"""A layer's name, and which of its calls."""
_Item = TypeVar("_Item", bound=Hashable)


@dataclass(frozen=True, eq=False)
class Node:
    layer: Layer
    path: str
    """The layer's name, after those of the models around it."""
    arguments: Arguments
    turn: int = 0
    """When Keras makes this call."""


@dataclass(frozen=True)
class Port:
    node: Node
    index: int | None = None
    """Which output, or None for the only one."""


def ordered(ends: Iterable[_Item], before: Callable[[_Item], Iterable[_Item]]) -> list[_Item]:
    """All that the ends depend on, each after what it needs."""
    done, started = dict[_Item, None](), set[_Item]()
    pending = [(end, False) for end in reversed(list(ends))]
    while pending:
        item, is_ready = pending.pop()
        if is_ready:
            done[item] = None
        elif item not in done:
            if item in started:
                raise Invalid("its layers form a cycle")
            started.add(item)
            pending += [(item, True), *((other, False) for other in reversed(list(before(item))))]
    return list(done)


def needed(ports: Iterable[Port]) -> list[Node]:
    nodes = ordered((p.node for p in ports), lambda node: (p.node for p in node.arguments.all(Port)))
    return sorted(nodes, key=lambda node: node.turn)


def _in_turn(ends: Sequence[_Call], before: Callable[[_Call], list[_Call]]) -> list[_Call]:
    """Keras's order: the farthest from the outputs first. No call of a layer is nearer than a later one."""
    depths, layers = dict[_Call, int](), dict[str, int]()
    for call in reversed(ordered(ends, before)):
        depths[call] = layers[call[0]] = max(depths.get(call, 0), layers.get(call[0], 0))
        for other in before(call):
            depths[other] = max(depths[call] + 1, depths.get(other, 0))
    return sorted(depths, key=lambda call: -depths[call])


def input_layers(model: Layer) -> list[tuple[str, Layer]]:
    """With the names by which they are fed."""
    if model.wiring is not None:
        return [(key or each.layer, model.parts[each.layer]) for key, each in _keyed(model.wiring.inputs)]
    first = next(iter(model.parts.values()))
    if first.is_model:
        return input_layers(first)
    if first.kind == "InputLayer":
        return [(first.name, first)]
    shape = first.config.get("batch_input_shape") or model.config.get("build_input_shape")
    dtype = first.config.get("dtype")
    config = {"batch_shape": shape, "dtype": dtype if isinstance(dtype, str) else None}
    return [(name := f"{first.name}_input", Layer(config, name, "InputLayer", "InputLayer"))]


def _keyed(item: Any, key: str = "") -> list[tuple[str, Any]]:
    """The leaves, each with its key if it is a dict's value."""
    if isinstance(item, dict):
        return [pair for key in sorted(item) for pair in _keyed(item[key], key)]
    return [pair for each in item for pair in _keyed(each)] if isinstance(item, list) else [(key, item)]


class Graph:
    def __init__(self, model: Layer) -> None:
        self.calls = defaultdict[str, list[Node | list[Port]]](list)
        """By path. That of a model is its outputs."""
        self._count = 0
        self.inputs = [Node(layer, name, Arguments([], {})) for name, layer in input_layers(model)]
        self.outputs = self._model(model, "", [Port(node) for node in self.inputs])
        """With their names."""

    def _call(self, layer: Layer, prefix: str, arguments: Arguments) -> Node | list[Port]:
        self._count += 1
        path = prefix + layer.name
        made: Node | list[Port] = Node(layer, path, arguments, self._count)
        if layer.is_model:
            made = [port for _, port in self._model(layer, f"{path}/", self._given(layer, path, arguments))]
        self.calls[path].append(made)
        return made

    def _given(self, model: Layer, path: str, arguments: Arguments) -> list[Port]:
        given = arguments.positional[0] if arguments.positional else arguments.named["inputs"]
        names = [name for name, _ in input_layers(model)]
        if isinstance(given, dict) and given.keys() >= set(names):
            given = [given[name] for name in names]
        if len(ports := leaves(given)) != len(names) or not all(isinstance(port, Port) for port in ports):
            raise Invalid(f"the model '{path}' takes {len(names)} tensors, but is called with others")
        if arguments.named.get("training") and any(layer.differs_in_training for layer in model.within()):
            raise Invalid(f"the model '{path}' is called with training=True, which is not supported")
        masks = leaves(arguments.named.get("mask"))
        entry = Layer({}, model.name, "InputLayer", "InputLayer")
        return [
            Port(Node(entry, path, Arguments([port], {"mask": masks[i]}), self._count))
            if masks[i:] and masks[i]
            else port
            for i, port in enumerate(ports)
        ]

    def _model(self, model: Layer, prefix: str, given: Sequence[Port]) -> list[tuple[str, Port]]:
        if model.wiring is not None:
            return self._functional(model, prefix, given)
        ports, name = list(given), model.name
        for layer in model.parts.values():
            made = self._call(layer, prefix, Arguments([ports[0] if len(ports) == 1 else ports], {}))
            ports, name = [Port(made)] if isinstance(made, Node) else made, layer.name
        return [(_indexed(name, i), port) for i, port in enumerate(ports)]

    def _functional(self, model: Layer, prefix: str, given: Sequence[Port]) -> list[tuple[str, Port]]:
        calls, outputs = _renumbered(model)
        for (_, layer), port in zip(input_layers(model), given, strict=True):
            calls[layer.name] = [Arguments([port], {})]

        def before(call: _Call) -> list[_Call]:
            name, number = call
            if not 0 <= number < len(calls.get(name, ())):
                raise Invalid(f"it uses call {number} of the layer '{name}', which there is not")
            return [(each.layer, each.call) for each in calls[name][number].all(Reference)]

        def port_of(each: Reference) -> Port:
            found = made[each.layer, each.call]
            return Port(found, each.index) if isinstance(found, Node) else found[each.index]

        made: dict[_Call, Node | list[Port]] = {}
        for name, number in _in_turn([(each.layer, each.call) for each in leaves(outputs)], before):
            made[name, number] = self._call(
                model.parts[name], prefix, calls[name][number].map(Reference, port_of)
            )
        return [(key or _indexed(each.layer, each.index), port_of(each)) for key, each in _keyed(outputs)]

    def find(self, name: str) -> Port | None:
        """An output or an input, or else `layer`, `model/layer` or `layer:index` in its first call."""
        for own, port in (*self.outputs, *((node.path, Port(node)) for node in self.inputs)):
            if own == name:
                return port
        stem, _, digits = name.rpartition(":")
        stem, index = (stem, int(digits)) if digits.isdecimal() and name not in self.calls else (name, 0)
        paths = [stem] if stem in self.calls else [path for path in self.calls if path.endswith(f"/{stem}")]
        if len(paths) > 1:
            raise Invalid(f"'{name}' could be any of {', '.join(paths)}")
        if not paths:
            return None
        found = self.calls[paths[0]][0]
        return Port(found, index) if isinstance(found, Node) else next(iter(found[index:]), None)


def _indexed(name: str, index: int) -> str:
    return f"{name}:{index}" if index else name


def _renumbered(model: Layer) -> tuple[dict[str, list[Arguments]], Any]:
    """The calls and the outputs, with each layer's calls counted from 0.

    An inner model may count the call that built it as its first. Every call in a config is used, so the
    lowest number tells. Keras 3 counts that call only in the list of outputs.
    """
    assert model.wiring is not None
    calls, outputs = model.wiring.calls, model.wiring.outputs

    def shifted(each: Reference, by: int) -> Reference:
        return Reference(each.layer, each.call - by, each.index)

    if model.wiring.outputs_count_building:
        outputs = mapped(
            outputs, Reference, lambda r: shifted(r, r.call > 0 and model.parts[r.layer].kind == "Functional")
        )
    lowest: dict[str, int] = {}
    for each in (
        *leaves(outputs),
        *(r for own in calls.values() for call in own for r in call.all(Reference)),
    ):
        lowest[each.layer] = min(each.call, lowest.get(each.layer, 1))

    def counted(each: Reference) -> Reference:
        return shifted(each, lowest[each.layer])

    renumbered = {name: [call.map(Reference, counted) for call in own] for name, own in calls.items()}
    return renumbered, mapped(outputs, Reference, counted)

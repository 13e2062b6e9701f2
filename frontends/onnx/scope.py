"""Translating the nodes of one graph or function, among the names that it can see."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace

import onnx
from xdsl.ir import SSAValue

from ngraph.frontends.common.messages import error_context, set_name_hint, source_location
from ngraph.frontends.onnx.allowance import Allowance
from ngraph.frontends.onnx.functions import instantiated, opset_of, standard_body
from ngraph.frontends.onnx.halves import translate_in_f32
from ngraph.frontends.onnx.node import ARITHMETIC, TRANSLATIONS, Node
from ngraph.frontends.onnx.schemas import check_call, check_node, schema_of
from ngraph.frontends.onnx.structure import label, needed, stored_names
from ngraph.frontends.onnx.tensors import read_stored
from ngraph.frontends.positional import Invalid, PositionalBuilder
from ngraph.frontends.positional.values import Value, unwrap_results
from ngraph.support.arrays import are_identical
from ngraph.support.dtypes import Array

Functions = Mapping[tuple[str, str, str], onnx.FunctionProto]
"""By domain, name and overload."""


@dataclass(frozen=True)
class Scope:
    build: PositionalBuilder
    opset: int
    place: str
    """The model, and the nodes that this is within."""
    functions: Functions
    call_number: Callable[[], SSAValue]
    allowance: Allowance
    stored: Mapping[str, Array]
    scalar_parameters: Container[str]
    homes: dict[str, tuple[str, ...]]
    """The graph that has each key's initializer. It outlives the import, so that every one gives one key."""
    values: dict[str, Value] = field(default_factory=dict)
    outer: Scope | None = None
    steps: tuple[SSAValue, ...] = ()
    """The count of each loop around it, on which its random numbers depend."""
    path: tuple[str, ...] = ()
    has_own_names: bool = True
    """Whether its names are the model's, and not those inside one of ONNX's operators."""
    draws: list[int] = field(default_factory=list)
    """The numbers of the random nodes so far, in the whole model."""
    home: tuple[str, ...] = ()
    """Where its nodes are in the file, which is the same each time that they are written out."""
    held: dict[tuple[str, ...], list[Array]] = field(default_factory=dict)

    def __contains__(self, name: str) -> bool:
        return name in self.values or name in self.stored or (self.outer is not None and name in self.outer)

    def __getitem__(self, name: str) -> Value:
        """A stored tensor is made where it is first used, and so is not seen outside a body."""
        if name not in self.values:
            scope = self
            while name not in scope.values and name not in scope.stored and scope.outer:
                scope = scope.outer
            if name in scope.values:
                return scope.values[name]
            key, values = name, scope.stored[name]
            while self.homes.setdefault(key, scope.home) != scope.home:
                key += "'"
            may_train = values.ndim > 0 or key in self.scalar_parameters
            self.values[name] = self.build.constant(values, key, is_parameter=may_train)
            set_name_hint(self.values[name], name)
        return self.values[name]

    def held_once(self, name: str, values: Array) -> Array:
        """A tensor of a body or a function is one weight, however often that is written out."""
        known = self.held.setdefault((*self.home, name), [])  # A function's attribute may differ by call.
        if (found := next((each for each in known if are_identical(each, values)), None)) is None:
            known.append(found := values)
        return found

    def run(self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]) -> list[Value]:
        if self.has_own_names:  # One of ONNX's own definitions is a fixed cost of its node.
            self.allowance.enter(len(nodes), self.path)
        ordered, used = needed(nodes, outputs, self.__contains__)
        made: dict[Hashable, Sequence[Value]] = {}
        for proto in ordered:
            with (
                source_location(self.build, f"{self.place}: {label(proto)}")
                if self.has_own_names
                else nullcontext(),
                error_context(label(proto) if self.has_own_names else f"in its definition, {proto.op_type}"),
            ):
                inputs = [self[name] if name else None for name in proto.input]
                results = self._translate_once(Node(proto, inputs, used, self), made)
                for name in filter(None, proto.output[len(results) :]):
                    if name in used:
                        raise Invalid(f"it does not give the output '{name}'")
            for name, value in zip(proto.output, results, strict=False):
                self.values[name] = value
                set_name_hint(value, name if self.has_own_names else "")
        return [self[name] if name else None for name in outputs]

    def _translate_once(self, node: Node, made: dict[Hashable, Sequence[Value]]) -> Sequence[Value]:
        """Exporters repeat nodes, and no later pass could tell that their measured lengths are equal."""
        proto, before = node.proto, (len(self.draws), len(self.build.weights))
        operator = proto.domain, proto.op_type, proto.overload
        attributes = tuple(attribute.SerializeToString() for attribute in proto.attribute)
        key = operator, attributes, tuple(node.inputs), tuple(map(node.wants, range(len(proto.output))))
        if key in made:
            return made[key]
        results = self._translate(node)
        if before == (len(self.draws), len(self.build.weights)):  # Equal weights may be trained apart.
            made[key] = results
        return results

    def _translate(self, node: Node) -> Sequence[Value]:
        proto = node.proto
        if function := self.functions.get((proto.domain, proto.op_type, proto.overload)):
            check_call(proto, function)
            return self._call(function, node, self.has_own_names)
        check_node(proto, self.opset, node.inputs)
        if proto.op_type in TRANSLATIONS and proto.op_type not in ARITHMETIC:
            return self._translate_operator(node)
        schema = schema_of(proto.op_type, self.opset)
        return translate_in_f32(node, schema, self._translate_operator)

    def _translate_operator(self, node: Node) -> Sequence[Value]:
        proto = node.proto
        if translation := TRANSLATIONS.get(proto.op_type):
            results: list[Value] = unwrap_results(translation(node))
            return results
        body = standard_body(schema_of(proto.op_type, self.opset), proto, node.inputs)
        return self._call(body, node, has_own_names=False)

    def _call(self, function: onnx.FunctionProto, node: Node, has_own_names: bool) -> list[Value]:
        given = dict.fromkeys(function.input) | dict(zip(function.input, node.inputs, strict=False))
        opset = opset_of(function.opset_import, self.opset)
        within = self._within(node, (function.domain, function.name, function.overload))
        inner = replace(within, opset=opset, values=given, outer=None, has_own_names=has_own_names)
        wanted = [name if node.wants(i) else "" for i, name in enumerate(function.output)]
        return inner.run(instantiated(function, node.proto), wanted)

    def run_graph(
        self, attribute: str, node: Node, inputs: Sequence[Value], step: SSAValue | None = None
    ) -> list[Value]:
        graph, within = node.graph(attribute), self._within(node, (*self.home, *node.proto.output, attribute))
        if len(inputs) != len(graph.input):
            raise Invalid(f"its body takes {len(graph.input)} inputs, but is given {len(inputs)}")
        given = {value.name: x for value, x in zip(graph.input, inputs, strict=True)}
        steps = self.steps if step is None else (*self.steps, step)
        read = read_stored(graph, stored_names(graph))
        stored = {name: within.held_once(name, values) for name, values in read.items()}
        inner = replace(within, stored=stored, values=given, outer=self, steps=steps)
        return inner.run(graph.node, [value.name for value in graph.output])

    def _within(self, node: Node, home: tuple[str, ...]) -> Scope:
        place, path = f"{self.place}: {label(node.proto)}", (*self.path, " ".join(node.proto.output))
        return replace(self, place=place, path=path, home=home, stored={})

    def draw(self, node: Node) -> int:
        """A number for a random node. It differs from node to node, and is the same in every import."""
        self.draws.append(zlib.crc32(repr((*self.path, *node.proto.output)).encode()))
        return self.draws[-1]

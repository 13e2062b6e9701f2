"""Translating the nodes of an ONNX graph or function, and resolving the tensor names that they use.

The main graph has the outermost scope. A function is inlined at each call, in a scope that sees only its
arguments. The subgraph of a branch or a loop gets a scope that also sees the names of the enclosing ones.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Container, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import onnx
from xdsl.ir import SSAValue

from ngraph.frontends.common.messages import error_context, set_name_hint, source_location
from ngraph.frontends.common.registry import ONNX_OPERATORS
from ngraph.frontends.onnx.converters import convert
from ngraph.frontends.onnx.functions import instantiate, standard_body
from ngraph.frontends.onnx.halves import translate_in_f32
from ngraph.frontends.onnx.inlining_budget import InliningBudget
from ngraph.frontends.onnx.node import COMPUTED_IN_F32, TRANSLATIONS, Node
from ngraph.frontends.onnx.schemas import check_call, check_node, opset_of
from ngraph.frontends.onnx.structure import (
    FunctionKey,
    callee_key,
    function_key,
    initializer_names,
    needed_nodes,
    node_label,
)
from ngraph.frontends.onnx.tensors import read_initializers
from ngraph.frontends.positional import Invalid, PositionalBuilder
from ngraph.frontends.positional.values import Value, unwrap_results
from ngraph.support.arrays import are_identical
from ngraph.support.dtypes import Array

GraphId: TypeAlias = tuple[str, ...]
"""The identity of a graph or a function in the file, which is the same however often it is translated.

A function's is its key. A subgraph's extends its parent's by its node's outputs and its attribute's name.
"""
MAIN_GRAPH: GraphId = ()


@dataclass(frozen=True)
class Scope:
    """The symbol table and the context of one translation of a graph or a function.

    An inner scope is a modified copy of the outer one, so it shares every container that it does not replace.
    """

    build: PositionalBuilder
    opset: int
    location: str
    """The source location of this scope: the model's name, followed by the labels of the enclosing nodes."""
    functions: Mapping[FunctionKey, onnx.FunctionProto]
    """The functions that the model defines."""
    call_number: Callable[[], SSAValue]
    """A getter of the program's argument that numbers its calls. Only a random node makes it exist."""
    budget: InliningBudget
    initializers: Mapping[str, Array]
    """The values of this graph's own initializers."""
    scalar_parameters: Container[str]
    """The initializers that may be trainable parameters even if they are scalars."""
    key_owners: dict[str, GraphId]
    """The graph whose initializer each weight key stands for. All specializations of a model share it."""
    values: dict[str, Value] = field(default_factory=dict)
    """The value of each name that has been defined in this scope so far."""
    outer: Scope | None = None
    """The enclosing scope of a subgraph. The main graph and functions have none."""
    loop_counters: tuple[SSAValue, ...] = ()
    """The iteration number of each enclosing loop, on which random numbers depend."""
    enclosing_nodes: tuple[str, ...] = ()
    """The outputs of each enclosing call, branch or loop, outermost first."""
    is_model_code: bool = True
    """Whether these nodes are the model's own, and not part of the standard's definition of an operator."""
    default_seeds: list[int] = field(default_factory=list)
    """The default seed of each random node that has been translated so far, in any scope."""
    graph_id: GraphId = MAIN_GRAPH
    """The graph or function that this scope translates."""
    interned_arrays: dict[tuple[GraphId, str], list[Array]] = field(default_factory=dict)
    """The distinct arrays that each constant of each graph or function has had so far, in any scope."""

    # Names.

    def __contains__(self, name: str) -> bool:
        return (
            name in self.values
            or name in self.initializers
            or (self.outer is not None and name in self.outer)
        )

    def __getitem__(self, name: str) -> Value:
        """Return the value of a name, from the innermost scope that defines it."""
        owner = self
        while name not in owner.values and name not in owner.initializers and owner.outer is not None:
            owner = owner.outer
        if name in owner.values:
            return owner.values[name]
        # An initializer's op is emitted at its first use. That may be inside a region, where outer scopes
        # could not use it, so the value is recorded here and not in the initializer's own scope.
        self.values[name] = self._emit_initializer(name, owner)
        return self.values[name]

    def _emit_initializer(self, name: str, owner: Scope) -> SSAValue:
        """Emit an initializer as a constant or a weight. Its key gets primes if another graph has it."""
        array = owner.initializers[name]
        key = name
        while self.key_owners.setdefault(key, owner.graph_id) != owner.graph_id:
            key += "'"
        # Most scalars are mere constants. A small array that may be a parameter keeps its key, so that it can
        # be trained.
        may_be_parameter = array.ndim > 0 or key in self.scalar_parameters
        value = self.build.constant(array, key, is_parameter=may_be_parameter)
        set_name_hint(value, name)
        return value

    def intern_array(self, name: str, values: Array) -> Array:
        """Return the first array of these contents that this graph or function had under a name.

        The builder tells weights apart by identity, so this keeps a constant one weight however often its
        graph is inlined or unrolled. One name can have several arrays, through a function's attributes.
        """
        earlier_arrays = self.interned_arrays.setdefault((self.graph_id, name), [])
        for array in earlier_arrays:
            if are_identical(array, values):
                return array
        earlier_arrays.append(values)
        return values

    def register_random_node(self, node: Node) -> int:
        """Record a random node, and return a seed that is particular to it and the same in every import."""
        identity = (*self.enclosing_nodes, *node.proto.output)
        seed = zlib.crc32(repr(identity).encode())
        self.default_seeds.append(seed)
        return seed

    # Nodes.

    def translate(self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]) -> list[Value]:
        """Translate the nodes that some outputs need, and return those outputs. An empty name gives None."""
        if self.is_model_code:  # The standard's definition of an operator is a fixed cost of its node.
            self.budget.charge(len(nodes), self.enclosing_nodes)
        ordered, used = needed_nodes(nodes, outputs, self.__contains__)
        earlier_results: dict[Hashable, Sequence[Value]] = {}
        for proto in ordered:
            with self._located_at(proto):
                node = Node(proto, self._look_up(proto.input), used, self)
                results = self._translate_or_reuse(node, earlier_results)
                for name in proto.output[len(results) :]:
                    if name in used:
                        raise Invalid(f"it does not give the output '{name}'")
            for name, value in zip(proto.output, results, strict=False):
                self.values[name] = value
                if self.is_model_code:
                    set_name_hint(value, name)
        return self._look_up(outputs)

    def _look_up(self, names: Sequence[str]) -> list[Value]:
        """Return the values of some names. ONNX gives an omitted input or output the empty name."""
        return [self[name] if name else None for name in names]

    @contextmanager
    def _located_at(self, proto: onnx.NodeProto) -> Iterator[None]:
        """Attribute the ops and the errors of the block to a node."""
        if self.is_model_code:
            label = node_label(proto)
            with source_location(self.build, f"{self.location}: {label}"), error_context(label):
                yield
        else:
            # The ops keep the location of the model's node whose operator is being inlined.
            with error_context(f"in its definition, {proto.op_type}"):
                yield

    def _translate_or_reuse(
        self, node: Node, earlier_results: dict[Hashable, Sequence[Value]]
    ) -> Sequence[Value]:
        """Translate a node, or return the results of an identical earlier one.

        Exporters repeat nodes. Merging them cannot be left to a later pass, because each would get its own
        data-dependent dimensions, and nothing could then tell that those are equal.
        """
        proto = node.proto
        attributes = tuple(attribute.SerializeToString() for attribute in proto.attribute)
        used_outputs = tuple(node.is_output_used(position) for position in range(len(proto.output)))
        key = callee_key(proto), attributes, tuple(node.inputs), used_outputs
        if key in earlier_results:
            return earlier_results[key]

        random_count = len(self.default_seeds)
        weight_count = len(self.build.weights)
        results = self._check_and_translate(node)
        # Identical random nodes give different numbers, and equal weights may be trained apart.
        if len(self.default_seeds) == random_count and len(self.build.weights) == weight_count:
            earlier_results[key] = results
        return results

    def _check_and_translate(self, node: Node) -> Sequence[Value]:
        proto = node.proto
        # The standard's definitions of other operators keep their meaning, whatever a user registers.
        if self.is_model_code and node.operator in ONNX_OPERATORS:
            return convert(node)
        function = self.functions.get(callee_key(proto))
        if function is not None:
            check_call(proto, function)
            return self._inline(function, node, is_standard=False)

        check_node(proto, self.opset, node.inputs)
        is_inlined = node.operator not in TRANSLATIONS
        # An inlined definition is several ops, whose intermediate results must not be rounded to 16 bits.
        if is_inlined or node.operator in COMPUTED_IN_F32:
            return translate_in_f32(node, node.schema, self._translate_operator)
        return self._translate_operator(node)

    def _translate_operator(self, node: Node) -> Sequence[Value]:
        """Apply an operator's translation, or inline the standard's definition of one that has none."""
        translation = TRANSLATIONS.get(node.operator)
        if translation is not None:
            results: list[Value] = unwrap_results(translation(node))
            return results
        return self.inline_definition(node)

    def inline_definition(self, node: Node) -> list[Value]:
        """Translate a standard operator by the function that the standard defines it with."""
        body = standard_body(node.schema, node.proto, node.inputs)
        return self._inline(body, node, is_standard=True)

    # Inner scopes.

    def _inline(self, function: onnx.FunctionProto, call: Node, is_standard: bool) -> list[Value]:
        """Translate a function's body in place of a call. `is_standard` says that it defines an operator."""
        arguments: dict[str, Value] = dict.fromkeys(function.input)  # A call may omit the last inputs.
        arguments.update(zip(function.input, call.inputs, strict=False))
        inner = replace(
            self._inner_scope(call, function_key(function), arguments),
            opset=opset_of(function.opset_import, self.opset),
            is_model_code=self.is_model_code and not is_standard,
        )
        # An output that the call does not use gets the empty name, so that its nodes are skipped.
        outputs = [
            name if call.is_output_used(position) else "" for position, name in enumerate(function.output)
        ]
        return inner.translate(instantiate(function, call.proto), outputs)

    def translate_subgraph(
        self, attribute: str, node: Node, inputs: Sequence[Value], step: SSAValue | None = None
    ) -> list[Value]:
        """Translate the subgraph in a node's attribute. `step` is the iteration number of a loop's body."""
        graph = node.graph(attribute)
        if len(inputs) != len(graph.input):
            raise Invalid(f"its body takes {len(graph.input)} inputs, but is given {len(inputs)}")
        arguments = {value.name: x for value, x in zip(graph.input, inputs, strict=True)}
        inner = self._inner_scope(node, (*self.graph_id, *node.proto.output, attribute), arguments)
        # No model path is needed, since the importer has embedded the external data of all subgraphs.
        arrays = read_initializers(graph, set(initializer_names(graph)))
        inner = replace(
            inner,
            initializers={name: inner.intern_array(name, array) for name, array in arrays.items()},
            outer=self,
            loop_counters=self.loop_counters if step is None else (*self.loop_counters, step),
        )
        return inner.translate(graph.node, [value.name for value in graph.output])

    def _inner_scope(self, node: Node, graph_id: GraphId, arguments: dict[str, Value]) -> Scope:
        """Return a scope for a node's function or subgraph, in which only the arguments are defined."""
        return replace(
            self,
            location=f"{self.location}: {node_label(node.proto)}",
            enclosing_nodes=(*self.enclosing_nodes, " ".join(node.proto.output)),
            graph_id=graph_id,
            values=arguments,
            initializers={},
            outer=None,
        )

"""Queries on the structure of an ONNX graph: its subgraphs, its names, and which nodes some outputs need."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple, TypeAlias

import onnx

from ngraph.frontends.positional import Invalid

FunctionKey: TypeAlias = tuple[str, str, str]
"""The domain, name and overload that identify a function."""


class Use(NamedTuple):
    """A node that reads a tensor, and the position of the tensor among its inputs."""

    node: onnx.NodeProto
    position: int


Uses: TypeAlias = Mapping[str, Sequence[Use]]
"""The uses of each tensor, by its name."""


def node_name(node: onnx.NodeProto) -> str:
    """Return a node's name, or its first output's if it has none."""
    return str(node.name or next(iter(node.output), ""))


def node_label(node: onnx.NodeProto) -> str:
    """Return the words by which messages refer to a node."""
    return f"node '{node_name(node)}' ({node.op_type})"


def function_key(function: onnx.FunctionProto) -> FunctionKey:
    return function.domain, function.name, function.overload


def callee_key(node: onnx.NodeProto) -> FunctionKey:
    """Return the key of the function that a node calls, if the model defines one with that key."""
    return node.domain, node.op_type, node.overload


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    """Yield the graphs in a node's attributes, such as the branches of an If."""
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """Yield some nodes, each followed by the nodes of its subgraphs at any depth."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph.node)


def initializer_names(graph: onnx.GraphProto) -> list[str]:
    """Return the names of a graph's dense and sparse initializers."""
    dense = [tensor.name for tensor in graph.initializer]
    return dense + [sparse.values.name for sparse in graph.sparse_initializer]


def find_uses(nodes: Iterable[onnx.NodeProto]) -> Uses:
    """Return the uses of each tensor among some nodes. Any other name maps to an empty list."""
    uses = defaultdict[str, list[Use]](list)
    for node in nodes:
        for position, name in enumerate(node.input):
            uses[name].append(Use(node, position))
    return uses


def as_graph(function: onnx.FunctionProto) -> onnx.GraphProto:
    """Return a graph with a function's nodes, inputs and outputs, so that the same checks serve both."""
    inputs = [onnx.ValueInfoProto(name=name) for name in function.input]
    outputs = [onnx.ValueInfoProto(name=name) for name in function.output]
    return onnx.GraphProto(node=function.node, input=inputs, output=outputs)


# Choosing and ordering nodes.


def needed_nodes(
    nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], is_given: Callable[[str], bool]
) -> tuple[list[onnx.NodeProto], set[str]]:
    """Return the nodes that some outputs depend on, and the names of all the tensors that are needed.

    The nodes are in topological order, which is the file's if that is one. `is_given` tells whether a tensor
    exists without a producer, as an input or an initializer does.
    """
    reads = [_tensors_read(node) for node in nodes]
    producers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        producers.update((name, index) for name in node.output if name)

    used: set[str] = set()
    worklist = list(outputs)
    while worklist:
        name = worklist.pop()
        if not name or name in used:
            continue
        used.add(name)
        if name in producers:
            worklist += reads[producers[name]]
        elif not is_given(name):
            raise Invalid(f"the tensor '{name}' is used, but nothing makes it")

    def producers_of(names: Iterable[str]) -> set[int]:
        return {producers[name] for name in names if name in producers}

    needed = producers_of(used)
    order = _topological_order({index: producers_of(reads[index]) for index in needed})
    blocked = needed.difference(order)
    if blocked:
        raise Invalid(f"{node_label(nodes[min(blocked)])}: it is in a cycle, or after one")
    return [nodes[index] for index in order], used


def _tensors_read(node: onnx.NodeProto) -> list[str]:
    """Return the names of a node's inputs, and of the outer tensors that its subgraphs capture."""
    names = [name for name in node.input if name]
    for graph in subgraphs(node):
        defined = set(initializer_names(graph))
        defined.update(value.name for value in graph.input)
        read: list[str] = []
        for inner in graph.node:
            defined.update(inner.output)
            read += _tensors_read(inner)
        read += [value.name for value in graph.output]
        names += [name for name in read if name not in defined]
    return names


def _topological_order(predecessors: Mapping[int, Iterable[int]]) -> list[int]:
    """Sort indices topologically, always taking the lowest that is ready.

    An index that is in a cycle, or that depends on one, is left out.
    """
    sorter = TopologicalSorter(predecessors)
    with suppress(CycleError):  # The sorter still gives the indices that no cycle blocks.
        sorter.prepare()
    ready: list[int] = []
    order = []
    while sorter.is_active():
        for index in sorter.get_ready():
            heapq.heappush(ready, index)
        lowest = heapq.heappop(ready)
        order.append(lowest)
        sorter.done(lowest)
    return order


# Checking names.


def check_names(graph: onnx.GraphProto) -> None:
    """Check that the names in a graph and its subgraphs are text, and that no tensor is defined twice."""
    for node in graph.node:
        for subgraph in subgraphs(node):
            check_names(subgraph)
    for name in _names_in(graph):
        # Protobuf returns bytes for a string field that is not valid UTF-8.
        if not isinstance(name, str):
            raise Invalid(f"the name {name!r} is not UTF-8 text; the file may be damaged")
    if not all(value.name for value in (*graph.input, *graph.output)):
        raise Invalid("an input or an output has no name")

    # An initializer may also be listed as an input, so `|` takes the larger of the two counts.
    definitions = Counter(value.name for value in graph.input) | Counter(initializer_names(graph))
    for node in graph.node:
        definitions.update(name for name in node.output if name)
    for name, count in definitions.items():
        if count > 1:
            raise Invalid(f"{count} tensors are called '{name}'")


def _names_in(graph: onnx.GraphProto) -> list[str | bytes]:
    """Return the names of a graph's tensors, dimensions, operators and attributes."""
    values = [*graph.input, *graph.output, *graph.value_info]
    names: list[str | bytes] = [*initializer_names(graph), *(value.name for value in values)]
    for value in values:
        names += [dim.dim_param for dim in value.type.tensor_type.shape.dim]
    for node in graph.node:
        names += [node.op_type, node.domain, *node.input, *node.output]
        for attribute in node.attribute:
            names += [attribute.name, attribute.ref_attr_name]
    return names

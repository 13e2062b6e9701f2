"""The shape of an ONNX graph: which nodes some tensors need, and in what order."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter

import onnx

from ngraph.frontends.positional import Invalid

STANDARD_DOMAINS = ("", "ai.onnx")


def name_of(node: onnx.NodeProto) -> str:
    return str(node.name or next(iter(node.output), ""))


def label(node: onnx.NodeProto) -> str:
    return f"node '{name_of(node)}' ({node.op_type})"


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def stored_names(graph: onnx.GraphProto) -> set[str]:
    return {
        tensor.name
        for tensor in (*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer))
    }


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """With those of their subgraphs."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph.node)


def reads(node: onnx.NodeProto) -> list[str]:
    """Its inputs, and what its subgraphs take from outside."""
    found = [name for name in node.input if name]
    for graph in subgraphs(node):
        own = stored_names(graph).union(
            (value.name for value in graph.input), *(n.output for n in graph.node)
        )
        used = (
            *(name for inner in graph.node for name in reads(inner)),
            *(value.name for value in graph.output),
        )
        found += (name for name in used if name not in own)
    return found


def needed(
    nodes: Iterable[onnx.NodeProto], outputs: Sequence[str], is_given: Callable[[str], bool]
) -> tuple[list[onnx.NodeProto], set[str]]:
    """The nodes behind some tensors, in the file's order if that is valid, and the tensors on the way."""
    listed = [(node, reads(node)) for node in nodes]
    makers = {name: i for i, (node, _) in enumerate(listed) for name in node.output if name}
    used, pending = set(), list(outputs)
    while pending:
        if (name := pending.pop()) and name not in used:
            used.add(name)
            if name in makers:
                pending += listed[makers[name]][1]
            elif not is_given(name):
                raise Invalid(f"the tensor '{name}' is used, but nothing makes it")
    chosen = {makers[name] for name in used if name in makers}
    order = _lowest_first({i: [makers[name] for name in listed[i][1] if name in makers] for i in chosen})
    if blocked := chosen.difference(order):
        raise Invalid(f"{label(listed[min(blocked)][0])}: it is in a cycle, or after one")
    return [listed[i][0] for i in order], used


def _lowest_first(needs: Mapping[int, Iterable[int]]) -> list[int]:
    """Each after those that it needs. One that is in a cycle, or after one, is left out."""
    sorter, ready, order = TopologicalSorter(needs), list[int](), []
    with suppress(CycleError):
        sorter.prepare()
    while sorter.is_active():
        for each in sorter.get_ready():
            heapq.heappush(ready, each)
        order.append(heapq.heappop(ready))
        sorter.done(order[-1])
    return order


def as_graph(function: onnx.FunctionProto) -> onnx.GraphProto:
    inputs, outputs = ([onnx.ValueInfoProto(name=n) for n in ns] for ns in (function.input, function.output))
    return onnx.GraphProto(node=function.node, input=inputs, output=outputs)


def check_names(graph: onnx.GraphProto) -> None:
    """Names are text, which protobuf does not check, and each tensor has one source."""
    values = (*graph.input, *graph.output, *graph.value_info)
    stored = [each.name for each in (*graph.initializer, *(t.values for t in graph.sparse_initializer))]
    names = [*stored, *(value.name for value in values)]
    names += (dim.dim_param for value in values for dim in value.type.tensor_type.shape.dim)
    for node in graph.node:
        names += (node.op_type, node.domain, *node.input, *node.output)
        names += (name for attribute in node.attribute for name in (attribute.name, attribute.ref_attr_name))
        for inner in subgraphs(node):
            check_names(inner)
    for name in names:
        if not isinstance(name, str):
            raise Invalid(f"the name {name!r} is not UTF-8 text; the file may be damaged")
    if not all(value.name for value in (*graph.input, *graph.output)):
        raise Invalid("an input or an output has no name")
    sources = Counter(value.name for value in graph.input) | Counter(stored)
    sources.update(name for node in graph.node for name in node.output if name)
    for name, count in sources.items():
        if count > 1:
            raise Invalid(f"{count} tensors are called '{name}'")

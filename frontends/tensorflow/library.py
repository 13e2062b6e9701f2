"""A GraphDef's library of functions, and the inlining of calls to them.

Plain calls are inlined as a graph is read, so that their unused nodes are pruned like any others. A call
`y = PartitionedCall(x)` of `f(a) = Neg(a)` becomes:

    y/a          = Identity(x)
    y/neg        = Neg(y/a)
    y            = NoOp                     runs after f's effects, for nodes that wait for the call
    y/output 0   = Identity(y/neg, ^y)      replaces each use of y:0

The functions of a branch or a loop stay apart, and are translated when their node is.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ngraph.frontends.common.importing import MAX_DEPTH
from ngraph.frontends.positional import Invalid
from ngraph.frontends.tensorflow.graphs import Graph, NodeDef, TensorRef, read_nodes

MAX_NODES = 10**6
"""The most nodes in a graph, counting a function's at each call. Each level of calls could double them."""
CALL_OPS = ("PartitionedCall", "StatefulPartitionedCall")
"""The ops that call the function in their attribute. A node may also have a function's name as its op."""


class _Size(NamedTuple):
    """The size that some nodes would have with every function inlined."""

    node_count: int
    call_depth: int


class Library:
    """The functions of a GraphDef, by name. Each is read at its first use."""

    def __init__(self, proto: Any) -> None:
        self._protos = {function.signature.name: function for function in proto.function}
        self._bodies: dict[str, Graph] = {}
        self._sizes: dict[str, _Size] = {}

    def __getitem__(self, name: str) -> Graph:
        if name not in self._protos:
            raise Invalid(f"the function '{name}' is called, but is not in the graph's library")
        if name not in self._bodies:
            self._bodies[name] = self._read_function(self._protos[name])
        return self._bodies[name]

    def _read_function(self, proto: Any) -> Graph:
        arguments = [argument.name for argument in proto.signature.input_arg]
        argument_nodes = [NodeDef(name, "_Arg") for name in arguments]
        body = self.make_graph([*argument_nodes, *read_nodes(proto.node_def)])
        returned = [proto.ret.get(output.name, "") for output in proto.signature.output_arg]
        results = [body.resolve(TensorRef.parse(text)) for text in returned]
        return replace(body, arguments=arguments, results=results, effects=sorted(proto.control_ret.values()))

    def walk(self, nodes: Iterable[NodeDef]) -> Iterator[NodeDef]:
        """Yield some nodes, and the nodes that their branches and loops run, at any depth."""
        worklist = list(nodes)
        seen_functions: set[str] = set()
        while worklist:
            node = worklist.pop()
            yield node
            for name in set(node.called_functions) - seen_functions:
                seen_functions.add(name)
                body = self[name]
                worklist += body.with_dependencies(body.roots)

    # Limits.

    def check_size(self, nodes: Iterable[NodeDef]) -> None:
        """Refuse nodes whose functions are too large or too deeply nested to inline or translate."""
        self._checked_size(nodes, depth=0)

    def _checked_size(self, nodes: Iterable[NodeDef], depth: int) -> _Size:
        """Return the size of some nodes, which are inside `depth` calls, or raise if it is over a limit."""
        node_count = 0
        call_depth = 0
        for node in nodes:
            node_count += 1
            for name in (node.op, *node.called_functions):
                if name not in self._protos:
                    continue
                callee = self._function_size(name, depth)
                node_count += callee.node_count + 1
                call_depth = max(call_depth, callee.call_depth + 1)
                if depth + call_depth > MAX_DEPTH:
                    raise Invalid(f"calls are nested over {MAX_DEPTH} deep; '{name}' may call itself")
        if node_count > MAX_NODES:
            raise Invalid(f"with its calls written out, it has over {MAX_NODES:,} nodes, the limit")
        return _Size(node_count, call_depth)

    def _function_size(self, name: str, caller_depth: int) -> _Size:
        if caller_depth >= MAX_DEPTH:
            return _Size(0, 0)  # The call is too deep whatever it holds, so the recursion stops here.
        if name not in self._sizes:
            self._sizes[name] = self._checked_size(read_nodes(self._protos[name].node_def), caller_depth + 1)
        return self._sizes[name]

    # Inlining.

    def make_graph(self, nodes: Sequence[NodeDef]) -> Graph:
        """Return a graph of some nodes, in which the plain calls are inlined."""
        names = {node.name for node in nodes}
        if len(names) < len(nodes):
            [(repeated, _)] = Counter(node.name for node in nodes).most_common(1)
            raise Invalid(f"several nodes are called '{repeated}'")
        # This comes before any inlining, which a function that calls itself would make endless.
        self.check_size(node for node in nodes if node.op in CALL_OPS or node.op in self._protos)

        by_name: dict[str, NodeDef] = {}
        inlined_calls: dict[str, Mapping[str, str]] = {}
        for node in nodes:
            callee = self._callee(node)
            if callee is None:
                by_name[node.name] = node
                continue
            body = self[callee]
            prefix = f"{node.name}/"
            # The inlined nodes must not take a name that the graph already has.
            while any(prefix + name in names for name in body.nodes):
                prefix += "_/"
            result_nodes = [f"{prefix}output {i}" for i in range(len(body.results))]
            by_name |= {each.name: each for each in _inline_call(node, body, prefix, result_nodes)}
            if node.op in CALL_OPS:
                output_names = result_nodes  # Its results are known only by position, so any keys will do.
            else:
                output_names = [output.name for output in self._protos[callee].signature.output_arg]
            inlined_calls[node.name] = dict(zip(output_names, result_nodes, strict=True))

        graph = Graph(by_name, inlined_calls=inlined_calls)
        if not inlined_calls:
            return graph
        rewired = {name: _map_inputs(node, graph.resolve) for name, node in by_name.items()}
        return replace(graph, nodes=rewired)

    def _callee(self, node: NodeDef) -> str | None:
        """Return the function to inline for a node, or None if it is not a plain call of a known one."""
        name = node.op
        if node.op in CALL_OPS:
            name = next(iter(node.called_functions), "")
        return name if name in self._protos else None


def _map_inputs(node: NodeDef, change: Callable[[TensorRef], TensorRef]) -> NodeDef:
    return replace(node, inputs=tuple(map(change, node.inputs)))


def _inline_call(call: NodeDef, body: Graph, prefix: str, result_nodes: Sequence[str]) -> Iterator[NodeDef]:
    """Yield the nodes that replace a call, as the module's docstring shows."""
    if len(call.inputs) != len(body.arguments):
        raise Invalid(
            f"{call}: it has {len(call.inputs)} inputs, but its function takes {len(body.arguments)}"
        )
    arguments = dict(zip(body.arguments, call.inputs, strict=True))

    def prefixed(tensor: TensorRef) -> TensorRef:
        return tensor._replace(node=prefix + tensor.node)

    for name, node in body.nodes.items():
        if name in arguments:
            yield NodeDef(prefix + name, "Identity", (arguments[name],), call.control_inputs)
            continue
        if node.predecessors:
            control_inputs = tuple(prefix + each for each in node.control_inputs)
        else:
            control_inputs = call.control_inputs  # No part of the body may run before the call could.
        yield replace(_map_inputs(node, prefixed), name=prefix + name, control_inputs=control_inputs)

    effects = [prefix + name for name in body.effects]
    yield NodeDef(call.name, "NoOp", (), (*call.control_inputs, *effects))
    for name, result in zip(result_nodes, body.results, strict=True):
        yield NodeDef(name, "Identity", (prefixed(result),), (call.name,))

"""A GraphDef's nodes and functions. Plain calls are written out, so that they are pruned like the rest."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ngraph.frontends.common.importing import MAX_DEPTH
from ngraph.frontends.positional import Invalid

MAX_NODES = 10**6
"""With calls written out, which could double them at each level."""
CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_BEFORE_MESSAGE = {"Assert": 1, "Print": 1, "PrintV2": 0}


class Tensor(NamedTuple):
    node: str
    position: int = 0
    output: str = ""
    """In a function, the position counts within the op's output of this name."""

    @staticmethod
    def parse(text: str) -> Tensor:
        if match := re.fullmatch(r"([^:]*)(?::([^:]+))?:(\d{1,9})", text):
            return Tensor(match[1], int(match[3]), match[2] or "")
        return Tensor(text)

    def __str__(self) -> str:
        return f"{self.node}:{self.position}" if self.position else self.node


@dataclass(frozen=True, eq=False)
class Definition:
    name: str
    op: str
    inputs: tuple[Tensor, ...] = ()
    controls: tuple[str, ...] = ()
    """The nodes that must run first."""
    attributes: Mapping[str, Any] = field(default_factory=dict)

    @property
    def operands(self) -> tuple[Tensor, ...]:
        """Its inputs, without those that only word a message."""
        return self.inputs[: _BEFORE_MESSAGE.get(self.op)]

    @property
    def needs(self) -> list[str]:
        return [*(tensor.node for tensor in self.operands), *self.controls]

    @property
    def functions(self) -> list[str]:
        """Those that it may run."""
        own = [self.attributes[name] for name in sorted(self.attributes) if not name.startswith("_")]
        return [f.name for attribute in own for f in (attribute.func, *attribute.list.func) if f.name]

    @property
    def initializes(self) -> str | None:
        """The variable to which it assigns in TensorFlow's own set-up."""
        variable, _, rest = self.name.rpartition("/")
        is_own = len(self.inputs) == 2 and self.inputs[0].node == variable
        return variable if is_own and rest in ("Assign", "AssignVariableOp") else None

    def __str__(self) -> str:
        return f"node '{self.name}' ({self.op})"


@dataclass(frozen=True, eq=False)
class Graph:
    """The main graph, or a function, whose arguments are nodes of the op `_Arg`."""

    nodes: Mapping[str, Definition]
    arguments: Sequence[str] = ()
    results: Sequence[Tensor] = ()
    effects: Sequence[str] = ()
    """The nodes that must run though no result needs them."""
    calls: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """The nodes that now give each call's results, by the names of the outputs if they have any."""

    def find(self, tensor: Tensor) -> Tensor:
        if not (results := self.calls.get(tensor.node)):
            return tensor
        found = [results[tensor.output]] if tensor.output in results else [*results.values()]
        if tensor.position >= len(found):
            raise Invalid(f"node '{tensor.node}' has no output {tensor.position}")
        return Tensor(found[tensor.position])

    def behind(self, names: Iterable[str]) -> list[Definition]:
        """Those nodes and all that they need."""
        found: dict[str, Definition] = {}
        pending = list(names)
        while pending:
            if (name := pending.pop()) not in found:
                if name not in self.nodes:
                    raise Invalid(f"the node '{name}' is used, but is not in the graph")
                found[name] = self.nodes[name]
                pending += found[name].needs
        return list(found.values())

    def source_of(self, tensor: Tensor) -> Tensor:
        """Behind any Identity."""
        for _ in self.nodes:
            node = self.nodes.get(tensor.node)
            if node is None or node.op != "Identity" or not node.inputs:
                break
            tensor = node.inputs[0]
        return tensor


class Library:
    """A graph's functions."""

    def __init__(self, proto: Any) -> None:
        self._protos = {function.signature.name: function for function in proto.function}
        self._graphs: dict[str, Graph] = {}
        self._sizes: dict[str, tuple[int, int]] = {}

    def __getitem__(self, name: str) -> Graph:
        if name not in self._protos:
            raise Invalid(f"the function '{name}' is called, but is not in the graph's library")
        if name not in self._graphs:
            self._graphs[name] = self._function(self._protos[name])
        return self._graphs[name]

    def check_size(self, nodes: Iterable[Definition]) -> None:
        """Before any call is written out, and any branch or loop translated."""
        self._size(nodes, 0)

    def _size(self, nodes: Iterable[Definition], depth: int) -> tuple[int, int]:
        """How many they are with those of each call, and how deep their calls nest."""
        count = height = 0
        for node in nodes:
            count += 1
            for name in filter(self._protos.__contains__, (node.op, *node.functions)):
                if name not in self._sizes and depth < MAX_DEPTH:
                    self._sizes[name] = self._size(definitions(self._protos[name].node_def), depth + 1)
                inner, below = self._sizes.get(name, (0, 0))
                count, height = count + inner + 1, max(height, below + 1)
                if depth + height > MAX_DEPTH:
                    raise Invalid(f"calls are nested over {MAX_DEPTH} deep; '{name}' may call itself")
        if count > MAX_NODES:
            raise Invalid(f"with its calls written out, it has over {MAX_NODES:,} nodes, the limit")
        return count, height

    def _function(self, proto: Any) -> Graph:
        arguments = [argument.name for argument in proto.signature.input_arg]
        graph = self.graph([*(Definition(name, "_Arg") for name in arguments), *definitions(proto.node_def)])
        results = [graph.find(Tensor.parse(proto.ret.get(r.name, ""))) for r in proto.signature.output_arg]
        return replace(
            graph, arguments=arguments, results=results, effects=sorted(proto.control_ret.values())
        )

    def graph(self, listed: Sequence[Definition]) -> Graph:
        nodes: dict[str, Definition] = {}
        calls: dict[str, Mapping[str, str]] = {}
        taken = {node.name for node in listed}
        if len(taken) < len(listed):
            ((name, _),) = Counter(node.name for node in listed).most_common(1)
            raise Invalid(f"several nodes are called '{name}'")
        self.check_size(node for node in listed if node.op in CALLS or node.op in self._protos)
        for node in listed:
            name = next(iter(node.functions), "") if node.op in CALLS else node.op
            if name in self._protos:
                prefix = f"{node.name}/"
                while any(prefix + inner in taken for inner in self[name].nodes):
                    prefix += "_/"
                # A function that is used as an op has that op's outputs. A call has one list of them.
                outputs = [each.name for each in self._protos[name].signature.output_arg]
                ends = [f"{prefix}output {i}" for i in range(len(outputs))]
                calls[node.name] = dict(zip(ends if node.op in CALLS else outputs, ends, strict=True))
                nodes |= {each.name: each for each in _written_out(node, self[name], prefix, ends)}
            else:
                nodes[node.name] = node
        find = Graph(nodes, calls=calls).find
        return Graph({n: _rewired(d, find) for n, d in nodes.items()} if calls else nodes, calls=calls)

    def within(self, nodes: Iterable[Definition]) -> Iterator[Definition]:
        """Some nodes, and those that their branches and loops need."""
        pending, seen = list(nodes), set[str]()
        while pending:
            yield (node := pending.pop())
            for name in set(node.functions) - seen:
                seen.add(name)
                body = self[name]
                pending += body.behind([*(result.node for result in body.results), *body.effects])


def _rewired(node: Definition, change: Callable[[Tensor], Tensor]) -> Definition:
    return replace(node, inputs=tuple(map(change, node.inputs)))


def _written_out(call: Definition, body: Graph, prefix: str, results: Sequence[str]) -> Iterator[Definition]:
    """The call's own name goes to a node that waits for its effects."""
    if len(call.inputs) != len(body.arguments):
        raise Invalid(
            f"{call}: it has {len(call.inputs)} inputs, but its function takes {len(body.arguments)}"
        )
    given = dict(zip(body.arguments, call.inputs, strict=True))

    def inner(tensor: Tensor) -> Tensor:
        return tensor._replace(node=prefix + tensor.node)

    for name, node in body.nodes.items():
        if name in given:
            yield Definition(prefix + name, "Identity", (given[name],), call.controls)
        else:
            controls = tuple(prefix + each for each in node.controls) if node.needs else call.controls
            yield replace(_rewired(node, inner), name=prefix + name, controls=controls)
    yield Definition(call.name, "NoOp", (), (*call.controls, *(prefix + name for name in body.effects)))
    for name, result in zip(results, body.results, strict=True):
        yield Definition(name, "Identity", (inner(result),), (call.name,))


def definitions(protos: Iterable[Any]) -> Iterator[Definition]:
    for node in protos:
        if not all(isinstance(text, str) for text in (node.name, node.op, *node.input)):
            raise Invalid("a name is not UTF-8 text; the file may be damaged")
        inputs = tuple(Tensor.parse(text) for text in node.input if not text.startswith("^"))
        controls = tuple(text[1:] for text in node.input if text.startswith("^"))
        yield Definition(node.name, node.op, inputs, controls, node.attr)

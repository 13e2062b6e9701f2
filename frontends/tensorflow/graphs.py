"""The nodes and edges of a TensorFlow graph, as plain Python objects."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ngraph.frontends.positional import Invalid

_TENSOR_NAME = re.compile(r"(?P<node>[^:]*)(?::(?P<output>[^:]+))?:(?P<position>\d{1,9})")
_FIRST_MESSAGE_INPUT = {"Assert": 1, "Print": 1, "PrintV2": 0}
"""The position from which each of these ops' inputs are only the parts of a message."""


class TensorRef(NamedTuple):
    """A reference to one of a node's results: `node`, `node:1`, or in a function `node:output:1`."""

    node: str
    position: int = 0
    output: str = ""
    """The name of one of the op's outputs, which may be a list. If it is given, `position` is within it."""

    @staticmethod
    def parse(text: str) -> TensorRef:
        if match := _TENSOR_NAME.fullmatch(text):
            return TensorRef(match["node"], int(match["position"]), match["output"] or "")
        return TensorRef(text)

    def __str__(self) -> str:
        return f"{self.node}:{self.position}" if self.position else self.node


@dataclass(frozen=True, eq=False)
class NodeDef:
    """A node of a graph: TensorFlow's message of the same name, with its inputs parsed."""

    name: str
    op: str
    inputs: tuple[TensorRef, ...] = ()
    control_inputs: tuple[str, ...] = ()
    """The nodes that must run first, though they pass no value to this one."""
    attributes: Mapping[str, Any] = field(default_factory=dict)
    """The AttrValue message of each attribute."""

    @property
    def operands(self) -> tuple[TensorRef, ...]:
        """The inputs that must be computed, which are all but the parts of a message to print."""
        end = _FIRST_MESSAGE_INPUT.get(self.op, len(self.inputs))
        return self.inputs[:end]

    @property
    def predecessors(self) -> list[str]:
        """The names of the nodes that must run just before this one."""
        return [*(tensor.node for tensor in self.operands), *self.control_inputs]

    @property
    def called_functions(self) -> list[str]:
        """The functions that the node's attributes name, such as its branches."""
        names: list[str] = []
        for key in sorted(self.attributes):
            if key.startswith("_"):  # These are hints for TensorFlow's own runtime.
                continue
            attribute = self.attributes[key]
            names += [function.name for function in (attribute.func, *attribute.list.func) if function.name]
        return names

    @property
    def initialized_variable(self) -> str | None:
        """The variable whose initializer this node is, or None. TensorFlow names v's `v/Assign`."""
        variable, _, last_part = self.name.rpartition("/")
        if last_part not in ("Assign", "AssignVariableOp") or len(self.inputs) != 2:
            return None
        return variable if self.inputs[0].node == variable else None

    def __str__(self) -> str:
        return f"node '{self.name}' ({self.op})"


def read_nodes(protos: Iterable[Any]) -> Iterator[NodeDef]:
    """Yield a node for each NodeDef message."""
    for proto in protos:
        # Protobuf gives bytes for a string that it cannot decode.
        if not all(isinstance(text, str) for text in (proto.name, proto.op, *proto.input)):
            raise Invalid("a name is not UTF-8 text; the file may be damaged")
        inputs = tuple(TensorRef.parse(text) for text in proto.input if not text.startswith("^"))
        control_inputs = tuple(text.removeprefix("^") for text in proto.input if text.startswith("^"))
        yield NodeDef(proto.name, proto.op, inputs, control_inputs, proto.attr)


@dataclass(frozen=True, eq=False)
class Graph:
    """The main graph, or the body of a function. Only a function has arguments, results and effects."""

    nodes: Mapping[str, NodeDef]
    """The nodes by name, in the file's order."""
    arguments: Sequence[str] = ()
    """The nodes, of the op `_Arg`, that stand for the arguments."""
    results: Sequence[TensorRef] = ()
    effects: Sequence[str] = ()
    """The nodes that must run even if no result needs them, which TensorFlow calls control outputs."""
    inlined_calls: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """The nodes that give each inlined call's results, in order, keyed by the names of its outputs."""

    @property
    def roots(self) -> list[str]:
        """The nodes that a call of this function must run: those of its results, and its effects."""
        return [*(result.node for result in self.results), *self.effects]

    def resolve(self, tensor: TensorRef) -> TensorRef:
        """Return the tensor that replaces a result of an inlined call. Any other tensor stays as it is."""
        results = self.inlined_calls.get(tensor.node)
        if not results:
            return tensor
        candidates = [results[tensor.output]] if tensor.output in results else list(results.values())
        if tensor.position >= len(candidates):
            raise Invalid(f"node '{tensor.node}' has no output {tensor.position}")
        return TensorRef(candidates[tensor.position])

    def with_dependencies(self, names: Iterable[str]) -> list[NodeDef]:
        """Return some nodes, and all the nodes that they depend on."""
        found: dict[str, NodeDef] = {}
        worklist = list(names)
        while worklist:
            name = worklist.pop()
            if name in found:
                continue
            if name not in self.nodes:
                raise Invalid(f"the node '{name}' is used, but is not in the graph")
            found[name] = self.nodes[name]
            worklist += found[name].predecessors
        return list(found.values())

    def skip_identities(self, tensor: TensorRef) -> TensorRef:
        """Follow a tensor back through any chain of Identity nodes, and return where it comes from."""
        for _ in range(len(self.nodes)):  # The bound ends a cycle in a damaged graph.
            node = self.nodes.get(tensor.node)
            if node is None or node.op != "Identity" or not node.inputs:
                break
            tensor = node.inputs[0]
        return tensor

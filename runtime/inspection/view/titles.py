"""What a picture calls an op, a model's node, and the body of a loop or a branch."""

import re
from typing import NamedTuple

from xdsl.ir import Operation, Region

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import Spelled
from ngraph.runtime.inspection.profile.provenance import source_of

_SOURCE = re.compile(
    r"(?s).*?: (?:(?:node|layer) '(?P<name>.*)' \((?P<type>.*?)\)"
    r"|layer (?P<layer>\w+)(?: '(?P<given>.*)')? \((?P<line>.*?)\))"
)


class Node(NamedTuple):
    """One of an imported model, or else a layer of neon's."""

    type: str
    name: str
    is_imported: bool


def node_of(op: Operation) -> Node | None:
    if not (found := _SOURCE.fullmatch(source_of(op))):
        return None
    if found["layer"]:
        return Node(found["layer"], found["given"] or found["line"], False)
    return Node(found["type"], found["name"], True)


def node_title(node: Node, is_gradient: bool) -> tuple[str, str]:
    return "∇ " * is_gradient + node.type, node.name


def title_of(op: Operation) -> str:
    kind = op.name.partition(".")[2]
    return f"{kind} {op.kind.data}" if isinstance(op, axes.ReduceOp | axes.PoolOp) else kind


def body_title(body: Region) -> str:
    """As in `scan [T:10] reverse`, at either level."""
    op = body.parent
    assert op is not None
    if len(op.regions) > 1:
        return "then" if body is op.regions[0] else "else"
    spelled = [value.spelling() for value in op.properties.values() if isinstance(value, Spelled)]
    return " ".join([title_of(op), " in ".join(spelled), "reverse" * ("reverse" in op.properties)]).strip()

"""The titles that diagrams give to an op, to a model's node, and to the body of a loop or a branch."""

import re
from typing import NamedTuple

from xdsl.ir import Operation, Region

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import TextAttr
from ngraph.runtime.inspection.profile.provenance import source_of

_IMPORTED_NODE = r"(?:node|layer) '(?P<name>.*)' \((?P<type>.*?)\)"
"""A node or a Keras layer in an op's source, as in `node 'act' (Tanh)`."""
_NEON_LAYER = r"layer (?P<layer_type>\w+)(?: '(?P<layer_name>.*)')? \((?P<line>.*?)\)"
"""A neon layer in an op's source, as in `layer Linear 'last' (net.py:12)`. It need not have a name."""
_NODE_SOURCE = re.compile(rf"(?s).*?: (?:{_IMPORTED_NODE}|{_NEON_LAYER})")


class Node(NamedTuple):
    """A node of an imported model, or a neon layer."""

    type: str
    name: str
    is_imported: bool


def node_of(op: Operation) -> Node | None:
    """Return the node or the layer that an op comes from, or None if its source is only a line."""
    match = _NODE_SOURCE.fullmatch(source_of(op))
    if not match:
        return None
    if match["layer_type"]:
        return Node(match["layer_type"], match["layer_name"] or match["line"], is_imported=False)
    return Node(match["type"], match["name"], is_imported=True)


def mark_gradient(title: str, is_gradient: bool) -> str:
    return f"∇ {title}" if is_gradient else title


def op_title(op: Operation) -> str:
    """Return an op's name without its dialect, and with its kind if it is a reduction or a pool."""
    name = op.name.partition(".")[2]
    return f"{name} {op.kind.data}" if isinstance(op, axes.ReduceOp | axes.PoolOp) else name


def body_title(body: Region) -> str:
    """Return a title such as `scan [T:10] reverse` or `else`, for an axes-level or layout-level region."""
    op = body.parent
    assert op is not None
    # Only a branch has two regions.
    if len(op.regions) > 1:
        return "then" if body is op.regions[0] else "else"
    # A loop's axes are those of its properties that have a spelling of their own in the IR text.
    ranges = [value.spelling() for value in op.properties.values() if isinstance(value, TextAttr)]
    direction = "reverse" if "reverse" in op.properties else ""
    return f"{op_title(op)} {' in '.join(ranges)} {direction}".strip()

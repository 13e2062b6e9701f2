"""Fast listing of nested ops.

xDSL's `walk` hands each op up through three generators for every level of nesting, which is slow.
"""

from typing import TypeVar

from xdsl.ir import Operation

from ngraph.support.third_party.xdsl import append_nested_ops

OpT = TypeVar("OpT", bound=Operation)


def nested_ops(root: Operation) -> list[Operation]:
    """Return the ops at any depth inside `root`, in the order of their text, without `root` itself."""
    found: list[Operation] = []
    append_nested_ops(root, found)
    return found


def ops_of(kind: type[OpT], root: Operation) -> list[OpT]:
    """Return the ops of one class at any depth inside `root`, and `root` itself if it is one."""
    return [op for op in (root, *nested_ops(root)) if isinstance(op, kind)]

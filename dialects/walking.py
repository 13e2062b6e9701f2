"""Listing nested ops. xDSL's `walk` hands each op up through three generators for every level of nesting."""

from typing import TypeVar

from xdsl.ir import Operation

OpT = TypeVar("OpT", bound=Operation)


def nested_ops(root: Operation) -> list[Operation]:
    """The ops at any depth within an op, in the order of their text."""
    found = []
    # The links are read directly, since xDSL's properties over them would double the time.
    for region in root.regions:
        block = region._first_block
        while block is not None:
            op = block._first_op
            while op is not None:
                found.append(op)
                if op.regions:
                    found += nested_ops(op)
                op = op._next_op
            block = block._next_block
    return found


def ops_of(kind: type[OpT], root: Operation) -> list[OpT]:
    """Those of one class, with `root` itself if it is one."""
    return [op for op in (root, *nested_ops(root)) if isinstance(op, kind)]

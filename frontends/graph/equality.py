"""`==` and `!=` on ops. They make ops, and yet Python's containers can use them to find an op."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from ngraph.frontends.graph.elementwise import equal, not_equal
from ngraph.frontends.graph.leaves import as_op
from ngraph.frontends.graph.nodes import Op
from ngraph.support.errors import ArgumentError


class Incomparable(Op):
    """The comparison of two ops that do not fit together. Any use but that of its truth raises the error.

    `x in ops` compares x with each of them, whatever their axes, so the error cannot be raised at once.
    """

    def __init__(self, error: ArgumentError) -> None:
        self._error = error

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        raise self._error

    def __repr__(self) -> str:
        return f"<a comparison that failed: {self._error}>"


def compared(x: Op, other: Any, for_equality: bool) -> Any:
    """Compare element by element. For two ops, the result's truth tells whether they are the same op."""
    compare: Callable[[Op, Any], Op] = equal if for_equality else not_equal
    if not isinstance(other, Op):
        return compare(x, other) if _is_numeric(other) else NotImplemented
    try:
        result = compare(x, other)
    except ArgumentError as error:
        result = Incomparable(error)
    result._truth = (x is other) == for_equality
    return result


def _is_numeric(value: Any) -> bool:
    try:
        as_op(value)
    except ArgumentError:
        return False
    return True

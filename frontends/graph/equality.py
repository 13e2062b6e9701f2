"""`==` and `!=` on ops.

They make elementwise comparisons, as in NumPy. Python's containers also use them to find an item, so the
comparison of two ops has a truth value too, which tells whether they are the same op.
"""

from __future__ import annotations

from typing import Any, NoReturn

from ngraph.frontends.graph.elementwise import equal, not_equal
from ngraph.frontends.graph.leaves import as_op
from ngraph.frontends.graph.nodes import Op
from ngraph.support.errors import ArgumentError


class FailedComparison(Op):
    """The comparison of two ops that do not fit together. Any use but that of its truth raises the error.

    `x in ops` compares x with each of them, whatever their axes, so the error cannot be raised at once.
    """

    def __init__(self, error: ArgumentError) -> None:
        # None of Op's attributes is set, so that each use reaches __getattr__.
        self._error = error

    def __getattr__(self, name: str) -> NoReturn:
        # Python and NumPy probe for special attributes, and expect an AttributeError.
        if name.startswith("__"):
            raise AttributeError(name)
        raise self._error

    def __repr__(self) -> str:
        return f"<a comparison that failed: {self._error}>"


def compare(x: Op, other: Any, is_equal: bool) -> Any:
    """Return `x == other` if `is_equal`, or else `x != other`."""
    comparison = equal if is_equal else not_equal
    if not isinstance(other, Op):
        return comparison(x, other) if _is_numeric(other) else NotImplemented
    try:
        result = comparison(x, other)
    except ArgumentError as error:
        result = FailedComparison(error)
    result._truth = (x is other) if is_equal else (x is not other)
    return result


def _is_numeric(value: Any) -> bool:
    try:
        as_op(value)
    except ArgumentError:
        return False
    return True

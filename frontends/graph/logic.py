"""The operators `&`, `|` and `~`, which are logical on conditions and bitwise on integers.

A condition is a bool, a comparison, a logical op, or a view of one. A comparison gives floats by default, so
it is told from other floats by how it was made.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ngraph.frontends.graph.elementwise import broadcasting_op, convert, emitter
from ngraph.frontends.graph.leaves import as_numeric_array, as_operand, constant
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.nodes import COMPARISONS, Op, behind_views
from ngraph.frontends.graph.promotion import common_type, is_number, promote_operands
from ngraph.support.dtypes import BOOL, kind_of

_CONDITIONS = COMPARISONS | {"logical_and", "logical_or", "logical_not"}
"""The kinds of op that give only 0 and 1, whatever their type."""


def and_(x: Any, y: Any) -> Op:
    """Return `x & y`."""
    return _logic("&", "and", [x, y])


def or_(x: Any, y: Any) -> Op:
    """Return `x | y`."""
    return _logic("|", "or", [x, y])


def invert(x: Op) -> Op:
    """Return `~x`."""
    return _logic("~", "not", [x])


def _logic(symbol: str, function: str, values: Sequence[Any]) -> Op:
    """Make the op that users write as `symbol`, which applies the IR's `function`."""
    operands = [with_own_type(x) for x in values]
    ops, compute_type = promote_operands([_as_bits(symbol, x) for x in operands])
    if kind_of(compute_type) == "f":
        raise user_error(f"`{symbol}` has no type that holds both uint64 and a signed integer; use ng.cast")
    if compute_type == BOOL:
        kind = f"logical_{function}"
        result_type = common_type(operands)
    else:
        kind = f"bitwise_{function}"
        result_type = compute_type
    emit = emitter(function, compute_type, result_type)
    return broadcasting_op(kind, f"apply `{symbol}` to", ops, result_type, emit)


def with_own_type(x: Any) -> Any:
    """Return an op or a number. An array keeps its type, where other ops would make it float32."""
    if is_number(x):
        return x
    if isinstance(x, Op):
        return as_operand(x)
    array = as_numeric_array(x)
    return constant(array, dtype=array.dtype)


def is_condition(x: Op) -> bool:
    return x.dtype == BOOL or behind_views(x)._kind in _CONDITIONS


def _as_bits(symbol: str, x: Any) -> Any:
    """Return a condition as bools, and integers as they are. Refuse any other floats."""
    if isinstance(x, Op) and is_condition(x):
        return convert(x, BOOL)
    if kind_of(common_type([x], BOOL)) == "f":
        subject = f"{x._described()} is {x.dtype.name}" if isinstance(x, Op) else f"{x!r} is a float"
        raise user_error(
            f"`{symbol}` works on bools, comparisons and integers, but {subject}. Compare it first, as in "
            "`x != 0`, and put each comparison in parentheses, as in `(x > 0) & (y < 1)`"
        )
    return x

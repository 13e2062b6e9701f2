"""Operators on the integers of shape arithmetic, which the partial evaluator folds where it can.

    n = evaluator.expr(start)
    position = where(n < 0, n + size, n).to_length()

A result is a constant or a symbolic length if its operands allow, and otherwise an i64 scalar in the IR.
A comparison gives 1 or 0, and `/` rounds toward zero. Keep the expression on the left of a symbolic length,
whose own operators do not defer to it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from xdsl.ir import SSAValue

from ngraph.dialects.operators import Operand, Operators
from ngraph.dialects.symbolic.lengths import Length, SymInt
from ngraph.frontends.positional.shapes import Integer

if TYPE_CHECKING:
    from ngraph.frontends.positional.partial_evaluator import PartialEvaluator


@dataclass(frozen=True, eq=False)
class IntegerExpr(Operators):
    """An `Integer` with operators. `PartialEvaluator.expr` makes one, and `value` gives the integer back."""

    value: Integer
    evaluator: PartialEvaluator

    def apply(self, function: str, *operands: Operand) -> Self:
        return replace(self, value=self.evaluator.compute(function, *map(_unwrap, operands)))

    def to_length(self, force_measure: bool = False) -> Length:
        """Return this integer as the length of an axis. See `PartialEvaluator.length`."""
        return self.evaluator.length(self.value, force_measure)


def _unwrap(operand: Operand) -> Integer:
    if isinstance(operand, IntegerExpr):
        return operand.value
    assert isinstance(operand, int | SymInt | SSAValue), f"{operand!r} is not an integer"
    return operand

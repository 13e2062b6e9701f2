"""A tensor of the axes level that formulas can be written with. `dialects.operators` has an example."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from xdsl.ir import SSAValue

from ngraph.dialects.operators import Operand, Operators
from ngraph.dialects.tensor_axes.base import type_of
from ngraph.support.dtypes import DType

if TYPE_CHECKING:
    from ngraph.dialects.tensor_axes.builder import AxesBuilder


# `eq=False` keeps the inherited `==`, which builds a comparison op.
@dataclass(frozen=True, eq=False)
class Expr(Operators):
    """An SSA value with operators. A builder's `expr` makes one, and `value` gives the SSA value back."""

    value: SSAValue
    build: AxesBuilder
    elementwise: Callable[..., SSAValue]
    """The `apply` of the builder that made this value, which decides if axes match by name or by position."""

    @property
    def dtype(self) -> DType:
        return type_of(self.value).dtype

    def apply(self, function: str, *operands: Operand) -> Self:
        return self.wrap(self.elementwise(function, *map(self._unwrap, operands)))

    def wrap(self, value: SSAValue) -> Self:
        """Return another value as an expression that broadcasts as this one does."""
        return replace(self, value=value)

    def cast(self, dtype: DType) -> Self:
        return self.wrap(self.build.cast(self.value, dtype))

    def bitcast(self, dtype: DType) -> Self:
        return self.wrap(self.build.bitcast(self.value, dtype))

    def _unwrap(self, operand: Operand) -> Operand:
        if not isinstance(operand, Expr):
            return operand
        assert operand.elementwise == self.elementwise, "a formula mixes named and positional broadcasting"
        return operand.value

"""Python's operators, and NumPy's function names, for values that build IR when they are computed with.

    x = build.expr(value)
    y = where(x < 0, alpha * (exp(x) - 1), x)
    return y.value

Each operator inserts one elementwise op of `scalars.FUNCTIONS`, in Python's order of evaluation. One operand
must be an expression, whose builder is used. The others may also be plain values or numbers.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NoReturn, Self, TypeAlias, TypeVar

from xdsl.ir import SSAValue

from ngraph.dialects.symbolic.lengths import Length

Operand: TypeAlias = "Operators | SSAValue | Length | float"


class Operators(ABC):
    """The base of a value that pairs some IR with the builder that makes more of it."""

    # This makes a NumPy scalar on the left defer to the reflected operator.
    __array_ufunc__ = None

    @abstractmethod
    def apply(self, function: str, *operands: Operand) -> Self:
        """Insert an elementwise op with this value's builder. The value itself need not be an operand."""

    def __bool__(self) -> NoReturn:
        raise TypeError("an expression has no truth value until the program runs; use `where`, `&` or `|`")

    def __add__(self, other: Operand) -> Self:
        return self.apply("add", self, other)

    def __radd__(self, other: Operand) -> Self:
        return self.apply("add", other, self)

    def __sub__(self, other: Operand) -> Self:
        return self.apply("sub", self, other)

    def __rsub__(self, other: Operand) -> Self:
        return self.apply("sub", other, self)

    def __mul__(self, other: Operand) -> Self:
        return self.apply("mul", self, other)

    def __rmul__(self, other: Operand) -> Self:
        return self.apply("mul", other, self)

    def __truediv__(self, other: Operand) -> Self:
        return self.apply("div", self, other)

    def __rtruediv__(self, other: Operand) -> Self:
        return self.apply("div", other, self)

    def __floordiv__(self, other: Operand) -> Self:
        return self.apply("floor_div", self, other)

    def __rfloordiv__(self, other: Operand) -> Self:
        return self.apply("floor_div", other, self)

    def __mod__(self, other: Operand) -> Self:
        return self.apply("mod", self, other)

    def __rmod__(self, other: Operand) -> Self:
        return self.apply("mod", other, self)

    def __pow__(self, other: Operand) -> Self:
        return self.apply("pow", self, other)

    def __rpow__(self, other: Operand) -> Self:
        return self.apply("pow", other, self)

    def __rshift__(self, other: Operand) -> Self:
        return self.apply("shift_right", self, other)

    def __rrshift__(self, other: Operand) -> Self:
        return self.apply("shift_right", other, self)

    def __and__(self, other: Operand) -> Self:
        return self.apply("and", self, other)

    def __rand__(self, other: Operand) -> Self:
        return self.apply("and", other, self)

    def __or__(self, other: Operand) -> Self:
        return self.apply("or", self, other)

    def __ror__(self, other: Operand) -> Self:
        return self.apply("or", other, self)

    def __xor__(self, other: Operand) -> Self:
        return self.apply("xor", self, other)

    def __rxor__(self, other: Operand) -> Self:
        return self.apply("xor", other, self)

    def __eq__(self, other: Operand) -> Self:  # type: ignore[override]
        return self.apply("equal", self, other)

    def __ne__(self, other: Operand) -> Self:  # type: ignore[override]
        return self.apply("not_equal", self, other)

    def __lt__(self, other: Operand) -> Self:
        return self.apply("less", self, other)

    def __le__(self, other: Operand) -> Self:
        return self.apply("less_equal", self, other)

    def __gt__(self, other: Operand) -> Self:
        return self.apply("greater", self, other)

    def __ge__(self, other: Operand) -> Self:
        return self.apply("greater_equal", self, other)

    def __neg__(self) -> Self:
        return self.apply("neg", self)

    def __abs__(self) -> Self:
        return self.apply("abs", self)

    def __invert__(self) -> Self:
        return self.apply("not", self)


E = TypeVar("E", bound=Operators)


def where(condition: E, if_true: Operand, if_false: Operand) -> E:
    return condition.apply("where", condition, if_true, if_false)


def maximum(a: E, b: Operand) -> E:
    return a.apply("max", a, b)


def minimum(a: E, b: Operand) -> E:
    return a.apply("min", a, b)


def clip(x: E, low: Operand, high: Operand) -> E:
    return minimum(maximum(x, low), high)


def rint(x: E) -> E:
    """Round to the nearest whole number, with ties to the even one."""
    return x.apply("round", x)


def floor(x: E) -> E:
    return x.apply("floor", x)


def ceil(x: E) -> E:
    return x.apply("ceil", x)


def sign(x: E) -> E:
    return x.apply("sign", x)


def relu(x: E) -> E:
    return x.apply("relu", x)


def sqrt(x: E) -> E:
    return x.apply("sqrt", x)


def exp(x: E) -> E:
    return x.apply("exp", x)


def log(x: E) -> E:
    return x.apply("log", x)


def tanh(x: E) -> E:
    return x.apply("tanh", x)


def sigmoid(x: E) -> E:
    return x.apply("sigmoid", x)


def erf(x: E) -> E:
    return x.apply("erf", x)


def sin(x: E) -> E:
    return x.apply("sin", x)


def cos(x: E) -> E:
    return x.apply("cos", x)


def atan(x: E) -> E:
    return x.apply("atan", x)


def stop_gradient(x: E) -> E:
    return x.apply("stop_gradient", x)

"""The functions on single elements, and the reductions: their type rules, NumPy meanings and derivatives.

Each function is an op of the axes dialect (`axes.add`) and a function of `kernels.apply`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.operators import Operators, cos, exp, log, sign, sin, where
from ngraph.support.dtypes import (
    ANY,
    BITS,
    BOOL,
    F64,
    FLOATS,
    KIND_WORDS,
    NAMES,
    NUMBERS,
    UNSIGNED,
    Array,
    DType,
    extremes,
    kind_of,
    widened,
)

Derivative: TypeAlias = Callable[..., Any]
"""The VJP of a function for one of its operands, written with operators that build IR.

It is called as `(g, y, *operands)`, where `y` is the function's result and `g` is the cotangent of `y`. It
returns the operand's cotangent.
"""


DIVIDED_BY_ZERO = "an integer is divided by zero"


class ValueFailure(Exception):
    """The error of an op that meets a bad value, such as an index out of range or an integer divisor of 0."""


@dataclass(frozen=True)
class Function:
    """The definition of one elementwise function."""

    kinds: str
    """The element types that it takes, as a string of NumPy's kind codes."""
    meaning: Callable[..., Any]
    """The reference implementation, on NumPy arrays."""
    derivatives: tuple[Derivative | None, ...]
    """The VJP for each operand, or None where the derivative is zero."""
    is_comparison: bool = False
    """Whether it is a comparison, whose result is bool whatever its operands are."""
    is_associative: bool = False
    """Whether it is associative and commutative, apart from rounding."""
    cost: int = 1
    """Its rough cost, in vector instructions."""

    @property
    def arity(self) -> int:
        return len(self.derivatives)


def _divide(a: Array, b: Array) -> Any:
    """Divide as C does: a quotient of integers rounds toward zero."""
    if a.dtype.kind == "f":
        return a / b
    return (a - np.fmod(a, b)) // b


def _power(base: Array, exponent: Array) -> Any:
    """Raise to a power. A negative power of an integer rounds toward zero, as a division does."""
    if base.dtype.kind == "f":
        # NumPy has short cuts for some scalar exponents, such as sqrt for 0.5, that differ at -0 and -inf.
        # Full copies of the operands avoid them.
        base, exponent = np.broadcast_arrays(base, exponent)
        return np.power(np.array(base), np.array(exponent))
    # Only 1 and -1 have negative powers that are not zero, and those depend on the exponent's parity alone.
    is_negative = exponent < 0
    power = np.power(base, np.where(is_negative, exponent & 1, exponent))
    return np.where(is_negative & (np.abs(base) != 1), 0, power)


def _sigmoid(x: Array) -> Any:
    """Compute the logistic function in f64, in a form whose `exp` cannot overflow."""
    small = np.exp(-np.abs(x.astype(np.float64)))
    return np.where(x < 0, small, 1) / (1 + small)


def erf(x: Array) -> Any:
    """Compute the error function, which NumPy lacks, in f64."""
    return np.vectorize(math.erf, otypes=[np.float64])(x)


def _identity_vjp(g: Operators, *_: Operators) -> Operators:
    return g


def _negation_vjp(g: Operators, *_: Operators) -> Operators:
    return -g


def _power_base_vjp(g: Operators, y: Operators, base: Operators, exponent: Operators) -> Operators:
    # The derivative of x**0 is 0 everywhere, but at x = 0 the usual formula would give 0 * inf.
    is_zero_to_zero = (base == 0) & (exponent == 0)
    lowered_exponent = where(is_zero_to_zero, 0, exponent - 1)
    return g * (exponent * base**lowered_exponent)


def _power_exponent_vjp(g: Operators, y: Operators, base: Operators, exponent: Operators) -> Operators:
    # A base of 0 is replaced, so that the derivative there is 0 rather than 0 * -inf.
    nonzero_base = where(base == 0, 1, base)
    return g * (y * log(nonzero_base))


def _extremum_vjp(position: int) -> Derivative:
    """Return the VJP of max or min for the operand at `position`. Operands that tie get half each."""

    def vjp(g: Operators, y: Operators, *operands: Operators) -> Operators:
        is_chosen = operands[position] == y
        is_tie = operands[0] == operands[1]
        return where(is_chosen, where(is_tie, g * 0.5, g), 0)

    return vjp


_ZERO_VJPS = (None, None)
"""The derivatives of a binary function that is piecewise constant, or that takes no floats."""

FUNCTIONS = {
    # Arithmetic.
    "add": Function(NUMBERS, np.add, (_identity_vjp, _identity_vjp), is_associative=True),
    "sub": Function(NUMBERS, np.subtract, (_identity_vjp, _negation_vjp)),
    "mul": Function(
        NUMBERS, np.multiply, (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a), is_associative=True
    ),
    "div": Function(NUMBERS, _divide, (lambda g, y, a, b: g / b, lambda g, y, a, b: -(g / b * y)), cost=8),
    "floor_div": Function(NUMBERS, np.floor_divide, _ZERO_VJPS, cost=100),
    "mod": Function(NUMBERS, np.mod, (_identity_vjp, lambda g, y, a, b: g * -(a // b)), cost=100),
    "pow": Function(NUMBERS, _power, (_power_base_vjp, _power_exponent_vjp), cost=200),
    "max": Function(ANY, np.maximum, (_extremum_vjp(0), _extremum_vjp(1)), is_associative=True),
    "min": Function(ANY, np.minimum, (_extremum_vjp(0), _extremum_vjp(1)), is_associative=True),
    # Bits and bools.
    "and": Function(BITS, np.bitwise_and, _ZERO_VJPS, is_associative=True),
    "or": Function(BITS, np.bitwise_or, _ZERO_VJPS, is_associative=True),
    "xor": Function(BITS, np.bitwise_xor, _ZERO_VJPS, is_associative=True),
    "not": Function(BITS, np.invert, (None,)),
    "shift_right": Function(UNSIGNED, np.right_shift, _ZERO_VJPS),
    # Comparisons.
    "equal": Function(ANY, np.equal, _ZERO_VJPS, is_comparison=True),
    "not_equal": Function(ANY, np.not_equal, _ZERO_VJPS, is_comparison=True),
    "less": Function(ANY, np.less, _ZERO_VJPS, is_comparison=True),
    "less_equal": Function(ANY, np.less_equal, _ZERO_VJPS, is_comparison=True),
    "greater": Function(ANY, np.greater, _ZERO_VJPS, is_comparison=True),
    "greater_equal": Function(ANY, np.greater_equal, _ZERO_VJPS, is_comparison=True),
    # Signs and rounding.
    "neg": Function(NUMBERS, np.negative, (_negation_vjp,)),
    "abs": Function(NUMBERS, np.abs, (lambda g, y, x: g * sign(x),)),
    "sign": Function(NUMBERS, np.sign, (None,), cost=4),
    "relu": Function(NUMBERS, lambda x: np.maximum(x, 0), (lambda g, y, x: where(y > 0, g, 0),)),
    "floor": Function(FLOATS, np.floor, (None,)),
    "ceil": Function(FLOATS, np.ceil, (None,)),
    "round": Function(FLOATS, np.rint, (None,)),
    # Roots and transcendental functions.
    "sqrt": Function(FLOATS, np.sqrt, (lambda g, y, x: g / (y + y),), cost=8),
    "exp": Function(FLOATS, np.exp, (lambda g, y, x: g * y,), cost=20),
    "log": Function(FLOATS, np.log, (lambda g, y, x: g / x,), cost=30),
    "tanh": Function(FLOATS, np.tanh, (lambda g, y, x: g * (1 - y * y),), cost=35),
    "sigmoid": Function(FLOATS, _sigmoid, (lambda g, y, x: g * (y * (1 - y)),), cost=30),
    "erf": Function(FLOATS, erf, (lambda g, y, x: g * (exp(-(x * x)) * (2 / math.sqrt(math.pi))),), cost=25),
    "sin": Function(FLOATS, np.sin, (lambda g, y, x: g * cos(x),), cost=40),
    "cos": Function(FLOATS, np.cos, (lambda g, y, x: g * -sin(x),), cost=40),
    "atan": Function(FLOATS, np.arctan, (lambda g, y, x: g / (x * x + 1),), cost=35),
    # Selection and conversion.
    "where": Function(
        ANY,
        np.where,
        (
            None,
            lambda g, y, condition, a, b: where(condition, g, 0),
            lambda g, y, condition, a, b: where(condition, 0, g),
        ),
    ),
    "stop_gradient": Function(ANY, lambda x: x, (None,), cost=0),
    # A cast needs no rule of its own, since every result and every cotangent is converted to its type.
    "cast": Function(ANY, lambda x: x, (_identity_vjp,)),
}
MOVING = ("where", "stop_gradient", "cast")
"""The functions that do no arithmetic, and so are the only ones that kernels apply to 16-bit floats."""


def result_dtype(name: str, operands: Sequence[DType], declared: DType | None = None) -> DType:
    """Return the element type of a function's result, or raise if the operands' types do not suit it.

    `declared` is the result's type as written, which only a cast is free to choose.
    """
    function = FUNCTIONS[name]
    if len(operands) != function.arity:
        raise VerifyException(f"takes {function.arity} operands, but has {len(operands)}")
    if name == "where":
        condition, *operands = operands
        if condition != BOOL:
            raise VerifyException(f"the condition must be bool, but is {NAMES[condition]}")
    dtype = common_dtype(operands, function.kinds)
    if name == "cast" and declared is not None:
        return declared
    return BOOL if function.is_comparison else dtype


def check_bitcast(source: DType, target: DType) -> None:
    """Check that two types have the same size, and that neither is bool."""
    if source.itemsize != target.itemsize or BOOL in (source, target):
        raise VerifyException(f"cannot read the bits of {NAMES[source]} as {NAMES[target]}")


def common_dtype(operands: Sequence[DType], kinds: str) -> DType:
    """Return the element type that all the operands must share, and check that it is of one of `kinds`."""
    first = operands[0]
    for other in operands:
        if other != first:
            raise VerifyException(
                f"operands have different element types, {NAMES[first]} and {NAMES[other]}; "
                "convert one with axes.cast"
            )
    if kind_of(first) not in kinds:
        raise VerifyException(f"works on {KIND_WORDS[kinds]}, not on {NAMES[first]}")
    return first


def divides_integers(name: str, dtype: DType) -> bool:
    """Tell whether a function is an integer division, which fails the call if its divisor is zero."""
    return name in ("div", "floor_div", "mod") and kind_of(dtype) != "f"


def may_invert_integers(name: str, dtype: DType) -> bool:
    """Tell whether a function is a power of signed integers, whose base may therefore be a divisor."""
    return name == "pow" and kind_of(dtype) == "i"


def apply(name: str, operands: Sequence[Array], dtype: DType) -> Array:
    """Evaluate a function on NumPy arrays, and convert its result to `dtype`.

    16-bit floats are computed in f32. An integer division by zero raises a `ValueFailure`.
    """
    if divides_integers(name, dtype):
        _, divisor = np.broadcast_arrays(*operands)  # An empty result divides by nothing.
        if not divisor.all():
            raise ValueFailure(DIVIDED_BY_ZERO)
    if may_invert_integers(name, dtype):
        base, exponent = operands
        if np.any((base == 0) & (exponent < 0)):
            raise ValueFailure(DIVIDED_BY_ZERO)
    wide_operands = [x.astype(widened(x.dtype), copy=False) for x in operands]
    values = np.asarray(FUNCTIONS[name].meaning(*wide_operands))
    if kind_of(values.dtype) == "f" and kind_of(dtype) in "iu":
        return _saturating_cast(values, dtype)
    # A 16-bit result is rounded to f32 first, as it is in kernels, which compute such types in f32.
    return values.astype(widened(dtype)).astype(dtype)


def _saturating_cast(values: Array, dtype: DType) -> Array:
    """Convert floats to integers, clamping to the type's range and turning NaN into 0.

    NumPy would leave both cases to the CPU.
    """
    low, high = (np.array(limit, dtype) for limit in extremes(dtype))
    result = np.where((values > low) & (values < high), values, 0).astype(dtype)
    result = np.where(values >= high, high, result)
    return np.where(values <= low, low, result)


@dataclass(frozen=True)
class Reduction:
    """The definition of one kind of reduction."""

    function: str
    """The name of the function in `FUNCTIONS` that combines two elements."""
    ufunc: np.ufunc
    identity: Callable[[DType], float]
    """A function from an element type to the result of reducing no elements."""


LONGEST_SUM = 1024
"""The most f32 terms that are added one after another, so that rounding errors do not pile up."""

REDUCTIONS = {
    "sum": Reduction("add", np.add, lambda dtype: 0),
    "prod": Reduction("mul", np.multiply, lambda dtype: 1),
    "max": Reduction("max", np.maximum, lambda dtype: extremes(dtype)[0]),
    "min": Reduction("min", np.minimum, lambda dtype: extremes(dtype)[1]),
}


def check_reduction(kind: str, dtype: DType) -> None:
    """Check that `kind` names a reduction that works on elements of type `dtype`."""
    if kind not in REDUCTIONS:
        raise VerifyException(f"'{kind}' is not a reduction; choose from {', '.join(REDUCTIONS)}")
    result_dtype(REDUCTIONS[kind].function, [dtype, dtype])


def accumulator_dtype(dtype: DType) -> DType:
    """Return the type that NumPy meanings accumulate in.

    Floats accumulate in f64, so that the reference is more exact than the code that it judges.
    """
    return F64 if kind_of(dtype) == "f" else dtype


def reduce(kind: str, values: Array, axes: tuple[int, ...]) -> Array:
    """Reduce a NumPy array over some of its axes."""
    wide = accumulator_dtype(values.dtype)
    reduction = REDUCTIONS[kind]
    result = reduction.ufunc.reduce(values, axes, dtype=wide, initial=reduction.identity(wide))
    return np.asarray(result).astype(values.dtype)

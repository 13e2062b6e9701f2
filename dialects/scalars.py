"""The functions on single elements: their type rules and their NumPy meanings.

Each is an op of the axes dialect (`axes.add`) and a function of `kernels.apply`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from xdsl.utils.exceptions import VerifyException

from ngraph.support.dtypes import (
    ANY,
    BITS,
    BOOL,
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
"""Called as `(f, g, y, *operands)`, where `f(name, ...)` applies a function, `g` is the result's cotangent
and `y` the result. It gives one operand's cotangent."""


DIVIDED_BY_ZERO = "an integer is divided by zero"


class ValueFailure(Exception):
    """An op met a value that fails the call, such as an index out of range or an integer divisor of zero."""


@dataclass(frozen=True)
class Function:
    kinds: str
    meaning: Callable[..., Any]
    derivatives: tuple[Derivative | None, ...]
    """One for each operand. None is zero."""
    compares: bool = False
    associates: bool = False
    """Whether its operands can be regrouped and swapped, rounding apart."""
    cost: int = 1
    """Roughly, vector instructions."""

    @property
    def arity(self) -> int:
        return len(self.derivatives)


def _divide(a: Array, b: Array) -> Any:
    """Integers round toward zero."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _power(base: Array, exponent: Array) -> Any:
    if base.dtype.kind == "f":
        # NumPy takes some exponents by short cuts, such as sqrt for 0.5, that differ at -0 and -inf.
        return np.power(*(np.array(x) for x in np.broadcast_arrays(base, exponent)))
    # A negative power of an integer rounds toward zero, as a division does.
    negative = exponent < 0
    return np.where(
        negative & (np.abs(base) != 1), 0, np.power(base, np.where(negative, exponent & 1, exponent))
    )


def _sigmoid(x: Array) -> Any:
    small = np.exp(-np.abs(x.astype(np.float64)))
    return np.where(x < 0, small, 1) / (1 + small)


def erf(x: Array) -> Any:
    return np.vectorize(math.erf, otypes=[np.float64])(x)


def _passed(f: Any, g: Any, *_: Any) -> Any:
    return g


def _negated(f: Any, g: Any, *_: Any) -> Any:
    return f("neg", g)


def _times(slope: Callable[..., Any]) -> Derivative:
    return lambda f, g, y, *operands: f("mul", g, slope(f, y, *operands))


def _power_by_base(f: Any, y: Any, base: Any, exponent: Any) -> Any:
    # 0**0 is constant, where the formula would give 0 * inf.
    constant = f("and", f("equal", base, 0), f("equal", exponent, 0))
    return f("mul", exponent, f("pow", base, f("where", constant, 0, f("sub", exponent, 1))))


def _power_by_exponent(f: Any, y: Any, base: Any, exponent: Any) -> Any:
    return f("mul", y, f("log", f("where", f("equal", base, 0), 1, base)))


def _when_chosen(position: int) -> Derivative:
    """For max and min. Operands that tie get half each."""
    return lambda f, g, y, *x: f(
        "where", f("equal", x[position], y), f("where", f("equal", *x), f("mul", g, 0.5), g), 0
    )


_FLAT = (None, None)

FUNCTIONS = {
    "add": Function(NUMBERS, np.add, (_passed, _passed), associates=True),
    "sub": Function(NUMBERS, np.subtract, (_passed, _negated)),
    "mul": Function(
        NUMBERS, np.multiply, (_times(lambda f, y, a, b: b), _times(lambda f, y, a, b: a)), associates=True
    ),
    "div": Function(
        NUMBERS,
        _divide,
        (lambda f, g, y, a, b: f("div", g, b), lambda f, g, y, a, b: f("neg", f("mul", f("div", g, b), y))),
        cost=8,
    ),
    "floor_div": Function(NUMBERS, np.floor_divide, _FLAT, cost=100),
    "mod": Function(
        NUMBERS, np.mod, (_passed, _times(lambda f, y, a, b: f("neg", f("floor_div", a, b)))), cost=100
    ),
    "pow": Function(NUMBERS, _power, (_times(_power_by_base), _times(_power_by_exponent)), cost=200),
    "max": Function(ANY, np.maximum, (_when_chosen(0), _when_chosen(1)), associates=True),
    "min": Function(ANY, np.minimum, (_when_chosen(0), _when_chosen(1)), associates=True),
    "and": Function(BITS, np.bitwise_and, _FLAT, associates=True),
    "or": Function(BITS, np.bitwise_or, _FLAT, associates=True),
    "xor": Function(BITS, np.bitwise_xor, _FLAT, associates=True),
    "not": Function(BITS, np.invert, (None,)),
    "shift_right": Function(UNSIGNED, np.right_shift, _FLAT),
    "equal": Function(ANY, np.equal, _FLAT, compares=True),
    "not_equal": Function(ANY, np.not_equal, _FLAT, compares=True),
    "less": Function(ANY, np.less, _FLAT, compares=True),
    "less_equal": Function(ANY, np.less_equal, _FLAT, compares=True),
    "greater": Function(ANY, np.greater, _FLAT, compares=True),
    "greater_equal": Function(ANY, np.greater_equal, _FLAT, compares=True),
    "neg": Function(NUMBERS, np.negative, (_negated,)),
    "abs": Function(NUMBERS, np.abs, (_times(lambda f, y, x: f("sign", x)),)),
    "sign": Function(NUMBERS, np.sign, (None,), cost=4),
    "relu": Function(
        NUMBERS, lambda x: np.maximum(x, 0), (lambda f, g, y, x: f("where", f("greater", y, 0), g, 0),)
    ),
    "floor": Function(FLOATS, np.floor, (None,)),
    "ceil": Function(FLOATS, np.ceil, (None,)),
    "round": Function(FLOATS, np.rint, (None,)),
    "sqrt": Function(FLOATS, np.sqrt, (lambda f, g, y, x: f("div", g, f("add", y, y)),), cost=8),
    "exp": Function(FLOATS, np.exp, (_times(lambda f, y, x: y),), cost=20),
    "log": Function(FLOATS, np.log, (lambda f, g, y, x: f("div", g, x),), cost=30),
    "tanh": Function(FLOATS, np.tanh, (_times(lambda f, y, x: f("sub", 1, f("mul", y, y))),), cost=35),
    "sigmoid": Function(FLOATS, _sigmoid, (_times(lambda f, y, x: f("mul", y, f("sub", 1, y))),), cost=30),
    "erf": Function(
        FLOATS,
        erf,
        (_times(lambda f, y, x: f("mul", f("exp", f("neg", f("mul", x, x))), 2 / math.sqrt(math.pi))),),
        cost=25,
    ),
    "sin": Function(FLOATS, np.sin, (_times(lambda f, y, x: f("cos", x)),), cost=100),
    "cos": Function(FLOATS, np.cos, (_times(lambda f, y, x: f("neg", f("sin", x))),), cost=100),
    "atan": Function(
        FLOATS, np.arctan, (lambda f, g, y, x: f("div", g, f("add", f("mul", x, x), 1)),), cost=100
    ),
    "where": Function(
        ANY,
        np.where,
        (None, lambda f, g, y, c, a, b: f("where", c, g, 0), lambda f, g, y, c, a, b: f("where", c, 0, g)),
    ),
    "stop_gradient": Function(ANY, lambda x: x, (None,), cost=0),
    "cast": Function(ANY, lambda x: x, (_passed,)),  # Every result and every cotangent is converted.
}
MOVING = ("where", "stop_gradient", "cast")
"""The functions that do no arithmetic, and so are the only ones that kernels apply to 16-bit floats."""


def result_dtype(name: str, operands: Sequence[DType], declared: DType | None = None) -> DType:
    """The type rule. `declared` is the result's type as written, which only a cast is free to choose."""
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
    return BOOL if function.compares else dtype


def check_bitcast(source: DType, target: DType) -> None:
    if source.itemsize != target.itemsize or BOOL in (source, target):
        raise VerifyException(f"cannot read the bits of {NAMES[source]} as {NAMES[target]}")


def common_dtype(operands: Sequence[DType], kinds: str) -> DType:
    """The one element type of some operands, which must be of the given kinds."""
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
    return name in ("div", "floor_div", "mod") and kind_of(dtype) != "f"


def may_invert_integers(name: str, dtype: DType) -> bool:
    """Tell whether this is a power whose exponent can be negative, so that its base is a divisor."""
    return name == "pow" and kind_of(dtype) == "i"


def apply(name: str, operands: Sequence[Array], dtype: DType) -> Array:
    if divides_integers(name, dtype) and not np.broadcast_arrays(*operands)[1].all():
        raise ValueFailure(DIVIDED_BY_ZERO)
    if may_invert_integers(name, dtype) and np.any((operands[0] == 0) & (operands[1] < 0)):
        raise ValueFailure(DIVIDED_BY_ZERO)
    values = np.asarray(FUNCTIONS[name].meaning(*(x.astype(widened(x.dtype), copy=False) for x in operands)))
    if kind_of(values.dtype) != "f" or kind_of(dtype) not in "iu":
        return values.astype(widened(dtype)).astype(dtype)
    # NumPy leaves these conversions to the CPU. We define them: saturate, and NaN gives 0.
    low, high = (np.array(limit, dtype) for limit in extremes(dtype))
    inside = np.where((values > low) & (values < high), values, 0).astype(dtype)
    return np.where(values <= low, low, np.where(values >= high, high, inside))


@dataclass(frozen=True)
class Reduction:
    function: str
    ufunc: np.ufunc
    identity: Callable[[DType], float]


LONGEST_SUM = 1024
"""No more f32 terms than this are added one after another, so that rounding errors do not pile up."""

REDUCTIONS = {
    "sum": Reduction("add", np.add, lambda dtype: 0),
    "prod": Reduction("mul", np.multiply, lambda dtype: 1),
    "max": Reduction("max", np.maximum, lambda dtype: extremes(dtype)[0]),
    "min": Reduction("min", np.minimum, lambda dtype: extremes(dtype)[1]),
}


def check_reduction(kind: str, dtype: DType) -> None:
    if kind not in REDUCTIONS:
        raise VerifyException(f"'{kind}' is not a reduction; choose from {', '.join(REDUCTIONS)}")
    result_dtype(REDUCTIONS[kind].function, [dtype, dtype])


def reduce(kind: str, values: Array, axes: tuple[int, ...]) -> Array:
    """Floats accumulate in f64, so that the reference is more exact than what it judges."""
    wide = np.dtype(np.float64) if kind_of(values.dtype) == "f" else values.dtype
    reduction = REDUCTIONS[kind]
    result = reduction.ufunc.reduce(values, axes, dtype=wide, initial=reduction.identity(wide))
    return np.asarray(result).astype(values.dtype)

"""ATen's arithmetic, comparisons and elementary functions. Operands arrive promoted to one type."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects import operators
from ngraph.dialects.operators import ceil, exp, floor, log, maximum, minimum, rint, sqrt, where
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.positional import formulas, shape_of
from ngraph.frontends.positional.formulas import sign_bit
from ngraph.frontends.positional.gradients import with_gradient_of
from ngraph.frontends.pytorch.call import Call, Scalar, translates, translates_pointwise
from ngraph.support.dtypes import BOOL, F64, I32, kind_of


def is_float(x: Expr) -> bool:
    return kind_of(x.dtype) == "f"


def constant_of(op: Call, x: Expr) -> float | None:
    """Return the number that a scalar operand is, or None if it is a tensor or is computed."""
    values = None if shape_of(x.value) else op.build.evaluator.value_of(x.value)
    return None if values is None else float(values)


def formula_for(*names: str) -> Callable[[Callable[..., Expr]], None]:
    """Register a function of the operands alone as the translation of some pointwise operators."""

    def add(formula: Callable[..., Expr]) -> None:
        translates_pointwise(*names)(lambda op, *operands, **options: formula(*operands, **options))

    return add


def _as_number(x: Expr) -> Expr:
    """Make a bool an integer, since the IR has no arithmetic on bools. The result is cast back."""
    return x.cast(I32) if x.dtype == BOOL else x


def _only_floats(formula: Callable[[Expr], Expr]) -> Callable[[Expr], Expr]:
    """Return a rounding function that leaves integers as they are."""
    return lambda x: formula(x) if is_float(x) else x


def trunc(x: Expr) -> Expr:
    return where(x < 0, ceil(x), floor(x))


def _exp2(x: Expr) -> Expr:
    # Multiplying by log(2) first would lose digits, and whole powers of two would not be exact.
    return exp(x.cast(F64) * math.log(2)) if x.dtype != F64 else 2**x


def _logarithm(base: int) -> Callable[[Expr], Expr]:
    """Return a logarithm that is exact at the base's powers, which `floor(log2(x))` relies on."""

    def formula(x: Expr) -> Expr:
        y = log(x.cast(F64)) / math.log(base)
        if x.dtype != F64:
            return y
        correction = operators.stop_gradient(rint(y) - y)
        return where((base ** rint(y) == x) & (abs(y) < np.inf), y + correction, y)

    return formula


def hypot(a: Expr, b: Expr) -> Expr:
    large = maximum(abs(a), abs(b))
    is_ordinary = (large > 0) & (large < np.inf)
    scale = operators.stop_gradient(where(is_ordinary, large, 1))
    y = scale * sqrt((a / scale) * (a / scale) + (b / scale) * (b / scale))
    return where((abs(a) == np.inf) | (abs(b) == np.inf), np.inf, y)


def _sign(x: Expr) -> Expr:
    """Return the sign, which for NaN is 0."""
    return where(x == x, operators.sign(_as_number(x)), 0)


def _with_prims(formulas_by_name: dict[str, Callable[..., Any]]) -> None:
    for name, formula in formulas_by_name.items():
        formula_for(name, f"prims.{name}")(formula)


_with_prims(
    {
        **{name.lower(): formula for name, formula in formulas.ELEMENTARY.items()},
        **{
            name: getattr(operators, name)
            for name in ("exp", "log", "sqrt", "sin", "cos", "atan", "tanh", "erf")
        },
        **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge", "neg")},
        "abs": lambda x: abs(_as_number(x)),
        "sign": _sign,
        "mul": lambda a, b: _as_number(a) * _as_number(b),
        "reciprocal": lambda x: 1 / x,
        "rsqrt": lambda x: 1 / sqrt(x),
        "exp2": _exp2,
        "log2": _logarithm(2),
        "log10": _logarithm(10),
        "floor": _only_floats(floor),
        "ceil": _only_floats(ceil),
        "trunc": _only_floats(trunc),
        "atan2": formulas.atan2,
        "hypot": hypot,
        "fmod": formulas.fmod,
        "remainder": operator.mod,
        "maximum": maximum,
        "minimum": minimum,
        "fmax": lambda a, b: where((a >= b) | (b != b), a, b),
        "fmin": lambda a, b: where((a <= b) | (b != b), a, b),
        "signbit": lambda x: sign_bit(x) if is_float(x) else _as_number(x) < 0,
        "isfinite": lambda x: abs(x) < np.inf if is_float(x) else x == x,
        "bitwise_not": operator.invert,
        "bitwise_and": operator.and_,
        "bitwise_or": operator.or_,
        "bitwise_xor": operator.xor,
    }
)
formula_for("sgn")(_sign)
formula_for("max.other")(maximum)
formula_for("min.other")(minimum)
formula_for("square")(lambda x: x * x)
formula_for("isnan")(lambda x: x != x)
formula_for("isinf")(lambda x: abs(x) == np.inf if is_float(x) else x != x)
formula_for("__and__")(operator.and_)
formula_for("__or__")(operator.or_)
formula_for("__xor__")(operator.xor)
formula_for("bitwise_left_shift", "__lshift__")(formulas.shift_left)
formula_for("bitwise_right_shift", "__rshift__")(formulas.shift_right)
formula_for("copysign")(lambda a, b: where(sign_bit(a) ^ sign_bit(b), -a, a))
formula_for("angle")(lambda x: where(x < 0, math.pi, where(x == x, 0, operators.stop_gradient(x))))
formula_for("where.self", "where.ScalarSelf", "where.ScalarOther", "where.Scalar", "prims.where")(where)
formula_for("masked_fill")(lambda x, mask, value: where(mask, value, x))
formula_for("prims.round")(_only_floats(rint))


@translates("logical_and", "logical_or", "logical_xor", "logical_not")
def logical(op: Call, *operands: SSAValue) -> SSAValue:
    return op.build.apply(op.name.removeprefix("logical_"), *(op.tensor(x, BOOL) for x in operands))


def _scaled(op: Call, x: Expr, alpha: Expr | None) -> Expr:
    if alpha is None or constant_of(op, alpha) == 1:
        return _as_number(x)
    return _as_number(x) * _as_number(alpha)


@translates_pointwise("add", "prims.add")
def add(op: Call, a: Expr, b: Expr, alpha: Expr | None = None) -> Expr:
    return _as_number(a) + _scaled(op, b, alpha)


@translates_pointwise("sub", "prims.sub")
def sub(op: Call, a: Expr, b: Expr, alpha: Expr | None = None) -> Expr:
    return a - _scaled(op, b, alpha)


@translates_pointwise("rsub")
def rsub(op: Call, a: Expr, b: Expr, alpha: Expr) -> Expr:
    return b - _scaled(op, a, alpha)


@translates_pointwise("div", "true_divide", "prims.div")
def div(op: Call, a: Expr, b: Expr, rounding_mode: str | None = None) -> Expr:
    if rounding_mode == "floor":
        return a // b
    # The IR's quotient of integers already rounds toward zero.
    return trunc(a / b) if rounding_mode == "trunc" and is_float(a) else a / b


formula_for("floor_divide")(operator.floordiv)

_POWERS: dict[float | None, Callable[[Expr], Expr]] = {
    0.5: sqrt,
    -0.5: lambda x: 1 / sqrt(x),
    -1: lambda x: 1 / x,
    2: lambda x: x * x,
    -2: lambda x: 1 / (x * x),
    3: lambda x: x * x * x,
}
"""The powers that PyTorch computes without `pow`, from which they differ at -0 and -inf."""


@translates_pointwise("pow", "prims.pow")
def power(op: Call, base: Expr, exponent: Expr) -> Expr:
    is_number = isinstance(op.node.args[1], int | float)
    shortcut = _POWERS.get(constant_of(op, exponent)) if is_number and is_float(base) else None
    return shortcut(base) if shortcut else _as_number(base) ** _as_number(exponent)


@translates_pointwise("round")
def round_to_decimals(op: Call, x: Expr, decimals: int = 0) -> Expr:
    if not is_float(x):
        return x
    scale = 10.0 ** abs(decimals)
    return rint(x * scale) / scale if decimals >= 0 else rint(x / scale) * scale


@translates_pointwise("clamp", "clip", "clamp_min")
def clamp(op: Call, x: Expr, low: Expr | None, high: Expr | None = None) -> Expr:
    # Unlike `maximum`, a selection gives x the whole gradient at a bound, as PyTorch does.
    if low is not None:
        x = where((x < low) | (low != low), low, x)
    if high is not None:
        x = where((x > high) | (high != high), high, x)
    return x


@translates_pointwise("clamp_max")
def clamp_max(op: Call, x: Expr, high: Expr) -> Expr:
    return clamp(op, x, None, high)


@translates_pointwise("lerp")
def lerp(op: Call, start: Expr, end: Expr, weight: Expr) -> Expr:
    """Interpolate from the nearer end, so that a weight of 0 or 1 gives that end exactly."""
    is_near_start = abs(weight) < 0.5
    return where(is_near_start, weight, weight - 1) * (end - start) + where(is_near_start, start, end)


@translates("nextafter", "prims.nextafter")
def next_after(op: Call, start: Scalar, target: Scalar) -> Expr:
    """Step to the neighbouring float, whose bits are the next integer in the direction away from zero."""
    a = op.expr(start, op.dtype)
    b = op.expr(target, op.dtype)
    bits = a.bitcast(np.dtype(f"i{op.dtype.itemsize}"))
    stepped = where((a < b) == (a > 0), bits + 1, bits - 1).bitcast(op.dtype)
    smallest = op.expr(1, bits.dtype).bitcast(op.dtype)
    y = where(a == 0, where(b > 0, smallest, -smallest), stepped)
    return with_gradient_of(where((a != a) | (b != b), np.nan, where(a == b, b, y)), where(a == b, 0, a))


@translates("frexp", "prims.frexp")
def frexp(op: Call, value: SSAValue) -> list[Expr]:
    x = op.expr(value, F64)
    is_ordinary = (abs(x) > 0) & (abs(x) < np.inf)
    # Scaling makes a subnormal number normal, so that its exponent field tells its size.
    is_tiny = abs(x) < 2.0**-1000
    field = (abs(where(is_tiny, x * 2.0**100, x)).bitcast(np.dtype("u8")) >> 52).cast(I32)
    exponent = where(is_ordinary, where(is_tiny, field - 1122, field - 1022), 0)
    half = (exponent // 2).cast(F64)  # Two factors keep each power of two in range.
    return [x * 2**-half * 2 ** (half - exponent.cast(F64)), exponent]


@translates("ldexp")
def ldexp(op: Call, x: SSAValue, exponent: SSAValue) -> Expr:
    return op.expr(x) * 2 ** op.expr(exponent)

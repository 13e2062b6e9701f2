"""The lowering of each function of `scalars.FUNCTIONS` to loops-level ops.

A function that is a single op has a row in the tables of expr.py. The others are written out here.
"""

from collections.abc import Sequence

from xdsl.dialects import arith, math
from xdsl.dialects.builtin import AnyFloat, IntegerAttr
from xdsl.dialects.vector import CombiningKindFlag as Kind
from xdsl.ir import SSAValue

from ngraph.dialects import loops
from ngraph.dialects.operators import exp, maximum, rint, where
from ngraph.dialects.symbolic.lengths import Length
from ngraph.support.dtypes import BOOL, F32, HALVES, DType
from ngraph.transforms.loops.builder import Carried, LoopBuilder
from ngraph.transforms.loops.expr import ByKind, Expr, is_single_op
from ngraph.transforms.loops.values import ValueBuilder

_LANE_REDUCTIONS = {
    "sum": ByKind(Kind.ADD, Kind.ADD, Kind.ADD),
    "prod": ByKind(Kind.MUL, Kind.MUL, Kind.MUL),
    "max": ByKind(Kind.MAXIMUMF, Kind.MAXSI, Kind.MAXUI),
    "min": ByKind(Kind.MINIMUMF, Kind.MINSI, Kind.MINUI),
}


def reduce_lanes(build: ValueBuilder, kind: str, value: SSAValue, dtype: DType) -> SSAValue:
    """Combine a vector's lanes into a scalar, by one of `scalars.REDUCTIONS`."""
    return build.reduce_lanes(_LANE_REDUCTIONS[kind].choose(dtype), value)


def apply(build: LoopBuilder, function: str, operands: Sequence[SSAValue], dtype: DType) -> SSAValue:
    """Insert the ops of any function but `cast`, on operands of `dtype`, and return the result."""
    expressions = [Expr(build, operand, dtype) for operand in operands]
    if is_single_op(function, dtype):
        return expressions[0].apply(function, *expressions).value
    return _expand(build, function, expressions).value


def multiply_add(build: ValueBuilder, a: SSAValue, b: SSAValue, total: SSAValue) -> SSAValue:
    """Return `a * b + total`, which for floats is one fused op."""
    if isinstance(loops.element_of(total.type), AnyFloat):
        return build.apply(math.FmaOp, a, b, total)
    return build.apply(arith.AddiOp, build.apply(arith.MuliOp, a, b), total)


def _expand(build: LoopBuilder, function: str, operands: Sequence[Expr]) -> Expr:
    """Write out a function that has no op of its own. `neg`, `abs`, `div` and `pow` are on integers here."""
    match function, operands:
        case "relu", [x]:
            return maximum(x, 0)
        case "sigmoid", [x]:
            small = exp(-abs(x))  # This form neither overflows nor cancels.
            return where(x < 0, small, 1) / (small + 1)
        case "not", [x]:
            return x ^ -1
        case "neg", [x]:
            return 0 - x
        case "abs", [x]:
            return x if x.dtype.kind == "u" else maximum(x, 0 - x)
        case "div", [a, b]:
            return _divide_integers(a, b)
        case "floor_div", [a, b]:
            return _floor_divmod(a, b)[0]
        case "mod", [a, b]:
            return _floor_divmod(a, b)[1]
        case "pow", [base, exponent]:
            return _integer_power(build, base, exponent)
        case "sign", [x]:  # The sign of a zero or of a NaN is that value itself.
            return where(x > 0, 1, where(x < 0, -1, x))
        case "shift_right", [x, count]:  # It takes only unsigned integers.
            return _shift_right(x, count)
        case "stop_gradient", [x]:
            return x
    raise AssertionError(f"{function} has no lowering")


def _shift_right(x: Expr, count: Expr) -> Expr:
    """Shift an unsigned integer. `>>` alone needs a count that is in range."""
    bits = 8 * x.dtype.itemsize
    known = count.value.owner
    number = known.value if isinstance(known, arith.ConstantOp) else None
    if isinstance(number, IntegerAttr) and number.value.data in range(bits):
        return x >> count
    return where(count < bits, x >> count, 0)


def _divide_integers(a: Expr, b: Expr) -> Expr:
    """Divide, rounding toward zero.

    A CPU traps on a divisor of 0, and on the lowest value over -1, so those two divisors give `a * b`. That
    is the right quotient for -1. For 0 it is only a stand-in, since the result has no true value.
    """
    is_signed = a.dtype.kind == "i"
    may_trap = b == 0
    if is_signed:
        may_trap = may_trap | (b == -1)
    quotient = a.apply_op(arith.DivSIOp if is_signed else arith.DivUIOp, a, where(may_trap, 1, b))
    return where(may_trap, a * b, quotient)


def _floor_divmod(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """Return the quotient and the remainder as Python's `divmod` does: the remainder has the sign of `b`."""
    is_by_zero = b == 0
    # First come the quotient that is rounded toward zero, and its remainder.
    if a.dtype.kind == "f":
        rest = a.apply_op(loops.RemainderOp, a, b)
        # (a - rest) / b is a whole number but for rounding. A plain floor(a / b) can be off by one.
        quotient = where(is_by_zero, a / b, rint((a - rest) / b))
        # A remainder of zero takes the divisor's sign too.
        zero = abs(rest)
        rest = where(rest == 0, where(b < 0, -zero, zero), rest)
    else:
        # If only one operand is a vector, broadcast the other once, and not in each op of the division.
        dividend, divisor = a.build.unify([a.value, b.value])
        quotient = _divide_integers(a.wrap(dividend), b.wrap(divisor))
        rest = where(is_by_zero, 0, a - quotient * b)
    signs_differ = (rest < 0) ^ (b < 0)
    was_rounded_up = (rest != 0) & signs_differ
    return where(was_rounded_up, quotient - 1, quotient), where(was_rounded_up, rest + b, rest)


def _integer_power(build: LoopBuilder, base: Expr, exponent: Expr) -> Expr:
    """Raise to a power by repeated squaring, in a loop with a step for each bit of the exponent."""

    def step(_: Length, carried: Carried) -> Carried:
        power, square, bits = (base.wrap(value) for value in carried)
        power = where((bits & 1) != 0, power * square, power)
        square = square * square
        bits = bits.apply_op(arith.ShRUIOp, bits, 1)
        return [power.value, square.value, bits.value]

    initial = build.unify([1, base.value, exponent.value])
    power = base.wrap(build.loop(0, 8 * base.dtype.itemsize, step, initial)[0])
    if base.dtype.kind == "u":
        return power
    # A negative power is a fraction, which rounds to zero, unless the base is 1 or -1.
    is_negative = exponent < 0
    is_not_one = base != 1
    is_not_minus_one = base != -1
    return where(is_negative & is_not_one & is_not_minus_one, 0, power)


def cast(build: LoopBuilder, x: SSAValue, source: DType, target: DType) -> SSAValue:
    """Convert a value from one dtype to another. 16-bit floats go by way of f32."""
    if source in HALVES:
        return cast(build, build.widen(x, source), F32, target)
    if target in HALVES:
        return build.narrow(cast(build, x, source, F32), target)
    number = Expr(build, x, source)
    if target == BOOL:
        return (number != 0).value
    return number.convert(target).value

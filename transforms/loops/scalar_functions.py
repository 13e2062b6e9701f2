"""Each function of `scalars.FUNCTIONS` as loops-level ops."""

from collections.abc import Sequence

from xdsl.dialects import arith, math
from xdsl.dialects.vector import CombiningKindFlag as Kind
from xdsl.ir import Operation, SSAValue

from ngraph.dialects import loops
from ngraph.dialects.symbolic.lengths import Length
from ngraph.support.dtypes import BOOL, F32, HALVES, DType
from ngraph.transforms.loops.builder import Carried, LoopBuilder
from ngraph.transforms.loops.values import Operand, Values, value_type

# By kind: float, signed, and unsigned or bool.
_OPS: dict[str, tuple[type[Operation], ...]] = {
    "add": (arith.AddfOp, arith.AddiOp, arith.AddiOp),
    "sub": (arith.SubfOp, arith.SubiOp, arith.SubiOp),
    "mul": (arith.MulfOp, arith.MuliOp, arith.MuliOp),
    "max": (arith.MaximumfOp, arith.MaxSIOp, arith.MaxUIOp),
    "min": (arith.MinimumfOp, arith.MinSIOp, arith.MinUIOp),
    "and": (arith.AndIOp,) * 3,
    "or": (arith.OrIOp,) * 3,
    "xor": (arith.XOrIOp,) * 3,
    "div": (arith.DivfOp,),
    "neg": (arith.NegfOp,),
    "abs": (math.AbsFOp,),
    "pow": (math.PowFOp,),
    "floor": (math.FloorOp,),
    "ceil": (math.CeilOp,),
    "round": (math.RoundEvenOp,),
    "sqrt": (math.SqrtOp,),
    "exp": (math.ExpOp,),
    "log": (math.LogOp,),
    "tanh": (math.TanhOp,),
    "erf": (math.ErfOp,),
    "sin": (math.SinOp,),
    "cos": (math.CosOp,),
    "atan": (math.AtanOp,),
}
_PREDICATES = {
    "equal": ("oeq", "eq", "eq"),
    "not_equal": ("une", "ne", "ne"),
    "less": ("olt", "slt", "ult"),
    "less_equal": ("ole", "sle", "ule"),
    "greater": ("ogt", "sgt", "ugt"),
    "greater_equal": ("oge", "sge", "uge"),
}
_ACROSS_LANES = {
    "sum": (Kind.ADD,) * 3,
    "prod": (Kind.MUL,) * 3,
    "max": (Kind.MAXIMUMF, Kind.MAXSI, Kind.MAXUI),
    "min": (Kind.MINIMUMF, Kind.MINSI, Kind.MINUI),
}


def _column(dtype: DType) -> int:
    return {"f": 0, "i": 1}.get(dtype.kind, 2)


def reduce_lanes(build: Values, kind: str, value: SSAValue, dtype: DType) -> SSAValue:
    return build.across_lanes(_ACROSS_LANES[kind][_column(dtype)], value)


def apply(build: LoopBuilder, function: str, operands: Sequence[SSAValue], dtype: DType) -> SSAValue:
    """`dtype` is the operands'. For a cast, see `cast`."""
    column, x = _column(dtype), operands[0]
    if column < len(_OPS.get(function, ())):
        return build.apply(_OPS[function][column], *operands)
    if function in _PREDICATES:
        return build.compare(_PREDICATES[function][column], *operands)
    match function:
        case "where":
            return build.select(*operands)
        case "relu":
            return build.apply(_OPS["max"][column], x, 0)
        case "sigmoid":  # From exp(-|x|), which neither overflows nor cancels.
            small = build.apply(math.ExpOp, build.apply(arith.NegfOp, build.apply(math.AbsFOp, x)))
            above = build.select(build.compare("olt", x, 0), small, 1)
            return build.apply(arith.DivfOp, above, build.apply(arith.AddfOp, small, 1))
        case "not":
            return build.apply(arith.XOrIOp, x, -1)
        case "neg":
            return build.apply(arith.SubiOp, 0, x)
        case "abs":
            return x if dtype.kind == "u" else build.apply(arith.MaxSIOp, x, build.apply(arith.SubiOp, 0, x))
        case "div":
            return _divide_integers(build, x, operands[1], signed=dtype.kind == "i")
        case "floor_div" | "mod":
            return _floor_divmod(build, x, operands[1], dtype)[function == "mod"]
        case "pow":
            return _integer_power(build, x, operands[1], dtype)
        case "sign":  # A zero or a NaN is its own.
            above, below = (build.compare(_PREDICATES[name][column], x, 0) for name in ("greater", "less"))
            return build.select(above, 1, build.select(below, -1, x))
        case "shift_right":
            fits = build.compare("ult", operands[1], 8 * dtype.itemsize)
            return build.select(fits, build.apply(arith.ShRUIOp, *operands), 0)
        case "stop_gradient":
            return x
    raise AssertionError(f"{function} has no lowering")


def _divide_integers(build: Values, a: SSAValue, b: SSAValue, signed: bool) -> SSAValue:
    """The CPU traps on a divisor of 0, and on the lowest value over -1. Both of those are `a * b` here."""
    special = build.compare("eq", b, 0)
    if signed:
        special = build.apply(arith.OrIOp, special, build.compare("eq", b, -1))
    quotient = build.apply(arith.DivSIOp if signed else arith.DivUIOp, a, build.select(special, 1, b))
    return build.select(special, build.apply(arith.MuliOp, a, b), quotient)


def _floor_divmod(build: LoopBuilder, a: SSAValue, b: SSAValue, dtype: DType) -> tuple[SSAValue, SSAValue]:
    """As in Python, the remainder has the divisor's sign."""

    def f(function: str, *operands: Operand) -> SSAValue:
        return apply(build, function, build.alike(operands), dtype)

    by_zero = f("equal", b, 0)
    if dtype.kind == "f":
        rest = build.apply(loops.RemainderOp, a, b)
        # Whole but for rounding, which a plain floor(a / b) would get wrong.
        quotient = build.select(by_zero, f("div", a, b), f("round", f("div", f("sub", a, rest), b)))
    else:
        quotient = f("div", a, b)
        rest = build.select(by_zero, 0, f("sub", a, f("mul", quotient, b)))
    signs_differ = build.apply(arith.XOrIOp, f("less", rest, 0), f("less", b, 0))
    overshot = build.all_of([f("not_equal", rest, 0), signs_differ])
    return build.select(overshot, f("sub", quotient, 1), quotient), build.select(
        overshot, f("add", rest, b), rest
    )


def _integer_power(build: LoopBuilder, base: SSAValue, exponent: SSAValue, dtype: DType) -> SSAValue:
    """By squaring, once for each bit of the exponent."""

    def step(_: Length, carried: Carried) -> Carried:
        power, square, bits = carried
        odd = build.compare("ne", build.apply(arith.AndIOp, bits, 1), 0)
        power = build.select(odd, build.apply(arith.MuliOp, power, square), power)
        return [power, build.apply(arith.MuliOp, square, square), build.apply(arith.ShRUIOp, bits, 1)]

    power = build.loop(0, 8 * dtype.itemsize, step, build.alike([1, base, exponent]))[0]
    if dtype.kind == "u":
        return power
    vanishes = [build.compare("slt", exponent, 0), *(build.compare("ne", base, unit) for unit in (1, -1))]
    return build.select(build.all_of(vanishes), 0, power)


def cast(build: LoopBuilder, x: SSAValue, source: DType, target: DType) -> SSAValue:
    if source in HALVES:
        return cast(build, build.widen(x, source), F32, target)
    if target in HALVES:
        return build.narrow(cast(build, x, source, F32), target)
    if target == BOOL:
        return build.compare(_PREDICATES["not_equal"][_column(source)], x, 0)
    integer = target if source.kind == "f" else source
    return build.convert(x, value_type(target), unsigned=integer.kind in "ub")

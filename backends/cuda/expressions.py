"""The table of C++ expressions for one lane of each loops-level op that only computes.

An integer is held in an unsigned type, so that it wraps, and each op casts it to the sign that it needs. An
index is held in the signed type `idx`, which each kernel defines as 32 or 64 bits.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from xdsl.dialects import arith, math, vector
from xdsl.dialects.builtin import AnyFloat, IndexType, IntegerType, bf16, f16, f32, f64, i1
from xdsl.ir import Attribute, Operation

from ngraph.backends.unsupported import Unsupported
from ngraph.dialects import loops
from ngraph.dialects.loops import element_of

Spell: TypeAlias = Callable[..., str]
"""A function that takes an op and the C++ of each operand, and returns the C++ of the result."""

_TYPES: dict[Attribute, str] = {
    i1: "bool",
    f16: "u16",
    bf16: "u16",
    f32: "float",
    f64: "double",
    IndexType(): "idx",
}


def c_type(type: Attribute) -> str:
    """Return the C++ type of a scalar, or of one element of a vector or a memref."""
    element = element_of(type)
    if isinstance(element, IntegerType) and element.bitwidth in (8, 16, 32, 64):
        return f"u{element.bitwidth}"
    if element not in _TYPES:
        raise Unsupported(f"the type {type}")
    return _TYPES[element]


def literal(value: float, type: Attribute) -> str:
    """Return the C++ for a constant. A negative one is in parentheses, so that it can follow any operator."""
    name = c_type(type)
    if name == "bool":
        return "true" if value else "false"
    if name == "idx":
        return str(value) if value >= 0 else f"({value})"
    if name in ("float", "double"):
        return _float_literal(value, name)
    bits = int(name.removeprefix("u"))
    return f"{int(value) % 2**bits}{_unsigned_suffix(bits)}"


def _unsigned_suffix(bits: int) -> str:
    return "ull" if bits == 64 else "u"


def _float_literal(value: float, name: str) -> str:
    """Return the C++ for a `float` or a `double`. An infinity or a NaN is spelled by its bits."""
    number = np.array(value, np.float32 if name == "float" else np.float64)
    if not np.isfinite(value):
        pattern = number.view(f"u{number.itemsize}")
        return f"ng_bits<{name}>({pattern:#x}{_unsigned_suffix(8 * number.itemsize)})"
    text = f"{number!s}f" if name == "float" else str(number)
    return f"({text})" if text.startswith("-") else text


def _with_sign(x: str, type: Attribute, signed: bool) -> str:
    """Cast an integer to a signed or an unsigned type."""
    name = c_type(type)
    if name == "idx":
        return f"(idx){x}" if signed else f"(uidx){x}"
    if name == "bool":
        return f"-(i32){x}" if signed else x  # As a signed integer of one bit, true is -1.
    if signed:
        return f"(i{name.removeprefix('u')}){x}"
    return x if name in ("u32", "u64") else f"(u32){x}"  # C++ would promote a narrower one to a signed int.


def _plain(pattern: str) -> Spell:
    """Return the spelling that fills a format string with the operands."""
    return lambda op, *operands: pattern.format(*operands)


def _integer(pattern: str, signed: bool = False) -> Spell:
    """Return the spelling that fills a format string with the operands, cast to one sign."""

    def spell(op: Operation, *operands: str) -> str:
        type = op.operands[0].type
        return pattern.format(*(_with_sign(x, type, signed) for x in operands))

    return spell


def _wrapping(symbol: str) -> Spell:
    """Return the spelling of an integer operator that wraps on overflow."""

    def spell(op: Operation, a: str, b: str) -> str:
        type = op.operands[0].type
        if c_type(type) == "idx":  # An index cannot overflow, and the compiler may rely on that.
            return f"{a} {symbol} {b}"
        return f"{_with_sign(a, type, signed=False)} {symbol} {_with_sign(b, type, signed=False)}"

    return spell


def _shift(symbol: str, signed: bool = False) -> Spell:
    """Return the spelling of a shift. The count is masked, because C++ leaves a large one undefined."""

    def spell(op: Operation, x: str, count: str) -> str:
        type = op.results[0].type
        mask = 63 if c_type(type) in ("u64", "idx") else 31
        return f"{_with_sign(x, type, signed)} {symbol} ({count} & {mask})"

    return spell


def _library(name: str) -> Spell:
    """Return the spelling of a call to the math library, such as `exp` or `expf`."""

    def spell(op: Operation, *operands: str) -> str:
        suffix = "f" if c_type(op.results[0].type) == "float" else ""
        return f"{name}{suffix}({', '.join(operands)})"

    return spell


def _compare(op: loops.CompareOp, a: str, b: str) -> str:
    type = op.lhs.type
    if not isinstance(element_of(type), AnyFloat):
        signed = op.predicate.data.startswith("s")
        a = _with_sign(a, type, signed)
        b = _with_sign(b, type, signed)
    return f"{a} {op.relation} {b}"


def _convert(op: loops.ConvertOp, x: str) -> str:
    source = element_of(op.value.type)
    target = element_of(op.result.type)
    if source in (f16, bf16) or target in (f16, bf16):
        if f32 not in (source, target):
            raise Unsupported(f"converting {source} to {target}")
        return f"ng_from_{source}({x})" if target == f32 else f"ng_to_{target}({x})"
    if not isinstance(source, AnyFloat):
        x = _with_sign(x, source, signed=not op.unsigned)
        return f"{x} & 1" if target == i1 else f"({c_type(target)}){x}"
    if isinstance(target, AnyFloat):
        return f"({c_type(target)}){x}"
    if not isinstance(target, IntegerType) or target == i1:
        raise Unsupported(f"converting {source} to {target}")
    return _saturate(x, source, target, signed=not op.unsigned)


def _saturate(x: str, source: Attribute, target: IntegerType, signed: bool) -> str:
    """Convert a float to an integer, clamping it to the integer type's range."""
    name = f"i{target.bitwidth}" if signed else f"u{target.bitwidth}"
    value_bits = target.bitwidth - 1 if signed else target.bitwidth
    lowest = literal(-(2**value_bits) if signed else 0, target)
    highest = literal(2**value_bits - 1, target)
    # The first number that is too large is a power of two, and so is exact as a float. `highest` may not be.
    limit = literal(2.0**value_bits, source)
    return f"ng_saturate<{name}, {c_type(source)}>({x}, ({name}){lowest}, ({name}){highest}, {limit})"


def _bitcast(op: Operation, x: str) -> str:
    source = c_type(op.operands[0].type)
    target = c_type(op.results[0].type)
    return x if source == target else f"ng_bits<{target}, {source}>({x})"


def _shuffle(op: loops.ShuffleOp, x: str) -> str:
    if c_type(op.value.type) in ("bool", "u8", "u16"):
        x = f"(u32){x}"  # CUDA's shuffles take no narrower type.
    return f"__shfl_xor_sync(0xffffffffu, {x}, {op.bits.data})"


EXPRESSIONS: dict[type[Operation], Spell] = {
    arith.AddiOp: _wrapping("+"),
    arith.SubiOp: _wrapping("-"),
    arith.MuliOp: _wrapping("*"),
    arith.DivSIOp: _integer("{} / {}", signed=True),
    arith.DivUIOp: _integer("{} / {}"),
    arith.RemUIOp: _integer("{} % {}"),
    arith.FloorDivSIOp: _integer("ng_floor_divide({}, {})", signed=True),
    arith.AndIOp: _plain("{} & {}"),
    arith.OrIOp: _plain("{} | {}"),
    arith.XOrIOp: _plain("{} ^ {}"),
    arith.ShLIOp: _shift("<<"),
    arith.ShRSIOp: _shift(">>", signed=True),
    arith.ShRUIOp: _shift(">>"),
    arith.MaxSIOp: _integer("{0} > {1} ? {0} : {1}", signed=True),
    arith.MinSIOp: _integer("{0} < {1} ? {0} : {1}", signed=True),
    arith.MaxUIOp: _integer("{0} > {1} ? {0} : {1}"),
    arith.MinUIOp: _integer("{0} < {1} ? {0} : {1}"),
    arith.AddfOp: _plain("{} + {}"),
    arith.SubfOp: _plain("{} - {}"),
    arith.MulfOp: _plain("{} * {}"),
    arith.DivfOp: _plain("{} / {}"),
    arith.NegfOp: _plain("-{}"),
    arith.MaximumfOp: _plain("ng_max({}, {})"),
    arith.MinimumfOp: _plain("ng_min({}, {})"),
    arith.SelectOp: _plain("{} ? {} : {}"),
    arith.BitcastOp: _bitcast,
    math.FmaOp: _library("fma"),
    math.AbsFOp: _library("fabs"),
    math.CopySignOp: _library("copysign"),
    math.FloorOp: _library("floor"),
    math.CeilOp: _library("ceil"),
    math.RoundEvenOp: _library("rint"),
    math.SqrtOp: _library("sqrt"),
    math.PowFOp: _library("pow"),
    math.ExpOp: _library("exp"),
    math.LogOp: _library("log"),
    math.AtanOp: _library("atan"),
    math.SinOp: _library("sin"),
    math.CosOp: _library("cos"),
    math.TanhOp: _library("tanh"),
    math.ErfOp: _library("erf"),
    loops.CompareOp: _compare,
    loops.SelectOp: _plain("{} ? {} : {}"),
    loops.ConvertOp: _convert,
    loops.RemainderOp: _library("fmod"),
    loops.RoundTf32Op: _plain("ng_round_tf32({})"),
    loops.ShuffleOp: _shuffle,
    loops.ClockOp: _plain("ng_clock()"),
}

_REDUCTION_OPS: dict[str, type[Operation]] = {
    "add": arith.AddiOp,
    "mul": arith.MuliOp,
    "and": arith.AndIOp,
    "or": arith.OrIOp,
    "maxsi": arith.MaxSIOp,
    "minsi": arith.MinSIOp,
    "maxui": arith.MaxUIOp,
    "minui": arith.MinUIOp,
    "addf": arith.AddfOp,
    "mulf": arith.MulfOp,
    "maximumf": arith.MaximumfOp,
    "minimumf": arith.MinimumfOp,
}


def combine_lanes(op: vector.ReductionOp, a: str, b: str) -> str:
    """Return the C++ that combines two lanes of a vector that is being reduced."""
    kind: str = op.kind.data.value
    if kind in ("add", "mul") and isinstance(op.results[0].type, AnyFloat):
        kind += "f"
    # A second operand would be an accumulator.
    if kind not in _REDUCTION_OPS or len(op.operands) > 1:
        raise Unsupported("this kind of reduction")
    return EXPRESSIONS[_REDUCTION_OPS[kind]](op, a, b)

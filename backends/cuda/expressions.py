"""The C++ for one lane of each op that only computes. An integer is held unsigned, and an index signed."""

import math as numbers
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
"""Called with the op, and with each operand's expression."""


def c_type(type: Attribute) -> str:
    """Of one element. `idx` is as wide as the kernel's indices need."""
    element = element_of(type)
    if isinstance(element, IntegerType) and element.bitwidth in (8, 16, 32, 64):
        return f"u{element.bitwidth}"
    if element not in _TYPES:
        raise Unsupported(f"the type {type}")
    return _TYPES[element]


_TYPES: dict[Attribute, str] = {
    i1: "bool",
    f16: "u16",
    bf16: "u16",
    f32: "float",
    f64: "double",
    IndexType(): "idx",
}


def literal(value: float, type: Attribute) -> str:
    name = c_type(type)
    if name == "bool":
        return "true" if value else "false"
    if name == "idx":
        return str(value) if value >= 0 else f"({value})"
    if name.startswith("u"):
        return f"{int(value) % 2 ** int(name[1:])}{'ull' if name == 'u64' else 'u'}"
    number = np.array(value, np.float32 if name == "float" else np.float64)
    if not numbers.isfinite(value):
        return f"ng_bits<{name}>({number.view(f'u{number.itemsize}'):#x}{'u' if name == 'float' else 'ull'})"
    text = f"{number!s}{'f' if name == 'float' else ''}"
    return f"({text})" if text.startswith("-") else text


def _as(x: str, type: Attribute, signed: bool) -> str:
    """An integer with the sign that an op gives it. C++ would sign an unsigned one of under 32 bits."""
    name = c_type(type)
    if name == "idx":
        return f"(idx){x}" if signed else f"(uidx){x}"
    if name == "bool":
        return f"-(i32){x}" if signed else x
    if signed:
        return f"(i{name[1:]}){x}"
    return x if name in ("u32", "u64") else f"(u32){x}"


def _integer(pattern: str, signed: bool = False) -> Spell:
    return lambda op, *operands: pattern.format(*(_as(x, op.operands[0].type, signed) for x in operands))


def _wrapping(symbol: str) -> Spell:
    def spell(op: Operation, a: str, b: str) -> str:
        if c_type(op.results[0].type) == "idx":  # It cannot overflow, and the compiler may rely on that.
            return f"{a} {symbol} {b}"
        return _integer(f"{{}} {symbol} {{}}")(op, a, b)

    return spell


def _shift(symbol: str, signed: bool = False) -> Spell:
    def spell(op: Operation, x: str, count: str) -> str:
        type = op.results[0].type
        return f"{_as(x, type, signed)} {symbol} ({count} & {63 if c_type(type) in ('u64', 'idx') else 31})"

    return spell


def _library(name: str) -> Spell:
    return lambda op, *operands: (
        f"{name}{'f' * (c_type(op.results[0].type) == 'float')}({', '.join(operands)})"
    )


def _plain(pattern: str) -> Spell:
    return lambda op, *operands: pattern.format(*operands)


def _compare(op: loops.CompareOp, a: str, b: str) -> str:
    predicate, type = op.predicate.data, op.lhs.type
    if not isinstance(element_of(type), AnyFloat):
        a, b = (_as(x, type, predicate.startswith("s")) for x in (a, b))
    return f"{a} {op.relation} {b}"


def _convert(op: loops.ConvertOp, x: str) -> str:
    source, target = element_of(op.value.type), element_of(op.result.type)
    if source in (f16, bf16) or target in (f16, bf16):
        if f32 not in (source, target):
            raise Unsupported(f"converting {source} to {target}")
        return f"ng_from_{source}({x})" if target == f32 else f"ng_to_{target}({x})"
    if not isinstance(source, AnyFloat):
        x = _as(x, source, not op.unsigned)
        return f"{x} & 1" if target == i1 else f"({c_type(target)}){x}"
    if isinstance(target, AnyFloat):
        return f"({c_type(target)}){x}"
    if not isinstance(target, IntegerType) or target == i1:
        raise Unsupported(f"converting {source} to {target}")
    name, bits = f"{'u' if op.unsigned else 'i'}{target.bitwidth}", target.bitwidth - (not op.unsigned)
    lowest, highest = (
        f"({name}){literal(end, target)}" for end in (0 if op.unsigned else -(2**bits), 2**bits - 1)
    )
    return f"ng_saturate<{name}, {c_type(source)}>({x}, {lowest}, {highest}, {literal(2.0**bits, source)})"


def _bitcast(op: Operation, x: str) -> str:
    source, target = c_type(op.operands[0].type), c_type(op.results[0].type)
    return x if source == target else f"ng_bits<{target}, {source}>({x})"


def _shuffle(op: loops.ShuffleOp, x: str) -> str:
    name = c_type(op.value.type)
    passed = f"(u32){x}" if name in ("bool", "u8", "u16") else x
    return f"__shfl_xor_sync(0xffffffffu, {passed}, {op.bits.data})"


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

_COMBINING: dict[str, type[Operation]] = {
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


def combination(op: vector.ReductionOp, a: str, b: str) -> str:
    """Of two lanes of a vector that is being reduced."""
    kind = op.kind.data.value
    kind += "f" if kind in ("add", "mul") and isinstance(op.results[0].type, AnyFloat) else ""
    if kind not in _COMBINING or len(op.operands) > 1:
        raise Unsupported("this kind of reduction")
    return EXPRESSIONS[_COMBINING[kind]](op, a, b)

"""The table of LLVM instructions for each loops-level op that has no region and does not use the context."""

from collections.abc import Callable
from typing import TypeAlias

from llvmlite import ir
from xdsl.dialects import arith, math, memref, vector
from xdsl.dialects.builtin import DenseIntOrFPElementsAttr
from xdsl.ir import Operation

from ngraph.backends.llvm.builder import (
    I8,
    I32,
    I64,
    POINTER,
    VOID,
    Builder,
    Value,
    element_bytes,
    element_type,
    is_float,
    llvm_type,
)
from ngraph.backends.unsupported import Unsupported
from ngraph.dialects import loops
from ngraph.dialects.loops import element_of
from ngraph.support.targets import CACHE_LINE, Target

Emit: TypeAlias = Callable[..., Value]
"""A function that takes the builder, an op and its operands, and emits the op. It returns any result."""


def _method(name: str, *leading: str) -> Emit:
    """Return an emitter that calls a method of the builder, with `leading` and then the operands."""
    return lambda build, op, *operands: getattr(build, name)(*leading, *operands)


def _intrinsic(name: str) -> Emit:
    """Return an emitter that calls `llvm.<name>` on the operands."""
    return lambda build, op, *operands: build.intrinsic(name, operands)


def _result_type(op: Operation) -> Value:
    return llvm_type(op.results[0].type)


def _constant(build: Builder, op: arith.ConstantOp) -> Value:
    if isinstance(op.value, DenseIntOrFPElementsAttr):
        return ir.Constant(_result_type(op), list(op.value.get_values()))
    return ir.Constant(_result_type(op), op.value.value.data)  # type: ignore[union-attr]


def _divide(build: Builder, op: arith.DivSIOp | arith.DivUIOp, a: Value, b: Value) -> Value:
    """Divide integers. CPUs have no vector instruction for that, but f64 is exact for 32 bits."""
    is_signed = isinstance(op, arith.DivSIOp)
    if not isinstance(a.type, ir.VectorType) or a.type.element.width > 32:
        return build.binary("sdiv" if is_signed else "udiv", a, b)
    doubles = ir.VectorType(ir.DoubleType(), a.type.count)
    to_float, to_integer = (build.sitofp, build.fptosi) if is_signed else (build.uitofp, build.fptoui)
    return to_integer(build.binary("fdiv", to_float(a, doubles), to_float(b, doubles)), a.type)


def _compare(build: Builder, op: loops.CompareOp, a: Value, b: Value) -> Value:
    return build.compare(op.predicate.data, a, b)


def _convert(build: Builder, op: loops.ConvertOp, x: Value) -> Value:
    target = _result_type(op)
    if is_float(x.type) and is_float(target):
        widens = element_bytes(target) > element_bytes(x.type)
        return build.fpext(x, target) if widens else build.fptrunc(x, target)
    if is_float(x.type):
        return _saturate(build, x, target, bool(op.unsigned))
    if is_float(target):
        return build.uitofp(x, target) if op.unsigned else build.sitofp(x, target)
    if element_type(target).width < element_type(x.type).width:
        return build.trunc(x, target)
    return build.zext(x, target) if op.unsigned else build.sext(x, target)


def _saturate(build: Builder, x: Value, target: Value, is_unsigned: bool) -> Value:
    """Convert floats to integers, clamping to their range, with 0 for NaN.

    LLVM's own saturating conversion takes the lanes of a vector one at a time.
    """
    bits = element_type(target).width
    lowest = 0 if is_unsigned else -(2 ** (bits - 1))
    end = lowest + 2**bits  # Both limits are exact as floats.

    def constant(value: float, type: Value) -> Value:
        return build.splat(ir.Constant(element_type(type), value), type)

    # The conversion of a number that is out of range is poison, which a select that passes it over ignores.
    converted = build.fptoui(x, target) if is_unsigned else build.fptosi(x, target)
    is_number = build.compare("ord", x, x)
    below = build.select(is_number, constant(lowest, target), constant(0, target))
    result = build.select(build.compare("ogt", x, constant(float(lowest), x.type)), converted, below)
    return build.select(
        build.compare("oge", x, constant(float(end), x.type)), constant(end - 1, target), result
    )


_FLOAT_REDUCTIONS: dict[str, type[Operation]] = {
    "add": arith.AddfOp,
    "mul": arith.MulfOp,
    "maximumf": arith.MaximumfOp,
    "minimumf": arith.MinimumfOp,
}
_INTEGER_REDUCTIONS = {"maxsi": "smax", "minsi": "smin", "maxui": "umax", "minui": "umin"}
"""LLVM's names for the kinds of integer reduction that it spells differently."""


def _reduce(build: Builder, op: vector.ReductionOp, x: Value, *accumulator: Value) -> Value:
    if accumulator:
        raise Unsupported("a reduction that has an accumulator")
    kind = op.kind.data.value
    if not is_float(x.type):
        name = _INTEGER_REDUCTIONS.get(kind, kind)
        return build.intrinsic(f"vector.reduce.{name}", [x], _result_type(op), [x.type])
    if kind not in _FLOAT_REDUCTIONS or x.type.count.bit_count() != 1:
        raise Unsupported(f"reducing {x.type.count} floats by {kind}")
    combine = INSTRUCTIONS[_FLOAT_REDUCTIONS[kind]]
    while x.type.count > 1:  # The tree is fixed, so that the rounding is the same on every target.
        half = x.type.count // 2
        low = build.shuffle(x, x, range(half))
        high = build.shuffle(x, x, range(half, 2 * half))
        x = combine(build, op, low, high)
    return build.extract_element(x, I32(0))


def _create_mask(build: Builder, op: vector.CreateMaskOp, count: Value) -> Value:
    width = _result_type(op).count
    if isinstance(count, ir.Constant):
        return ir.Constant(_result_type(op), [lane < count.constant for lane in range(width)])
    lanes = ir.Constant(ir.VectorType(I32, width), list(range(width)))
    return build.icmp_signed("<", lanes, build.splat(build.trunc(count, I32), lanes.type))


def _load(build: Builder, op: Operation, memory: Value, offset: Value) -> Value:
    return build.read(build.address(memory, offset, _result_type(op)), _result_type(op))


def _store(build: Builder, op: Operation, value: Value, memory: Value, offset: Value) -> None:
    build.write(value, build.address(memory, offset, value.type))


def _masked_load(
    build: Builder, op: Operation, memory: Value, offset: Value, mask: Value, fill: Value
) -> Value:
    arguments = [build.address(memory, offset, fill.type), I32(element_bytes(fill.type)), mask, fill]
    return build.intrinsic("masked.load", arguments, fill.type, [fill.type, POINTER])


def _constant_prefix(mask: Value) -> int:
    """Return n for a constant mask whose first n lanes alone are on, and 0 for any other mask."""
    # A splat is a constant that is held as text, with no list of lanes.
    if not isinstance(mask, ir.Constant) or isinstance(mask, ir.FormattedConstant):
        return 0
    lanes = [bool(lane.constant) for lane in mask.constant]
    count = lanes.count(True)
    return count if all(lanes[:count]) else 0


def masked_store(
    build: Builder, target: Target, memory: Value, offset: Value, mask: Value, value: Value
) -> None:
    address = build.address(memory, offset, value.type)
    size = element_bytes(value.type)
    prefix = _constant_prefix(mask)
    if size < 4 and prefix > 0:
        # Few CPUs can mask such narrow lanes.
        build.write(build.shuffle(value, value, range(prefix)), address)
        return
    build.intrinsic("masked.store", [value, address, I32(size), mask], VOID, [value.type, POINTER])
    if target.triple.startswith("x86") and size < 8 and not is_float(value.type):
        # For AVX-512, LLVM 22 turns a truncating store under a constant mask of one lane into a store of the
        # wider type. It does not merge a truncation that has a second use into the store.
        build.keep_alive(value)


def _gather(build: Builder, op: Operation, memory: Value, offsets: Value, mask: Value) -> Value:
    type = _result_type(op)
    addresses = build.lane_addresses(memory, offsets, type)
    arguments = [addresses, I32(element_bytes(type)), mask, ir.Constant(type, None)]
    return build.intrinsic("masked.gather", arguments, type, [type, addresses.type])


def _scatter(build: Builder, op: Operation, memory: Value, offsets: Value, mask: Value, value: Value) -> None:
    addresses = build.lane_addresses(memory, offsets, value.type)
    arguments = [value, addresses, I32(element_bytes(value.type)), mask]
    build.intrinsic("masked.scatter", arguments, VOID, [value.type, addresses.type])


def _view(build: Builder, op: loops.ViewOp, memory: Value, offset: Value) -> Value:
    return build.address(memory, offset, llvm_type(element_of(op.source.type)))


def _clock(build: Builder, op: Operation) -> Value:
    return build.external("ngraph_clock", I64, [])


def _prefetch(build: Builder, op: loops.PrefetchOp, memory: Value, offset: Value) -> None:
    build.prefetch(build.address(memory, offset, llvm_type(element_of(op.memory.type))))


def _shuffle(build: Builder, op: vector.ShuffleOp, a: Value, b: Value) -> Value:
    if a.type != b.type:
        raise Unsupported("a shuffle of vectors of two types")
    return build.shuffle(a, b, op.mask.get_values())


def _data(build: Builder, op: loops.DataOp) -> Value:
    content = bytearray(op.value.data.data)
    type = ir.ArrayType(I8, len(content))
    data = ir.GlobalVariable(build.module, type, build.module.get_unique_name("data"))
    data.linkage = "private"
    data.global_constant = True
    data.unnamed_addr = True
    data.align = CACHE_LINE
    data.initializer = ir.Constant(type, content if any(content) else None)  # None is `zeroinitializer`.
    return ir.FormattedConstant(POINTER, data.get_reference())


def _alloca(build: Builder, op: memref.AllocaOp, *sizes: Value) -> Value:
    if sizes:
        raise Unsupported("stack memory of a run-time size")
    type = op.memref.type
    slot = build.stack_slot(ir.ArrayType(llvm_type(type.element_type), type.element_count()))
    slot.align = op.alignment.value.data if op.alignment else None
    return slot


INSTRUCTIONS: dict[type[Operation], Emit] = {
    arith.ConstantOp: _constant,
    arith.AddiOp: _method("binary", "add"),
    arith.SubiOp: _method("binary", "sub"),
    arith.MuliOp: _method("binary", "mul"),
    arith.DivSIOp: _divide,
    arith.DivUIOp: _divide,
    arith.RemUIOp: _method("binary", "urem"),
    arith.FloorDivSIOp: _method("floor_divide"),
    arith.AndIOp: _method("binary", "and"),
    arith.OrIOp: _method("binary", "or"),
    arith.XOrIOp: _method("binary", "xor"),
    arith.ShLIOp: _method("binary", "shl"),
    arith.ShRSIOp: _method("binary", "ashr"),
    arith.ShRUIOp: _method("binary", "lshr"),
    arith.MaxSIOp: _intrinsic("smax"),
    arith.MinSIOp: _intrinsic("smin"),
    arith.MaxUIOp: _intrinsic("umax"),
    arith.MinUIOp: _intrinsic("umin"),
    arith.AddfOp: _method("binary", "fadd"),
    arith.SubfOp: _method("binary", "fsub"),
    arith.MulfOp: _method("binary", "fmul"),
    arith.DivfOp: _method("binary", "fdiv"),
    arith.NegfOp: _method("fneg"),
    arith.MaximumfOp: _method("extremum", ">"),
    arith.MinimumfOp: _method("extremum", "<"),
    arith.SelectOp: _method("select"),
    arith.BitcastOp: lambda build, op, x: build.bitcast(x, _result_type(op)),
    math.FmaOp: _intrinsic("fmuladd"),  # LLVM fuses it if the target has the instruction.
    math.AbsFOp: _intrinsic("fabs"),
    math.CopySignOp: _intrinsic("copysign"),
    math.FloorOp: _intrinsic("floor"),
    math.CeilOp: _intrinsic("ceil"),
    math.RoundEvenOp: _intrinsic("rint"),
    math.SqrtOp: _intrinsic("sqrt"),
    math.PowFOp: _intrinsic("pow"),
    math.ExpOp: _intrinsic("exp"),
    math.LogOp: _intrinsic("log"),
    math.SinOp: _intrinsic("sin"),
    math.CosOp: _intrinsic("cos"),
    math.TanhOp: _intrinsic("tanh"),
    math.AtanOp: _method("call_libm", "atan"),
    math.ErfOp: _method("call_libm", "erf"),
    memref.AllocaOp: _alloca,
    memref.LoadOp: _load,
    memref.StoreOp: _store,
    vector.LoadOp: _load,
    vector.StoreOp: _store,
    vector.MaskedLoadOp: _masked_load,
    vector.CreateMaskOp: _create_mask,
    vector.BroadcastOp: lambda build, op, x: build.splat(x, _result_type(op)),
    vector.ReductionOp: _reduce,
    vector.ShuffleOp: _shuffle,
    loops.CompareOp: _compare,
    loops.SelectOp: _method("select"),
    loops.ConvertOp: _convert,
    loops.RemainderOp: _method("binary", "frem"),
    loops.GatherOp: _gather,
    loops.ScatterOp: _scatter,
    loops.ViewOp: _view,
    loops.DataOp: _data,
    loops.PrefetchOp: _prefetch,
    loops.ClockOp: _clock,
}

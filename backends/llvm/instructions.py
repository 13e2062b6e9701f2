"""The LLVM instructions for each op that has no region and needs no context."""

import time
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

Emit: TypeAlias = Callable[..., Value]
"""Called with the builder, the op, and the op's operands."""


def _method(name: str, *leading: str) -> Emit:
    return lambda build, op, *operands: getattr(build, name)(*leading, *operands)


def _intrinsic(name: str) -> Emit:
    return lambda build, op, *operands: build.intrinsic(name, operands)


def _result(op: Operation) -> Value:
    return llvm_type(op.results[0].type)


def _constant(build: Builder, op: arith.ConstantOp) -> Value:
    if isinstance(op.value, DenseIntOrFPElementsAttr):
        return ir.Constant(_result(op), list(op.value.get_values()))
    return ir.Constant(_result(op), op.value.value.data)  # type: ignore[union-attr]


def _compare(build: Builder, op: loops.CompareOp, a: Value, b: Value) -> Value:
    predicate = op.predicate.data
    if is_float(a.type):
        method = build.fcmp_unordered if predicate.startswith("u") else build.fcmp_ordered
    else:
        method = build.icmp_unsigned if predicate.startswith("u") else build.icmp_signed
    return method(op.relation, a, b)


def _convert(build: Builder, op: loops.ConvertOp, x: Value) -> Value:
    result = _result(op)
    match is_float(x.type), is_float(result):
        case True, True:
            return (build.fpext if element_bytes(result) > element_bytes(x.type) else build.fptrunc)(
                x, result
            )
        case True, False:
            return build.intrinsic(
                "fptoui.sat" if op.unsigned else "fptosi.sat", [x], result, [result, x.type]
            )
        case False, True:
            return (build.uitofp if op.unsigned else build.sitofp)(x, result)
    if element_type(result).width < element_type(x.type).width:
        return build.trunc(x, result)
    return (build.zext if op.unsigned else build.sext)(x, result)


_FLOAT_REDUCTIONS: dict[str, type[Operation]] = {
    "add": arith.AddfOp,
    "mul": arith.MulfOp,
    "maximumf": arith.MaximumfOp,
    "minimumf": arith.MinimumfOp,
}
_INTEGER_REDUCTIONS = {"maxsi": "smax", "minsi": "smin", "maxui": "umax", "minui": "umin"}


def _reduce(build: Builder, op: vector.ReductionOp, x: Value, *start: Value) -> Value:
    if start:
        raise Unsupported("a reduction that has an accumulator")
    kind = op.kind.data.value
    if not is_float(x.type):
        return build.intrinsic(
            f"vector.reduce.{_INTEGER_REDUCTIONS.get(kind, kind)}", [x], _result(op), [x.type]
        )
    if kind not in _FLOAT_REDUCTIONS or x.type.count.bit_count() != 1:
        raise Unsupported(f"reducing {x.type.count} floats by {kind}")
    while (half := x.type.count // 2) > 0:  # A fixed tree, so that the rounding is too.
        low, high = (build.shuffle(x, x, range(start, start + half)) for start in (0, half))
        x = INSTRUCTIONS[_FLOAT_REDUCTIONS[kind]](build, op, low, high)
    return build.extract_element(x, I32(0))


def _create_mask(build: Builder, op: vector.CreateMaskOp, count: Value) -> Value:
    width = _result(op).count
    if isinstance(count, ir.Constant):
        return ir.Constant(_result(op), [lane < count.constant for lane in range(width)])
    steps = ir.Constant(ir.VectorType(I32, width), list(range(width)))
    return build.icmp_signed("<", steps, build.splat(build.trunc(count, I32), steps.type))


def _load(build: Builder, op: Operation, memory: Value, offset: Value) -> Value:
    return build.read(build.address(memory, offset, _result(op)), _result(op))


def _store(build: Builder, op: Operation, value: Value, memory: Value, offset: Value) -> None:
    build.write(value, build.address(memory, offset, value.type))


def _masked_load(
    build: Builder, op: Operation, memory: Value, offset: Value, mask: Value, fill: Value
) -> Value:
    arguments = [build.address(memory, offset, fill.type), I32(element_bytes(fill.type)), mask, fill]
    return build.intrinsic("masked.load", arguments, fill.type, [fill.type, POINTER])


def _masked_store(
    build: Builder, op: Operation, memory: Value, offset: Value, mask: Value, value: Value
) -> None:
    address, size = build.address(memory, offset, value.type), element_bytes(value.type)
    lanes = [bool(lane.constant) for lane in mask.constant] if isinstance(mask, ir.Constant) else []
    if size < 4 and any(lanes) and lanes == sorted(lanes, reverse=True):
        # For AVX-512, LLVM turns a truncating store under a mask of one lane into a store of the wider type.
        build.write(build.shuffle(value, value, range(sum(lanes))), address)
    else:
        build.intrinsic("masked.store", [value, address, I32(size), mask], VOID, [value.type, POINTER])


def _gather(build: Builder, op: Operation, memory: Value, offsets: Value, mask: Value) -> Value:
    type = _result(op)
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
    parts = build.stack_slot(ir.ArrayType(I64, 2))
    build.external("clock_gettime", I32, [I32(time.CLOCK_MONOTONIC), parts])
    seconds, rest = (build.read(build.address(parts, I64(i), I64), I64) for i in range(2))
    return build.binary("add", build.binary("mul", seconds, I64(10**9)), rest)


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
    data.linkage, data.global_constant, data.unnamed_addr, data.align = "private", True, True, 64
    data.initializer = ir.Constant(type, content if any(content) else None)
    return ir.FormattedConstant(POINTER, data.get_reference())


def _alloca(build: Builder, op: memref.AllocaOp, *sizes: Value) -> Value:
    if sizes:
        raise Unsupported("stack memory of a run-time size")
    slot = build.stack_slot(
        ir.ArrayType(llvm_type(op.memref.type.element_type), op.memref.type.element_count())
    )
    slot.align = op.alignment.value.data if op.alignment else None
    return slot


INSTRUCTIONS: dict[type[Operation], Emit] = {
    arith.ConstantOp: _constant,
    arith.AddiOp: _method("binary", "add"),
    arith.SubiOp: _method("binary", "sub"),
    arith.MuliOp: _method("binary", "mul"),
    arith.DivSIOp: _method("binary", "sdiv"),
    arith.DivUIOp: _method("binary", "udiv"),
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
    arith.BitcastOp: lambda build, op, x: build.bitcast(x, _result(op)),
    math.FmaOp: _intrinsic("fmuladd"),  # Fused wherever the target can.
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
    math.AtanOp: _method("by_lane", "atan"),
    math.ErfOp: _method("by_lane", "erf"),
    memref.AllocaOp: _alloca,
    memref.LoadOp: _load,
    memref.StoreOp: _store,
    vector.LoadOp: _load,
    vector.StoreOp: _store,
    vector.MaskedLoadOp: _masked_load,
    vector.MaskedStoreOp: _masked_store,
    vector.CreateMaskOp: _create_mask,
    vector.BroadcastOp: lambda build, op, x: build.splat(x, _result(op)),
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

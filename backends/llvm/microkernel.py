"""The inner loop of a register tile, unrolled."""

from collections.abc import Sequence

from llvmlite import ir

from ngraph.backends.llvm.builder import I64, Builder, Value, element_bytes
from ngraph.support.targets import CACHE_LINE

UNROLL = 4
STRAIGHT_UP_TO = 8


def emit_contract(build: Builder, operands: Sequence[Value]) -> Sequence[Value]:
    """`loops.contract`, from its operands."""
    count, row_step, panel, panel_step, ahead, ahead_step, *rest = operands
    rows = rest[: len(rest) // 2]
    sums: Sequence[Value] = rest[len(rows) :]
    vector = sums[0].type

    def steps(start: Value, number: int, sums: Sequence[Value]) -> Sequence[Value]:
        # Each step is a constant distance from these, where the strides are constant.
        columns = build.address(panel, build.mul(start, panel_step), vector)
        along = build.mul(start, row_step)
        elements = [build.address(row, along, vector) for row in rows]
        for k in range(number):
            shared = build.read(build.address(columns, _times(build, panel_step, k), vector), vector)
            offset = _times(build, row_step, k)
            sums = [
                build.intrinsic(
                    "fmuladd",
                    [
                        build.splat(build.read(build.address(row, offset, vector), vector.element), vector),
                        shared,
                        total,
                    ],
                )
                for row, total in zip(elements, sums, strict=True)
            ]
        return sums

    def unrolled(start: Value, sums: Sequence[Value]) -> Sequence[Value]:
        # UNROLL steps read that many vectors of the panel, and prefetch one.
        line = build.address(ahead, build.mul(build.udiv(start, I64(UNROLL)), ahead_step), vector)
        for offset in range(0, vector.count, CACHE_LINE // element_bytes(vector)):
            build.prefetch(build.address(line, I64(offset), vector))
        return steps(start, UNROLL, sums)

    if isinstance(count, ir.Constant):
        looped = 0 if count.constant <= STRAIGHT_UP_TO else count.constant // UNROLL * UNROLL
        if looped:
            sums = build.loop(I64(0), I64(looped), I64(UNROLL), sums, unrolled)
        return steps(I64(looped), count.constant - looped, sums)
    whole = build.and_(count, I64(-UNROLL))
    sums = build.loop(I64(0), whole, I64(UNROLL), sums, unrolled)
    return build.loop(whole, count, I64(1), sums, lambda k, sums: steps(k, 1, sums))


def _times(build: Builder, step: Value, k: int) -> Value:
    return I64(step.constant * k) if isinstance(step, ir.Constant) else build.mul(step, I64(k))

"""The CPU microkernel: `loops.contract`, the inner loop of a register tile, as LLVM IR.

    for k in 0, 4, 8, ...:
        prefetch one vector of the next panel
        for each of 4 terms, unrolled:
            columns = one vector of the panel
            for each row, unrolled:  sums[row] += splat(that row's element) * columns
    the same for the terms that are left over

The sums are loop-carried values, which LLVM keeps in registers.
"""

from collections.abc import Sequence

from llvmlite import ir

from ngraph.backends.llvm.builder import I64, Builder, Value, element_bytes
from ngraph.support.targets import CACHE_LINE

UNROLL = 4
MAX_STRAIGHT_LINE_TERMS = 8
"""The longest sum that is unrolled completely, with no loop and no prefetch."""


def emit_contract(build: Builder, operands: Sequence[Value]) -> Sequence[Value]:
    """Emit a `loops.contract` from its operands, and return the new sum of each row.

    A panel is the part of the right operand that the tile's columns read. Each `*_step` counts the elements
    from one term to the next, but `ahead_step` those from one prefetch to the next, starting at `ahead`.
    """
    count, row_step, panel, panel_step, ahead, ahead_step, *rows_and_sums = operands
    height = len(rows_and_sums) // 2
    rows = rows_and_sums[:height]
    sums: Sequence[Value] = rows_and_sums[height:]
    vector = sums[0].type

    def add_terms(first: Value, terms: int, sums: Sequence[Value]) -> Sequence[Value]:
        # With constant strides, each term is then at a constant offset from these addresses.
        panel_start = build.address(panel, build.mul(first, panel_step), vector)
        first_offset = build.mul(first, row_step)
        row_starts = [build.address(row, first_offset, vector) for row in rows]
        for k in range(terms):
            columns = build.read(build.address(panel_start, _times(build, panel_step, k), vector), vector)
            offset = _times(build, row_step, k)
            new_sums = []
            for row_start, total in zip(row_starts, sums, strict=True):
                element = build.read(build.address(row_start, offset, vector), vector.element)
                new_sums.append(build.intrinsic("fmuladd", [build.splat(element, vector), columns, total]))
            sums = new_sums
        return sums

    def unrolled_step(first: Value, sums: Sequence[Value]) -> Sequence[Value]:
        iteration = build.udiv(first, I64(UNROLL))
        next_vector = build.address(ahead, build.mul(iteration, ahead_step), vector)
        for offset in range(0, vector.count, CACHE_LINE // element_bytes(vector)):
            build.prefetch(build.address(next_vector, I64(offset), vector))
        return add_terms(first, UNROLL, sums)

    if isinstance(count, ir.Constant):
        terms_in_loop = 0
        if count.constant > MAX_STRAIGHT_LINE_TERMS:
            terms_in_loop = count.constant // UNROLL * UNROLL
            sums = build.loop(I64(0), I64(terms_in_loop), I64(UNROLL), sums, unrolled_step)
        return add_terms(I64(terms_in_loop), count.constant - terms_in_loop, sums)
    rounded_down = build.and_(count, I64(-UNROLL))
    sums = build.loop(I64(0), rounded_down, I64(UNROLL), sums, unrolled_step)
    return build.loop(rounded_down, count, I64(1), sums, lambda k, sums: add_terms(k, 1, sums))


def _times(build: Builder, step: Value, k: int) -> Value:
    """Return `step * k`, folded if the step is a constant."""
    return I64(step.constant * k) if isinstance(step, ir.Constant) else build.mul(step, I64(k))

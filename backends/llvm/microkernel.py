"""The CPU microkernel: `loops.contract`, the inner loop of a register tile, as LLVM IR.

    for k in 0, u, 2u, ...:
        prefetch a part of the next panel
        for each of u terms, unrolled:
            columns = one vector of the panel
            for each row, unrolled:  sums[row] += splat(that row's element) * columns
    the same for the terms that are left over

The sums are loop-carried values, which LLVM keeps in registers. Of narrow operands, a term is a whole group.
"""

from collections.abc import Sequence

from llvmlite import ir

from ngraph.backends.llvm.builder import I32, I64, Builder, Value, element_bytes, llvm_type
from ngraph.backends.llvm.dot_products import DotProducts
from ngraph.dialects import loops
from ngraph.dialects.symbolic.lengths import ceildiv
from ngraph.support.targets import CACHE_LINE, Target

TERMS_PER_PREFETCH = 4
"""The number of terms in which one term's columns of the next panel are prefetched."""
MIN_PRODUCTS_PER_STEP = 32
"""The multiply-adds that hide a loop's own instructions. More would only take longer to compile.

A tile that fills the registers then takes two terms a step. With one, LLVM spills its sums in favour of the
epilogue's constants.
"""


def emit_contract(
    build: Builder, target: Target, op: loops.ContractOp, operands: Sequence[Value]
) -> Sequence[Value]:
    """Emit a `loops.contract` from its operands, and return the new sum of each row.

    A panel is the part of the right operand that the tile's columns read. Each `*_step` counts the elements
    from one term to the next, but `ahead_step` those from one prefetch to the next, starting at `ahead`.
    """
    count, row_step, panel, panel_step, ahead, ahead_step, *rows_and_sums = operands
    height = len(rows_and_sums) // 2
    rows = rows_and_sums[:height]
    element = llvm_type(loops.element_of(op.panel.type))
    tile = _NarrowTile(build, target, op) if op.narrow else _Tile(build, op)

    def add_terms(first: Value, terms: int, sums: Sequence[Value]) -> Sequence[Value]:
        # With constant strides, each term is then at a constant offset from these addresses.
        panel_start = build.address(panel, build.mul(first, panel_step), element)
        first_offset = build.mul(first, row_step)
        row_starts = [build.address(row, first_offset, element) for row in rows]
        for k in range(terms):
            columns = build.address(panel_start, _times(build, panel_step, k), element)
            offset = _times(build, row_step, k)
            sums = tile.add_term(sums, [build.address(row, offset, element) for row in row_starts], columns)
        return sums

    unroll = _unroll_factor(height * ceildiv(tile.row.count * element_bytes(tile.row), target.vector_bytes))
    row_elements = tile.row.count * element_bytes(tile.row) // element_bytes(element)

    def unrolled_step(first: Value, sums: Sequence[Value]) -> Sequence[Value]:
        share = row_elements // TERMS_PER_PREFETCH
        if isinstance(ahead_step, ir.Constant) and ahead_step.constant == row_elements:
            start = build.mul(first, I64(share))
        else:
            row = build.mul(build.udiv(first, I64(TERMS_PER_PREFETCH)), ahead_step)
            start = build.add(row, build.mul(build.urem(first, I64(TERMS_PER_PREFETCH)), I64(share)))
        next_columns = build.address(ahead, start, element)
        for offset in range(0, unroll * share, CACHE_LINE // element_bytes(element)):
            build.prefetch(build.address(next_columns, I64(offset), element))
        return add_terms(first, unroll, sums)

    sums = tile.split(rows_and_sums[height:])
    if isinstance(count, ir.Constant):
        terms_in_loop = count.constant // unroll * unroll if count.constant > 2 * unroll else 0
        if terms_in_loop:
            sums = build.loop(I64(0), I64(terms_in_loop), I64(unroll), sums, unrolled_step)
        return tile.join(add_terms(I64(terms_in_loop), count.constant - terms_in_loop, sums))
    rounded_down = build.and_(count, I64(-unroll))
    sums = build.loop(I64(0), rounded_down, I64(unroll), sums, unrolled_step)
    if unroll > 1:
        sums = build.loop(rounded_down, count, I64(1), sums, lambda k, sums: add_terms(k, 1, sums))
    return tile.join(sums)


def _unroll_factor(products_per_term: int) -> int:
    """Return the number of terms in each step of the loop: 1, 2 or 4."""
    unroll = 1
    while unroll < TERMS_PER_PREFETCH and unroll * products_per_term < MIN_PRODUCTS_PER_STEP:
        unroll *= 2
    return unroll


def emit_dot(build: Builder, target: Target, op: loops.DotOp, operands: Sequence[Value]) -> Value:
    """Emit a `loops.dot`, which is one step for one row."""
    group, columns, sums = operands
    left, right = op.narrow.data
    products = DotProducts(build, target, left, right, sums.type.count)
    words = build.bitcast(columns, ir.VectorType(I32, sums.type.count))
    return products.join(products.add(products.split(sums), build.bitcast(group, I32), products.split(words)))


class _Tile:
    """A register tile of f32 or f64, whose sums are one vector for each row."""

    def __init__(self, build: Builder, op: loops.ContractOp) -> None:
        self.build = build
        self.row = llvm_type(op.totals[0].type)
        """The type of one row of sums."""

    def split(self, rows: Sequence[Value]) -> Sequence[Value]:
        """Return the sums as the loop carries them."""
        return rows

    def join(self, sums: Sequence[Value]) -> Sequence[Value]:
        return sums

    def add_term(self, sums: Sequence[Value], rows: Sequence[Value], panel: Value) -> Sequence[Value]:
        """Add the products of one term, given its address in each row and in the panel."""
        build = self.build
        columns = build.read(panel, self.row)
        new_sums = []
        for row, total in zip(rows, sums, strict=True):
            element = build.splat(build.read(row, self.row.element), self.row)
            new_sums.append(build.intrinsic("fmuladd", [element, columns, total]))
        return new_sums


class _NarrowTile(_Tile):
    """A register tile of narrow operands, whose sums are carried as single registers."""

    def __init__(self, build: Builder, target: Target, op: loops.ContractOp) -> None:
        super().__init__(build, op)
        assert op.narrow is not None
        left, right = op.narrow.data
        self._products = DotProducts(build, target, left, right, self.row.count)
        self._pieces = self.row.count // self._products.words.count

    def split(self, rows: Sequence[Value]) -> Sequence[Value]:
        return [piece for row in rows for piece in self._products.split(row)]

    def _by_row(self, sums: Sequence[Value]) -> list[Sequence[Value]]:
        return [sums[start : start + self._pieces] for start in range(0, len(sums), self._pieces)]

    def join(self, sums: Sequence[Value]) -> Sequence[Value]:
        return [self._products.join(pieces) for pieces in self._by_row(sums)]

    def add_term(self, sums: Sequence[Value], rows: Sequence[Value], panel: Value) -> Sequence[Value]:
        build = self.build
        words = self._products.words
        addresses = [build.address(panel, I64(piece * words.count), I32) for piece in range(self._pieces)]
        columns = [build.read(address, words, alignment=1) for address in addresses]
        new_sums = []
        for row, pieces in zip(rows, self._by_row(sums), strict=True):
            new_sums += self._products.add(pieces, build.read(row, I32, alignment=1), columns)
        return new_sums


def _times(build: Builder, step: Value, k: int) -> Value:
    """Return `step * k`, folded if the step is a constant."""
    return I64(step.constant * k) if isinstance(step, ir.Constant) else build.mul(step, I64(k))

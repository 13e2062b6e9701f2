"""The LU and QR factorizations of batches of matrices, in the packed forms that LAPACK gives.

A matrix is a tensor's last two axes, which are named "row" and "column" here. Each algorithm is a scan with
one step for each element of the diagonal.
"""

from collections.abc import Callable

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.operators import sqrt, where
from ngraph.dialects.symbolic.lengths import Length, minimum
from ngraph.dialects.tensor_axes import Expr, type_of
from ngraph.dialects.tensor_axes.builder import Values
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.formulas import sign_bit
from ngraph.frontends.positional.matrices import column_at, row_at
from ngraph.frontends.positional.shapes import fresh_names, names_of, shape_of
from ngraph.support.dtypes import I64


def _named(build: PositionalBuilder, x: SSAValue, *last: str) -> SSAValue:
    return build.rename(x, [*fresh_names(len(shape_of(x)) - len(last)), *last])


def _positions(build: PositionalBuilder, x: SSAValue, name: str) -> Expr:
    return build.named.expr(build.named.iota(Axis(name, type_of(x).lengths[name]), I64))


def _sum_rows(x: Expr) -> Expr:
    return x.wrap(x.build.reduce("sum", x.value, ["row"]))


def _scan_diagonal(
    build: PositionalBuilder,
    x: SSAValue,
    count: Length,
    body: Callable[[Expr, Expr], list[Expr]],
    reverse: bool = False,
) -> list[SSAValue]:
    """Run `body(x, step)`, which gives the next x and then any numbers to stack along a last axis."""
    named = build.named
    steps = Axis("step", count)

    def step(carried: Values, read: Values) -> Values:
        return [y.value for y in body(named.expr(carried[0]), named.expr(read[0]))]

    last, *stacks = named.scan(steps, [x], [named.iota(steps, I64)], step, reverse)
    return [last, *(named.reorder(stack, [*names_of(x)[:-2], "step"]) for stack in stacks)]


def _swap_rows(x: Expr, rows: Expr, first: Expr, second: Expr) -> Expr:
    return where(rows == first, row_at(x, second), where(rows == second, row_at(x, first), x))


def lu(build: PositionalBuilder, x: SSAValue) -> tuple[SSAValue, SSAValue]:
    """Return L below the diagonal and U from it on, and the row that each step swapped its own with."""
    named = build.named
    x = _named(build, x, "row", "column")
    rows, columns = (_positions(build, x, name) for name in ("row", "column"))

    def eliminate(matrix: Expr, step: Expr) -> list[Expr]:
        sizes = where(rows < step, -1, abs(column_at(matrix, step))).value
        largest = named.reduce("max", sizes, ["row"])
        pivot_index = named.expr(named.first_position(sizes, largest, ["row"])).cast(I64)
        matrix = _swap_rows(matrix, rows, step, pivot_index)
        pivot_row = row_at(matrix, step)
        pivot = column_at(pivot_row, step)
        factors = column_at(matrix, step) / where(pivot == 0, 1, pivot)
        updated = where(columns == step, factors, matrix - factors * pivot_row)
        return [where((rows > step) & (columns >= step), updated, matrix), pivot_index]

    packed, swaps = _scan_diagonal(build, x, minimum(*shape_of(x)[-2:]), eliminate)
    return packed, swaps


def row_order(build: PositionalBuilder, swaps: SSAValue, row_count: Length) -> SSAValue:
    """Return which row of the original matrix is at each position, after the swaps that `lu` lists."""
    swaps = _named(build, swaps, "column")
    *batch, count = shape_of(swaps)
    order = _named(build, build.expand(build.arange(row_count, I64), [*batch, 1]), "row")
    rows = _positions(build, order, "row")

    def swap(current: Expr, step: Expr) -> list[Expr]:
        return [_swap_rows(current, rows, step, column_at(current.wrap(swaps), step))]

    return _scan_diagonal(build, order, count, swap)[0]


def householder(build: PositionalBuilder, x: SSAValue) -> tuple[SSAValue, SSAValue]:
    """Return R from the diagonal on with the reflections' vectors below it, and the reflections' scales.

    Reflection k is `I - scale v v'`, where v is 1 at row k, and 0 above it.
    """
    x = _named(build, x, "row", "column")
    rows, columns = (_positions(build, x, name) for name in ("row", "column"))

    def reflect_column(matrix: Expr, step: Expr) -> list[Expr]:
        column = column_at(matrix, step)
        head = row_at(column, step)
        tail = where(rows > step, column, 0)
        tail_square = _sum_rows(tail * tail)
        is_done = tail_square == 0  # LAPACK leaves a column alone that has nothing below its diagonal.
        length = sqrt(where(is_done, 1, head * head + tail_square))
        new_head = where(sign_bit(head), length, -length)
        scale = where(is_done, 0, (new_head - head) / new_head)
        vector = where(rows == step, 1, tail / (head - new_head))
        reflected = matrix - vector * (scale * _sum_rows(vector * where(rows >= step, matrix, 0)))
        updated = where(columns > step, reflected, where(rows > step, vector, new_head))
        return [where((rows >= step) & (columns >= step) & ~is_done, updated, matrix), scale]

    packed, scales = _scan_diagonal(build, x, minimum(*shape_of(x)[-2:]), reflect_column)
    return packed, scales


def reflect(
    build: PositionalBuilder, packed: SSAValue, scales: SSAValue, x: SSAValue, is_transposed: bool
) -> SSAValue:
    """Multiply x from the left by Q, the product of the reflections that `householder` gives, or by Q'."""
    named = build.named
    x = _named(build, x, "row", "column")
    vectors = named.expr(_named(build, packed, "row", "column"))
    all_scales = named.expr(_named(build, scales, "column"))
    rows = _positions(build, x, "row")

    def apply_one(matrix: Expr, step: Expr) -> list[Expr]:
        vector = where(rows > step, column_at(vectors, step), (rows == step).cast(matrix.dtype))
        return [matrix - vector * (column_at(all_scales, step) * _sum_rows(vector * matrix))]

    return _scan_diagonal(build, x, shape_of(scales)[-1], apply_one, reverse=not is_transposed)[0]

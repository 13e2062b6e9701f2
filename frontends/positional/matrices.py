"""Linear algebra on batches of matrices: determinants, linear systems and Cholesky factors, and grouped dots.

A matrix is a tensor's last two axes, which are named "row" and "column" here. Each algorithm is a scan with
one step for each row, along the axis "step".
"""

from collections.abc import Callable

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.operators import log, sign, sqrt, where
from ngraph.dialects.scalars import common_dtype
from ngraph.dialects.symbolic.lengths import maximum
from ngraph.dialects.tensor_axes import AxesBuilder, Expr, TensorType, type_of
from ngraph.dialects.tensor_axes.builder import Values
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.selection import true_positions
from ngraph.frontends.positional.shapes import (
    Invalid,
    dtype_of,
    format_shape,
    fresh_names,
    names_of,
    shape_of,
)
from ngraph.support.dtypes import F64, FLOATS, I64


def _square_matrices(build: PositionalBuilder, x: SSAValue) -> SSAValue:
    """Check that x holds square matrices of floats, and name their axes."""
    shape = shape_of(x)
    message = f"takes square matrices, but got the shape {format_shape(shape)}"
    if len(shape) < 2:
        raise Invalid(message)
    common_dtype([dtype_of(x)], FLOATS)  # This refuses any type but a float.
    *batch, rows, columns = shape
    size = build.evaluator.require_equal(rows, columns, message)
    x = build.fit(x, [*batch, size, size])
    return build.rename(x, [*fresh_names(len(batch)), "row", "column"])


def _linear_system(build: PositionalBuilder, a: SSAValue, b: SSAValue) -> tuple[SSAValue, SSAValue]:
    """Check square matrices and their right-hand sides, broadcast both to one batch, and name their axes."""
    message = f"{format_shape(shape_of(a))} and {format_shape(shape_of(b))} are no linear system"
    a = _square_matrices(build, a)
    if len(shape_of(b)) < 2:
        raise Invalid(message)
    *a_batch, _, size = shape_of(a)
    *b_batch, _, b_columns = shape_of(b)
    batch = build.broadcast_shapes([a_batch, b_batch])
    b = build.fit(b, [*b_batch, size, b_columns], message)
    names = [*fresh_names(len(batch)), "row", "column"]
    a, b = (build.rename(build.expand(x, [*batch, 1, 1]), names) for x in (a, b))
    return a, b


def row_at(x: Expr, index: Expr) -> Expr:
    return x.wrap(x.build.gather(x.value, {"row": index.value}))


def column_at(x: Expr, index: Expr) -> Expr:
    return x.wrap(x.build.gather(x.value, {"column": index.value}))


def _scan_rows(named: AxesBuilder, matrix: SSAValue, body: Callable[[Expr, Expr], list[Expr]]) -> Values:
    """Run `body(matrix, step)` for each row. It gives the next matrix, and then any values to stack."""
    steps = Axis("step", type_of(matrix).lengths["row"])

    def step(carried: Values, read: Values) -> Values:
        return [x.value for x in body(named.expr(carried[0]), named.expr(read[0]))]

    return named.scan(steps, [matrix], [named.iota(steps, I64)], step)


def _gauss_jordan(named: AxesBuilder, matrix: SSAValue) -> Values:
    """Eliminate with partial pivoting. Return the reduced matrix, and the pivots, negated at each swap."""
    rows = named.expr(named.iota(Axis("row", shape_of(matrix)[-2]), I64))

    def eliminate(matrix: Expr, step: Expr) -> list[Expr]:
        # The pivot is the largest entry of this step's column, among the rows that are not yet used.
        sizes = where(rows < step, -1, abs(column_at(matrix, step))).value
        largest = named.reduce("max", sizes, ["row"])
        pivot_index = named.expr(named.first_position(sizes, largest, ["row"])).cast(I64)
        pivot_row = row_at(matrix, pivot_index)
        pivot = column_at(pivot_row, step)
        # A singular matrix must not fill with NaN, since its determinant is the product of the pivots.
        divisor = where(pivot == 0, 1, pivot)

        # Swap the pivot's row with this step's, and clear the column in all the others.
        matrix = where(rows == pivot_index, row_at(matrix, step), matrix)
        factors = column_at(matrix, step) / divisor
        cleared = matrix - factors * pivot_row
        signed_pivot = where(pivot_index == step, pivot, -pivot)
        return [where(rows == step, pivot_row / divisor, cleared), signed_pivot]

    return _scan_rows(named, matrix, eliminate)


def _signed_pivots(build: PositionalBuilder, x: SSAValue) -> Expr:
    """Return the factors of x's determinant, in f64, since a partial product of them may overflow."""
    _, pivots = _gauss_jordan(build.named, _square_matrices(build, x))
    return build.named.expr(pivots).cast(F64)


def _per_matrix_result(named: AxesBuilder, y: SSAValue, matrices: SSAValue) -> SSAValue:
    """Put one number for each matrix in the batch's axis order, and in the matrices' element type."""
    return named.cast(named.reorder(y, fresh_names(len(shape_of(y)))), dtype_of(matrices))


def determinant(build: PositionalBuilder, x: SSAValue) -> SSAValue:
    y = build.named.reduce("prod", _signed_pivots(build, x).value, ["step"])
    return _per_matrix_result(build.named, y, x)


def log_determinant(build: PositionalBuilder, x: SSAValue) -> tuple[SSAValue, SSAValue]:
    """Return the determinant's sign, and the logarithm of its absolute value."""
    named = build.named
    pivots = _signed_pivots(build, x)
    signs = named.reduce("prod", sign(pivots).value, ["step"])
    logarithms = named.reduce("sum", log(abs(pivots)).value, ["step"])
    return _per_matrix_result(named, signs, x), _per_matrix_result(named, logarithms, x)


def solve(build: PositionalBuilder, a: SSAValue, b: SSAValue) -> SSAValue:
    """Return the x for which `a @ x == b`. A singular matrix fails the call."""
    named = build.named
    a, b = _linear_system(build, a, b)
    reduced, pivots = _gauss_jordan(named, named.concat([a, b], "column"))
    build.evaluator.check((named.expr(pivots) != 0).value, "the matrix is not invertible")
    return named.slice(reduced, "column", shape_of(a)[-1], shape_of(b)[-1])


def solve_triangular(build: PositionalBuilder, a: SSAValue, b: SSAValue, is_lower: bool) -> SSAValue:
    """Solve `a @ x == b` by forward or back substitution. The other triangle of `a` is not read."""
    named = build.named
    a, b = _linear_system(build, a, b)
    size = shape_of(a)[-1]
    rows = named.expr(named.iota(Axis("row", size), I64))

    def substitute(right_side: Expr, step: Expr) -> list[Expr]:
        # Each step turns one row of the right-hand side into a row of the solution.
        index = step if is_lower else named.expr(named.length(size - 1, I64)) - step
        column = column_at(named.expr(a), index)
        is_unsolved = rows > index if is_lower else rows < index
        solution = row_at(right_side, index) / row_at(column, index)
        # The inner `where` keeps a NaN in the unused triangle out of the gradient.
        remaining = where(is_unsolved, right_side - where(is_unsolved, column, 0) * solution, right_side)
        return [where(rows == index, solution, remaining)]

    (x,) = _scan_rows(named, b, substitute)
    return x


def cholesky(build: PositionalBuilder, x: SSAValue) -> SSAValue:
    """Return the lower Cholesky factor, from x's lower triangle. It is NaN unless x is positive definite."""
    return cholesky_with_pivots(build, x)[0]


def cholesky_with_pivots(build: PositionalBuilder, x: SSAValue) -> tuple[SSAValue, SSAValue]:
    """Return what `cholesky` does, and each step's pivot. They are all positive if x is positive definite."""
    named = build.named
    matrix = _square_matrices(build, x)
    rows, columns = (named.expr(named.iota(axis, I64)) for axis in type_of(matrix).data.axes[-2:])

    def factor_column(remaining: Expr, step: Expr) -> list[Expr]:
        column = where(rows < step, 0, column_at(remaining, step))
        pivot = row_at(column, step)
        column = column / sqrt(pivot)
        outer_product = column * named.rename(column.value, {"row": "column"})
        return [remaining - outer_product, column, pivot]

    _, factor_columns, pivots = _scan_rows(named, matrix, factor_column)
    is_definite = named.expr(named.reduce("min", (named.expr(pivots) > 0).value, ["step"]))
    lower = where(is_definite, named.rename(factor_columns, {"step": "column"}), np.nan)
    factor = named.apply("where", (rows < columns).value, 0, lower.value, order=names_of(matrix))
    return factor, named.reorder(pivots, [*names_of(matrix)[:-2], "step"])


def grouped_dot(build: PositionalBuilder, x: SSAValue, weights: SSAValue, groups: SSAValue) -> SSAValue:
    """Multiply each row of x by the matrices that it chooses, as a mixture of experts does.

    The operands' axes must be named x[M, K], weights[G, K, N] and groups[M, S], and the result's are
    [M, S, N]. Each group is one dot over the rows that chose it, so no matrix is copied for each row.
    """
    named = build.named
    choice_lengths = type_of(groups).lengths
    weight_lengths = type_of(weights).lengths
    steps = Axis("G", weight_lengths["G"])
    choices = named.expr(named.merge(named.cast(groups, I64), ["M", "S"], "row"))
    is_valid = (choices >= 0) & (choices < named.length(steps.length, I64))
    build.evaluator.check(is_valid.value, f"a group's index must be at least 0 and less than {steps.length}")

    def multiply_group(carried: Values, read: Values) -> Values:
        (y,) = carried
        (group,) = read
        # The number of rows that chose this group is measured here, and is valid only inside this body.
        with build.evaluator.nested_scope():
            output_rows = true_positions(build, (choices == group).value)
            # An output row is `m * S + s`, so dividing by S gives the row m of x.
            input_rows = named.expr(output_rows) / named.length(maximum(choice_lengths["S"], 1), I64)
            inputs = named.gather(x, {"M": input_rows.value})
            products = named.dot(inputs, named.gather(weights, {"G": group}), ["K"])
            return [named.scatter("last", y, products, {"row": output_rows})]

    result_lengths = {"row": type_of(choices.value).size, "N": weight_lengths["N"]}
    zeros = named.full(0, TensorType.of(result_lengths, dtype_of(x)))
    (y,) = named.scan(steps, [zeros], [named.iota(steps, I64)], multiply_group)
    return named.split(y, "row", choice_lengths)

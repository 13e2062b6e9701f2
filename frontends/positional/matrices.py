"""Determinants, linear systems and factors of the last two axes, and products that choose their matrices."""

from collections.abc import Callable, Sequence

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.scalars import common_dtype
from ngraph.dialects.symbolic.lengths import maximum
from ngraph.dialects.tensor_axes import AxesBuilder, TensorType, type_of
from ngraph.dialects.tensor_axes.builder import Values
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.selection import true_positions
from ngraph.frontends.positional.shapes import Invalid, dtype_of, fresh_names, names_of, shape_of, shown
from ngraph.support.dtypes import F64, FLOATS, I64


def _square(build: PositionalBuilder, x: SSAValue) -> SSAValue:
    """Return x with its last axes called row and column."""
    shape = shape_of(x)
    message = f"takes square matrices, but got the shape {shown(shape)}"
    if len(shape) < 2:
        raise Invalid(message)
    common_dtype([dtype_of(x)], FLOATS)
    size = build.evaluator.same(shape[-2], shape[-1], message)
    return build.rename(
        build.fit(x, [*shape[:-2], size, size]), [*fresh_names(len(shape) - 2), "row", "column"]
    )


def _system(build: PositionalBuilder, a: SSAValue, b: SSAValue) -> tuple[SSAValue, SSAValue]:
    """Square matrices and right-hand sides, over one batch."""
    a, message = _square(build, a), f"{shown(shape_of(a))} and {shown(shape_of(b))} are no linear system"
    if len(shape_of(b)) < 2:
        raise Invalid(message)
    batch, size = build.broadcast_shapes([shape_of(a)[:-2], shape_of(b)[:-2]]), shape_of(a)[-1]
    b = build.fit(b, [*shape_of(b)[:-2], size, shape_of(b)[-1]], message)
    names = [*fresh_names(len(batch)), "row", "column"]
    a, b = (build.rename(build.expand(x, [*batch, 1, 1]), names) for x in (a, b))
    return a, b


def _by_rows(named: AxesBuilder, start: Values, body: Callable[[Values, SSAValue], Values]) -> Values:
    """A loop of `body(carried, step)`, with a step for each row of the first that is carried."""
    steps = Axis("step", type_of(start[0]).lengths["row"])
    return named.scan(steps, start, [named.iota(steps, I64)], lambda carried, read: body(carried, read[0]))


def _eliminated(named: AxesBuilder, matrix: SSAValue) -> Values:
    """Gauss-Jordan elimination with partial pivoting. Gives the matrix, and each step's signed pivot."""
    f, rows = named.apply, named.iota(Axis("row", shape_of(matrix)[-2]), I64)

    def eliminate(carried: Values, step: SSAValue) -> Values:
        (matrix,) = carried
        sizes = f("where", f("less", rows, step), -1, f("abs", named.gather(matrix, {"column": step})))
        chosen = named.cast(named.first_position(sizes, named.reduce("max", sizes, ["row"]), ["row"]), I64)
        pivot_row = named.gather(matrix, {"row": chosen})
        pivot = named.gather(pivot_row, {"column": step})
        divisor = f("where", f("equal", pivot, 0), 1, pivot)
        matrix = f("where", f("equal", rows, chosen), named.gather(matrix, {"row": step}), matrix)
        factors = f("div", named.gather(matrix, {"column": step}), divisor)
        cleared = f("sub", matrix, f("mul", factors, pivot_row))
        signed = f("where", f("equal", chosen, step), pivot, f("neg", pivot))
        return [f("where", f("equal", rows, step), f("div", pivot_row, divisor), cleared), signed]

    return _by_rows(named, [matrix], eliminate)


def _pivots(build: PositionalBuilder, x: SSAValue) -> SSAValue:
    """In f64, since the product of some may overflow where that of all does not."""
    return build.named.cast(_eliminated(build.named, _square(build, x))[1], F64)


def determinant(build: PositionalBuilder, x: SSAValue) -> SSAValue:
    return _batched(build.named, build.named.reduce("prod", _pivots(build, x), ["step"]), x)


def log_determinant(build: PositionalBuilder, x: SSAValue) -> tuple[SSAValue, SSAValue]:
    """Its sign, and the logarithm of its size."""
    named, f, pivots = build.named, build.named.apply, _pivots(build, x)
    sign = named.reduce("prod", f("sign", pivots), ["step"])
    size = named.reduce("sum", f("log", f("abs", pivots)), ["step"])
    return _batched(named, sign, x), _batched(named, size, x)


def _batched(named: AxesBuilder, y: SSAValue, like: SSAValue) -> SSAValue:
    return named.cast(named.reorder(y, fresh_names(len(shape_of(y)))), dtype_of(like))


def solve(build: PositionalBuilder, a: SSAValue, b: SSAValue) -> SSAValue:
    """The x for which a x = b. A singular matrix fails the call."""
    named, (matrix, right) = build.named, _system(build, a, b)
    both, pivots = _eliminated(named, named.concat([matrix, right], "column"))
    build.evaluator.check(build.apply("not_equal", pivots, 0), "the matrix is not invertible")
    return named.slice(both, "column", shape_of(matrix)[-1], shape_of(right)[-1])


def solve_triangular(build: PositionalBuilder, a: SSAValue, b: SSAValue, is_lower: bool) -> SSAValue:
    """By substitution. The other triangle is not read."""
    named, f, (matrix, right) = build.named, build.named.apply, _system(build, a, b)
    size = shape_of(matrix)[-1]
    rows = named.iota(Axis("row", size), I64)

    def substitute(carried: Values, step: SSAValue) -> Values:
        place = step if is_lower else f("sub", named.length(size - 1, I64), step)
        column = named.gather(matrix, {"column": place})
        is_open = f("greater" if is_lower else "less", rows, place)
        found = f("div", named.gather(carried[0], {"row": place}), named.gather(column, {"row": place}))
        rest = f(
            "where",
            is_open,
            f("sub", carried[0], f("mul", f("where", is_open, column, 0), found)),
            carried[0],
        )
        return [f("where", f("equal", rows, place), found, rest)]

    return _by_rows(named, [right], substitute)[0]


def cholesky(build: PositionalBuilder, x: SSAValue) -> SSAValue:
    """The lower factor, from the lower triangle. That of a matrix which is not positive definite is NaN."""
    named, f, matrix = build.named, build.named.apply, _square(build, x)
    rows, columns = (named.iota(axis, I64) for axis in type_of(matrix).data.axes[-2:])

    def factor(carried: Values, step: SSAValue) -> Values:
        column = f("where", f("less", rows, step), 0, named.gather(carried[0], {"column": step}))
        column = f("div", column, f("sqrt", pivot := named.gather(column, {"row": step})))
        return [
            f("sub", carried[0], f("mul", column, named.rename(column, {"row": "column"}))),
            column,
            pivot,
        ]

    _, lower, pivots = _by_rows(named, [matrix], factor)
    is_definite = named.reduce("min", f("greater", pivots, 0), ["step"])
    lower = f("where", is_definite, named.rename(lower, {"step": "column"}), np.nan)
    return f("where", f("less", rows, columns), 0, lower, order=names_of(matrix))


def grouped_dot(build: PositionalBuilder, x: SSAValue, weights: SSAValue, groups: SSAValue) -> SSAValue:
    """x[M, K] times weights[G, K, N] at groups[M, S], by those names. Gives [M, S, N].

    Each group is one dot over the rows that chose it, so no matrix is copied for each row.
    """
    named, f, choices = build.named, build.named.apply, type_of(groups).lengths
    flat, lengths = named.merge(named.cast(groups, I64), ["M", "S"], "row"), type_of(weights).lengths
    steps = Axis("G", lengths["G"])
    exists = f("and", f("greater_equal", flat, 0), f("less", flat, named.length(steps.length, I64)))
    build.evaluator.check(exists, f"a group's index must be at least 0 and less than {steps.length}")

    def one_group(carried: Sequence[SSAValue], read: Sequence[SSAValue]) -> Sequence[SSAValue]:
        with build.evaluator.inside():
            places = true_positions(build, f("equal", flat, read[0]))
            rows = named.gather(x, {"M": f("div", places, named.length(maximum(choices["S"], 1), I64))})
            products = named.dot(rows, named.gather(weights, {"G": read[0]}), ["K"])
            return [named.scatter("last", carried[0], products, {"row": places})]

    start = named.full(0, TensorType.of({"row": type_of(flat).size, "N": lengths["N"]}, dtype_of(x)))
    (y,) = named.scan(steps, [start], [named.iota(steps, I64)], one_group)
    return named.split(y, "row", choices)

"""Determinants, and products in which each row chooses its matrix."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.tensor_axes import TensorType, type_of
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.selection import true_positions
from ngraph.frontends.positional.shapes import Invalid, dtype_of, mint, shape_of, shown
from ngraph.support.dtypes import F64, I64, widened


def determinant(build: PositionalBuilder, x: SSAValue) -> SSAValue:
    """Of the last two axes, by elimination with partial pivoting."""
    named, f, shape = build.named, build.named.apply, shape_of(x)
    complaint = f"takes square matrices, but got the shape {shown(shape)}"
    if len(shape) < 2:
        raise Invalid(complaint)
    size = build.known.same(shape[-2], shape[-1], complaint)
    batch = dict(zip(mint(len(shape) - 2), shape, strict=False))
    matrix = build.call(build.fit(x, [*shape[:-2], size, size]), [*batch, "row", "column"])
    rows, steps = named.iota(Axis("row", size), I64), Axis("step", size)

    def eliminate(carried: Sequence[SSAValue], read: Sequence[SSAValue]) -> list[SSAValue]:
        (matrix, result), (step,) = carried, read
        sizes = f("where", f("less", rows, step), -1, f("abs", named.gather(matrix, {"column": step})))
        chosen = named.cast(named.first_position(sizes, named.reduce("max", sizes, ["row"]), ["row"]), I64)
        pivot_row = named.gather(matrix, {"row": chosen})
        pivot = named.gather(pivot_row, {"column": step})
        # The rows down to this step's are never read again, so half a swap will do.
        matrix = f("where", f("equal", rows, chosen), named.gather(matrix, {"row": step}), matrix)
        factors = f("div", named.gather(matrix, {"column": step}), f("where", f("equal", pivot, 0), 1, pivot))
        signed = f("where", f("equal", chosen, step), pivot, f("neg", pivot))
        return [f("sub", matrix, f("mul", factors, pivot_row)), f("mul", result, named.cast(signed, F64))]

    # The pivots are multiplied in f64, since some of them may overflow where all do not.
    start = [named.cast(matrix, widened(dtype_of(x))), named.full(1, TensorType.of(batch, F64))]
    return named.cast(named.scan(steps, start, [named.iota(steps, I64)], eliminate)[1], dtype_of(x))


def grouped_dot(build: PositionalBuilder, x: SSAValue, weights: SSAValue, groups: SSAValue) -> SSAValue:
    """x[M, K] times weights[G, K, N] at groups[M, S], by those names. Gives [M, S, N].

    Each group is one dot over the rows that chose it, so no matrix is copied for each row.
    """
    named, f, choices = build.named, build.named.apply, type_of(groups).lengths
    flat, lengths = named.merge(named.cast(groups, I64), ["M", "S"], "row"), type_of(weights).lengths
    steps = Axis("G", lengths["G"])
    exists = f("and", f("greater_equal", flat, 0), f("less", flat, named.length(steps.length, I64)))
    build.known.check(exists, f"a group's index must be at least 0 and less than {steps.length}")

    def one_group(carried: Sequence[SSAValue], read: Sequence[SSAValue]) -> Sequence[SSAValue]:
        with build.known.inside():
            places = true_positions(build, f("equal", flat, read[0]))
            rows = named.gather(x, {"M": f("div", places, named.length(choices["S"], I64))})
            products = named.dot(rows, named.gather(weights, {"G": read[0]}), ["K"])
            return [named.scatter("last", carried[0], products, {"row": places})]

    start = named.full(0, TensorType.of({"row": type_of(flat).size, "N": lengths["N"]}, dtype_of(x)))
    (y,) = named.scan(steps, [start], [named.iota(steps, I64)], one_group)
    return named.split(y, "row", choices)

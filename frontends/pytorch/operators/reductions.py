"""ATen's reductions, norms and cumulative operators."""

from collections.abc import Sequence

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.operators import ceil, maximum, minimum, sqrt, where
from ngraph.dialects.symbolic.lengths import product
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.positional import as_static, cumulative, dtype_of, names_of, shape_of
from ngraph.frontends.positional.control import Values
from ngraph.frontends.positional.gradients import vjp
from ngraph.frontends.positional.ranking import arg_extreme
from ngraph.frontends.pytorch.call import (
    Call,
    Scalar,
    is_empty_list,
    reduced_axes,
    translates,
    translates_in_f32,
)
from ngraph.support.dtypes import BOOL, F64, I64

Dims = int | Sequence[int] | None


def reduce(op: Call, kind: str, x: Expr, dims: Dims, keep: bool) -> Expr:
    return x.wrap(op.build.reduce(kind, x.value, reduced_axes(x.value, dims), keep))


@translates("sum", "prod", "mean")
def sum_product_or_mean(op: Call, x: SSAValue, dims: Dims = None, keep: bool = False) -> Expr:
    terms = op.expr(op.tensor(x, op.dtype), I64 if op.dtype == BOOL else None)
    return reduce(op, op.name, terms, dims, keep)


@translates("prims.sum", "prims.prod", "prims.amax", "prims.amin")
def primitive_reduction(op: Call, x: SSAValue, dims: Sequence[int], output_dtype: None) -> Expr:
    return reduce(op, op.name.removeprefix("a"), op.expr(x), dims, False) if dims else op.expr(x)


@translates("amax", "amin", "max.default", "min.default")
def extreme(op: Call, x: SSAValue, dims: Dims = None, keep: bool = False) -> Expr:
    for axis in reduced_axes(x, dims):
        op.build.evaluator.require(shape_of(x)[axis] - 1, "an empty axis has no largest or smallest element")
    return reduce(op, op.name.removeprefix("a"), op.build.expr(x), dims, keep)


@translates("any", "all")
def any_or_all(op: Call, x: SSAValue, dims: Dims = None, keep: bool = False) -> Expr:
    truths = op.expr(x, BOOL)
    if is_empty_list(dims):  # Unlike the other reductions, these take no axes to mean none.
        return truths
    return reduce(op, "max" if op.name == "any" else "min", truths, dims, keep)


def take_along(op: Call, x: SSAValue, axis: int, index: SSAValue, keep: bool) -> list[SSAValue]:
    """Return the element of each row at an index, which lacks the axis, and that index."""
    build = op.build
    index = build.rename(build.unsqueeze(index, [axis]), names_of(x))
    values = build.named.reorder(build.named.gather(x, {names_of(x)[axis]: index}), names_of(x))
    return [y if keep else build.squeeze(y, [axis]) for y in (values, index)]


@translates("max.dim", "min.dim")
def extreme_with_index(op: Call, x: SSAValue, dim: int, keep: bool) -> list[SSAValue]:
    """Read each extreme at its index, so that one element gets the gradient even in a tie."""
    x, axis = op.along(x, dim)
    return take_along(op, x, axis, arg_extreme(op.build, op.name, x, axis), keep)


@translates("argmax", "argmin")
def index_of_extreme(op: Call, x: SSAValue, dim: int | None, keep: bool) -> SSAValue:
    rows, axis = op.along(x, dim)
    index = arg_extreme(op.build, op.name.removeprefix("arg"), rows, axis)
    if not keep:
        return index
    return op.build.unsqueeze(index, range(len(shape_of(x))) if dim is None else [axis])


@translates("logsumexp")
def log_sum_exp(op: Call, x: SSAValue, dims: Dims, keep: bool) -> SSAValue:
    return cumulative.log_sum_exp(op.build, op.expr(x).value, reduced_axes(x, dims), keep)


def _root(squares: Expr) -> Expr:
    """Return a square root whose gradient at 0 is 0, as that of PyTorch's norms and deviations is."""
    is_zero = squares == 0
    return where(is_zero, 0, sqrt(where(is_zero, 1, squares)))


@translates_in_f32("var.correction", "std.correction", "var_mean.correction", "std_mean.correction")
def variance(
    op: Call, x: SSAValue, dims: Dims, correction: Scalar | None, keepdim: bool
) -> Expr | list[Expr]:
    values = op.build.expr(x)
    centred = values - reduce(op, "mean", values, dims, True)
    count = op.expr(product(shape_of(x)[axis] for axis in reduced_axes(x, dims)))
    degrees_of_freedom = maximum(count - op.expr(1 if correction is None else correction), 0)
    y = reduce(op, "sum", centred * centred, dims, keepdim) / degrees_of_freedom
    if op.name.startswith("std"):
        y = _root(y)
    return [y, reduce(op, "mean", values, dims, keepdim)] if op.name.endswith("mean") else y


@translates("linalg_vector_norm")
def vector_norm(op: Call, x: SSAValue, order: float, dims: Dims, keep: bool) -> Expr:
    return norm(op, op.expr(x), order, dims, keep)


def norm(op: Call, x: Expr, order: float, dims: Dims, keep: bool) -> Expr:
    """Return a p-norm. Where it has no derivative, its gradient is PyTorch's subgradient, 0."""
    if order == 0:
        return reduce(op, "sum", (x != 0).cast(x.dtype), dims, keep)
    if order == 1:
        return reduce(op, "sum", abs(x), dims, keep)
    if order == 2:
        return _root(reduce(op, "sum", x * x, dims, keep))
    if order == np.inf:
        return maximum(reduce(op, "max", abs(x), dims, keep), 0)
    if order == -np.inf:
        return reduce(op, "min", abs(x), dims, keep)
    is_zero = x == 0
    powers = where(is_zero, 0 if order > 0 else np.inf, where(is_zero, 1, abs(x)) ** order)
    total = reduce(op, "sum", powers, dims, keep)
    vanishes = total == (0 if order > 0 else np.inf)
    return where(vanishes, 0, where(vanishes, 1, total) ** (1 / order))


@translates_in_f32("_cdist_forward")
def distances(op: Call, a: SSAValue, b: SSAValue, order: float, compute_mode: int | None = None) -> Expr:
    differences = op.build.expr(op.build.unsqueeze(a, [-2])) - op.build.unsqueeze(b, [-3])
    if order == np.inf:  # Eager's maximum skips the NaN that two equal infinities differ by.
        differences = where(differences == differences, differences, 0)
    return _distance(op, differences, order)


def _distance(op: Call, differences: Expr, order: float) -> Expr:
    if order == 0:  # Unlike a norm, a distance does not count NaN as a difference.
        return reduce(op, "sum", minimum(ceil(abs(differences)), 1), -1, False)
    return norm(op, differences, order, -1, False)


@translates_in_f32("_cdist_backward")
def distances_backward(
    op: Call, grad: SSAValue, a: SSAValue, b: SSAValue, order: float, y: SSAValue
) -> SSAValue:
    batch = op.build.broadcast_shapes([shape_of(a)[:-2], shape_of(b)[:-2]])
    rows = op.build.expand(a, [*batch, 1, 1])
    return vjp(op.build, lambda x: distances(op, x, b, order).value, rows, grad)


@translates_in_f32("_pdist_forward", "pdist")
def pairwise_distances(op: Call, x: SSAValue, order: float) -> Expr:
    """Return the distance between each two rows, in the order of a matrix's upper triangle."""
    first, second = (
        op.build.gather(x, [op.build.constant(rows.astype(I64), "pairs")], 0)
        for rows in np.triu_indices(as_static(shape_of(x)[0]), 1)
    )
    return _distance(op, op.build.expr(first) - second, order)


@translates_in_f32("_pdist_backward")
def pairwise_distances_backward(op: Call, grad: SSAValue, x: SSAValue, order: float, y: SSAValue) -> SSAValue:
    return vjp(op.build, lambda rows: pairwise_distances(op, rows, order).value, x, grad)


# Cumulative operators.


@translates("cumsum", "cumprod")
def accumulate(op: Call, x: SSAValue, dim: int) -> SSAValue:
    terms, axis = op.along(op.expr(op.tensor(x, op.dtype)).value, dim)
    if op.name == "cumprod" and dtype_of(terms).kind == "f":
        terms = op.tensor(terms, F64)  # PyTorch's running product is an f64, which overflows later.
    return cumulative.accumulate(op.build, op.name.removeprefix("cum"), terms, axis, False, False)


@translates_in_f32("logcumsumexp")
def running_log_sum_exp(op: Call, x: SSAValue, dim: int) -> SSAValue:
    return cumulative.running_log_sum_exp(op.build, *op.along(x, dim))


@translates("cummax", "cummin")
def running_extreme(op: Call, x: SSAValue, dim: int) -> list[SSAValue]:
    """Return the extreme so far, and its last index. NaN, once met, is the extreme."""
    named = op.build.named
    x, axis = op.along(x, dim)
    steps = Axis(names_of(x)[axis], shape_of(x)[axis])
    first = named.item(named.pad(x, steps.name, 0, 1, 0), steps.name, 0)

    def step(carried: Values, read: Values) -> Values:
        best, best_index = carried
        element = named.expr(read[0])
        wins = (element >= best if op.name == "cummax" else element <= best) | (element != element)
        index = where(wins, read[1], best_index).value
        return [where(wins, element, best).value, index, index]

    zeros = op.build.rename(op.build.full(shape_of(first), 0, I64), names_of(first))
    *_, indices = named.scan(steps, [first, zeros], [x, named.iota(steps, I64)], step)
    return [named.reorder(y, names_of(x)) for y in (named.gather(x, {steps.name: indices}), indices)]

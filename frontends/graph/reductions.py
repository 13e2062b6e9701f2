"""Reductions, cumulative sums and dot products.

Each reduction takes `reduction_axes`, the axes to reduce, or else `out_axes`, those to keep, in the result's
order. With neither it reduces all but `N` and `REC`; the norms and `tensor_size` reduce all but `N`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from xdsl.ir import SSAValue

from ngraph.dialects.operators import exp, log, stop_gradient
from ngraph.dialects.symbolic.lengths import product
from ngraph.dialects.tensor_axes import AxesBuilder, Requirement, type_of
from ngraph.frontends.graph.axes import Axes, AxesLike, Axis, make_axes
from ngraph.frontends.graph.checks import (
    Labelled,
    as_dtype,
    axes_mismatch,
    find_axes,
    find_axis,
    label_operands,
    unify_axes,
)
from ngraph.frontends.graph.elementwise import absolute, convert, sqrt, square
from ngraph.frontends.graph.leaves import as_operand
from ngraph.frontends.graph.locations import axes_error
from ngraph.frontends.graph.matching import match_for_dot
from ngraph.frontends.graph.nodes import Computed, Op
from ngraph.frontends.graph.promotion import float_type_for, promote_operands
from ngraph.frontends.positional.cumulative import exp_shift
from ngraph.support.dtypes import BOOL, F32, I32, I64, U64, DType, kind_of, widened

Reduce: TypeAlias = Callable[[AxesBuilder, SSAValue, Sequence[str]], SSAValue]
"""A function that builds the IR to reduce a value over the named axes."""


def _reduced_and_kept(
    x: Op, reduction_axes: AxesLike | None, out_axes: AxesLike | None, default: Axes
) -> tuple[Axes, Axes]:
    """Divide x's axes into the reduced and the kept. If neither is given, `default` is reduced."""
    kept = None if out_axes is None else find_axes("keep", x, out_axes)
    if reduction_axes is not None:
        reduced = find_axes("reduce", x, reduction_axes)
    elif kept is not None:
        reduced = x.axes - kept
    else:
        reduced = default
    if kept is None:
        return reduced, x.axes - reduced
    if not kept.is_equal_set(x.axes - reduced):
        operands: Labelled = {"operand": x, "reduction_axes": reduced, "out_axes": kept}
        raise axes_mismatch("reduction_axes and out_axes disagree", operands, "Give only one of them.")
    return reduced, kept


def _sum_type(dtype: DType) -> DType:
    """Return the type of a sum or a product: a float's own, or else a 64-bit integer."""
    kind = kind_of(dtype)
    if kind == "f":
        return dtype
    return U64 if kind == "u" else I64


def _same_type(dtype: DType) -> DType:
    return dtype


def _reduction(
    name: str,
    reduce: Reduce,
    type_rule: Callable[[DType], DType],
    x: Any,
    reduction_axes: AxesLike | None,
    out_axes: AxesLike | None,
    dtype: Any,
) -> Op:
    """Make a reduction of values. `type_rule` gives its default result type from the operand's."""
    x = as_operand(x)
    reduced, kept = _reduced_and_kept(x, reduction_axes, out_axes, x.axes.feature_axes())
    result_type = as_dtype(dtype, type_rule(x.dtype))
    # The rule applies to a `dtype` that the user gave too, so that an integer mean is computed in floats.
    compute_type = widened(type_rule(result_type))

    def emit(build: AxesBuilder, value: SSAValue) -> SSAValue:
        result = reduce(build, build.convert(value, compute_type), reduced.names)
        return build.convert(result, result_type)

    return Computed(name, [x], kept, result_type, emit)


def _arg_reduction(
    kind: str, x: Any, reduction_axes: AxesLike | None, out_axes: AxesLike | None, dtype: Any
) -> Op:
    """Make an argmax or an argmin, for a `kind` of "max" or "min"."""
    name = f"arg{kind}"
    x = as_operand(x)
    reduced, kept = _reduced_and_kept(x, reduction_axes, out_axes, x.axes.feature_axes())
    if reduced.size == 0:
        raise axes_error(f"there is no {name} over {reduced}, which have no elements")
    result_type = as_dtype(dtype, I32)

    def emit(build: AxesBuilder, value: SSAValue) -> SSAValue:
        for axis in reduced.names:
            length = type_of(value).lengths[axis]
            # A static length was checked above. A dynamic one is checked at each call.
            if not isinstance(length, int):
                build.require(Requirement.at_most(1, length, f"{name}: axis '{axis}' has no elements"))
        extreme = build.reduce(kind, value, reduced.names)
        return build.convert(build.first_position(value, extreme, reduced.names), result_type)

    return Computed(name, [x], kept, result_type, emit)


def _emit_reduce(build: AxesBuilder, x: SSAValue, over: Sequence[str], kind: str) -> SSAValue:
    return build.reduce(kind, x, over)


def _emit_variance(build: AxesBuilder, x: SSAValue, over: Sequence[str]) -> SSAValue:
    centred = build.expr(x) - build.mean(x, over)
    return build.mean((centred * centred).value, over)


def _emit_logsumexp(build: AxesBuilder, x: SSAValue, over: Sequence[str]) -> SSAValue:
    # The shift cancels, so it needs no gradient.
    shift = stop_gradient(exp_shift(build.expr(build.reduce("max", x, over))))
    powers = exp(build.expr(x) - shift)
    total = build.expr(build.reduce("sum", powers.value, over))
    return (log(total) + shift).value


def sum(
    x: Any, reduction_axes: AxesLike | None = None, out_axes: AxesLike | None = None, dtype: Any = None
) -> Op:
    """Return the sum of x over some of its axes, by default all but N and REC.

    reduction_axes: the axes to reduce.
    out_axes: the axes to keep instead, in the result's order. `out_axes=()` gives a scalar.
    dtype: the result's type. By default a float keeps its type, and an integer or a bool gets 64 bits.
    """
    reduce = partial(_emit_reduce, kind="sum")
    return _reduction("sum", reduce, _sum_type, x, reduction_axes, out_axes, dtype)


def prod(
    x: Any, reduction_axes: AxesLike | None = None, out_axes: AxesLike | None = None, dtype: Any = None
) -> Op:
    """Return the product of x over some of its axes, which are chosen as in `sum`."""
    reduce = partial(_emit_reduce, kind="prod")
    return _reduction("prod", reduce, _sum_type, x, reduction_axes, out_axes, dtype)


def max(
    x: Any, reduction_axes: AxesLike | None = None, out_axes: AxesLike | None = None, dtype: Any = None
) -> Op:
    """Return the maximum of x over some of its axes, which are chosen as in `sum`."""
    reduce = partial(_emit_reduce, kind="max")
    return _reduction("max", reduce, _same_type, x, reduction_axes, out_axes, dtype)


def min(
    x: Any, reduction_axes: AxesLike | None = None, out_axes: AxesLike | None = None, dtype: Any = None
) -> Op:
    """Return the minimum of x over some of its axes, which are chosen as in `sum`."""
    reduce = partial(_emit_reduce, kind="min")
    return _reduction("min", reduce, _same_type, x, reduction_axes, out_axes, dtype)


def mean(
    x: Any, reduction_axes: AxesLike | None = None, out_axes: AxesLike | None = None, dtype: Any = None
) -> Op:
    """Return the mean of x over some of its axes, which are chosen as in `sum`."""
    return _reduction("mean", AxesBuilder.mean, float_type_for, x, reduction_axes, out_axes, dtype)


def variance(
    x: Any, reduction_axes: AxesLike | None = None, out_axes: AxesLike | None = None, dtype: Any = None
) -> Op:
    """Return the population variance of x over some of its axes, which are chosen as in `sum`."""
    return _reduction("variance", _emit_variance, float_type_for, x, reduction_axes, out_axes, dtype)


def logsumexp(
    x: Any, reduction_axes: AxesLike | None = None, out_axes: AxesLike | None = None, dtype: Any = None
) -> Op:
    """Return `log(sum(exp(x)))` without overflow, over some of x's axes, which are chosen as in `sum`."""
    return _reduction("logsumexp", _emit_logsumexp, float_type_for, x, reduction_axes, out_axes, dtype)


def cumsum(x: Any, axis: Axis, dtype: Any = None) -> Op:
    """Return the sum of each element and those before it along an axis. The type is chosen as in `sum`."""
    x = as_operand(x)
    along = find_axis("sum along", x, axis)
    result_type = as_dtype(dtype, _sum_type(x.dtype))
    compute_type = widened(_sum_type(result_type))

    def emit(build: AxesBuilder, value: SSAValue) -> SSAValue:
        totals = build.cumsum(build.convert(value, compute_type), along.name)
        return build.convert(totals, result_type)

    return Computed("cumsum", [x], x.axes, result_type, emit)


def argmax(
    x: Any, reduction_axes: AxesLike | None = None, out_axes: AxesLike | None = None, dtype: Any = None
) -> Op:
    """Return the position of x's first maximum over some of its axes, which are chosen as in `sum`.

    Positions are int32 by default, and count in row-major order over the reduced axes. NaN counts as the
    greatest value.
    """
    return _arg_reduction("max", x, reduction_axes, out_axes, dtype)


def argmin(
    x: Any, reduction_axes: AxesLike | None = None, out_axes: AxesLike | None = None, dtype: Any = None
) -> Op:
    """Return the position of x's first minimum over some of its axes, which are chosen as in `sum`.

    Positions are int32 by default, and count in row-major order over the reduced axes. NaN counts as the
    least value.
    """
    return _arg_reduction("min", x, reduction_axes, out_axes, dtype)


def _wide_sum_of(
    function: Callable[[Op], Op],
    x: Op,
    dtype: DType,
    reduction_axes: AxesLike | None,
    out_axes: AxesLike | None,
) -> Op:
    """Return `sum(function(x))` in `dtype`, or in float32 for a 16-bit float, whose squares may overflow."""
    reduced, kept = _reduced_and_kept(x, reduction_axes, out_axes, x.axes.sample_axes())
    return sum(function(convert(x, widened(dtype))), reduced, kept)


def squared_L2(x: Any, reduction_axes: AxesLike | None = None, out_axes: AxesLike | None = None) -> Op:
    """Return `sum(x**2)`, by default over all axes but N."""
    x = as_operand(x)
    dtype = _sum_type(x.dtype)
    return convert(_wide_sum_of(square, x, dtype, reduction_axes, out_axes), dtype)


def L1_norm(x: Any, reduction_axes: AxesLike | None = None, out_axes: AxesLike | None = None) -> Op:
    """Return `sum(abs(x))`, by default over all axes but N."""
    x = as_operand(x)
    dtype = _sum_type(x.dtype)
    return convert(_wide_sum_of(absolute, x, dtype, reduction_axes, out_axes), dtype)


def L2_norm(
    x: Any, eps: float = 1e-8, reduction_axes: AxesLike | None = None, out_axes: AxesLike | None = None
) -> Op:
    """Return `sqrt(sum(x**2) + eps)`, by default over all axes but N."""
    x = as_operand(x)
    dtype = float_type_for(x.dtype)
    squares = _wide_sum_of(square, x, dtype, reduction_axes, out_axes)
    return convert(sqrt(squares + eps), dtype)


def tensor_size(x: Any, reduction_axes: AxesLike | None = None, out_axes: AxesLike | None = None) -> Op:
    """Return the number of elements that a reduction of x would combine, as a float32 scalar.

    By default it counts over all axes but N. It does not need x's values.
    """
    x = as_operand(x)
    reduced, _ = _reduced_and_kept(x, reduction_axes, out_axes, x.axes.sample_axes())

    def emit(build: AxesBuilder) -> SSAValue:
        return build.length(product(reduced._resolved().values()), F32)

    return Computed("tensor_size", [], Axes(), F32, emit)


def batch_size(x: Any) -> Op:
    """Return the length of x's axis N in each call, as a float32 scalar. It is 1 if x has no N."""
    x = as_operand(x)
    return tensor_size(x, x.axes.batch_axes())


def dot(x: Any, y: Any, reduction_axes: AxesLike | None = None) -> Op:
    """Return the contraction of x and y: their product, summed over the axes that they share.

    reduction_axes: the shared axes to sum over, by default all. The other shared axes are batch axes.

    The result has x's remaining axes and then y's.
    """
    (x, y), dtype = promote_operands([x, y])
    verb = "take the dot product of"
    over = None if reduction_axes is None else make_axes(reduction_axes)
    # Axes that nobody named, such as an array's, first take the names of those that they stand for.
    x, y = match_for_dot(verb, x, y, over)
    operands = label_operands([x, y])
    all_axes = unify_axes(verb, operands)
    shared = x.axes & y.axes
    contracted = shared if over is None else over
    if lacking := contracted - shared:
        problem = f"cannot contract axis '{lacking[0].name}', which is not in both operands"
        raise axes_mismatch(problem, operands, "Choose from the axes that they share.")
    # Bools are summed as integers, so the result tells whether any product is true.
    compute_type = I64 if dtype == BOOL else dtype

    def emit(build: AxesBuilder, left: SSAValue, right: SSAValue) -> SSAValue:
        left = build.convert(left, compute_type)
        right = build.convert(right, compute_type)
        return build.convert(build.dot(left, right, contracted.names), dtype)

    return Computed("dot", [x, y], all_axes - contracted, dtype, emit)

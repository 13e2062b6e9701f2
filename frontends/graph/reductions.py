"""Reductions and dot products.

Each reduction takes the axes to reduce, or else `out_axes`: those to keep, in the result's order. With
neither it reduces all but `N` and `REC`; the norms and `tensor_size` reduce all but `N`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from xdsl.ir import SSAValue

from ngraph.dialects.symbolic.lengths import product
from ngraph.dialects.tensor_axes import AxesBuilder, Requirement, type_of
from ngraph.frontends.graph.axes import Axes, AxesLike, make_axes
from ngraph.frontends.graph.checks import among, as_dtype, labelled, merged, unmatched
from ngraph.frontends.graph.elementwise import absolute, as_float, convert, operands, sqrt, square
from ngraph.frontends.graph.leaves import operand
from ngraph.frontends.graph.locations import axes_error
from ngraph.frontends.graph.matching import matched_for_dot
from ngraph.frontends.graph.nodes import Computed, Op
from ngraph.support.dtypes import BOOL, F32, I32, I64, U64, DType, kind_of, widened


def divided(
    x: Op, reduction_axes: AxesLike | None, out_axes: AxesLike | None, default: Axes
) -> tuple[Axes, Axes]:
    """x's axes as those that are reduced and those that are kept."""
    kept = None if out_axes is None else among("keep", x, out_axes)
    if reduction_axes is None:
        return (default, x.axes - default) if kept is None else (x.axes - kept, kept)
    reduced = among("reduce", x, reduction_axes)
    if kept is not None and not kept.is_equal_set(x.axes - reduced):
        given: dict[str, Op | Axes] = {"operand": x, "reduction_axes": reduced, "out_axes": kept}
        raise unmatched("reduction_axes and out_axes disagree", given, "Give only one of them.")
    return reduced, x.axes - reduced if kept is None else kept


def _summed(dtype: DType) -> DType:
    return {"f": dtype, "u": U64}.get(kind_of(dtype), I64)


def _reduction(
    name: str,
    result_of: Callable[[DType], DType],
    reduce: Callable[[AxesBuilder, SSAValue, Sequence[str]], SSAValue],
) -> Callable[..., Op]:
    def op(
        x: Any, reduction_axes: AxesLike | None = None, out_axes: AxesLike | None = None, dtype: Any = None
    ) -> Op:
        x = operand(x)
        reduced, kept = divided(x, reduction_axes, out_axes, x.axes.feature_axes())
        is_position = name.startswith("arg")
        if is_position and reduced.size == 0:
            raise axes_error(f"there is no {name} over {reduced}, which have no elements")
        result = as_dtype(dtype, result_of(x.dtype))
        working = x.dtype if is_position else widened(result_of(result))

        def emit(build: AxesBuilder, value: SSAValue) -> SSAValue:
            return build.convert(reduce(build, build.convert(value, working), reduced.names), result)

        return Computed(name, [x], kept, result, emit)

    op.__name__ = op.__qualname__ = name
    op.__doc__ = f"The {name} over `reduction_axes`, or all but `out_axes`; by default all but N and REC."
    return op


def _plain(kind: str, result_of: Callable[[DType], DType]) -> Callable[..., Op]:
    return _reduction(kind, result_of, lambda build, x, over: build.reduce(kind, x, over))


def _position_of(kind: str) -> Callable[..., Op]:
    """The first, in row-major order over the reduced axes. NaN counts as both the greatest and the least."""

    def emit(build: AxesBuilder, x: SSAValue, over: Sequence[str]) -> SSAValue:
        for name in over:
            if not isinstance(length := type_of(x).lengths[name], int):
                build.require(Requirement.at_most(1, length, f"arg{kind}: axis '{name}' has no elements"))
        return build.first_position(x, build.reduce(kind, x, over), over)

    return _reduction(f"arg{kind}", lambda _: I32, emit)


def _variance(build: AxesBuilder, x: SSAValue, over: Sequence[str]) -> SSAValue:
    centred = build.apply("sub", x, build.mean(x, over))
    return build.mean(build.apply("mul", centred, centred), over)


sum, prod = _plain("sum", _summed), _plain("prod", _summed)
max, min = _plain("max", lambda dtype: dtype), _plain("min", lambda dtype: dtype)
mean, variance = _reduction("mean", as_float, AxesBuilder.mean), _reduction("variance", as_float, _variance)
argmax, argmin = _position_of("max"), _position_of("min")


def _norm(
    x: Op,
    function: Callable[[Op], Op],
    dtype: DType,
    reduction_axes: AxesLike | None,
    out_axes: AxesLike | None,
) -> Op:
    """Left wide, since the squares of narrow types overflow."""
    reduced, kept = divided(x, reduction_axes, out_axes, x.axes.sample_axes())
    return sum(function(convert(x, widened(dtype))), reduced, kept)


def squared_L2(x: Any, reduction_axes: AxesLike | None = None, out_axes: AxesLike | None = None) -> Op:
    """`sum(x**2)`, by default over all axes but N."""
    x = operand(x)
    dtype = _summed(x.dtype)
    return convert(_norm(x, square, dtype, reduction_axes, out_axes), dtype)


def L1_norm(x: Any, reduction_axes: AxesLike | None = None, out_axes: AxesLike | None = None) -> Op:
    """`sum(abs(x))`, by default over all axes but N."""
    x = operand(x)
    dtype = _summed(x.dtype)
    return convert(_norm(x, absolute, dtype, reduction_axes, out_axes), dtype)


def L2_norm(
    x: Any, eps: float = 1e-8, reduction_axes: AxesLike | None = None, out_axes: AxesLike | None = None
) -> Op:
    """`sqrt(sum(x**2) + eps)`"""
    x = operand(x)
    dtype = as_float(x.dtype)
    return convert(sqrt(_norm(x, square, dtype, reduction_axes, out_axes) + eps), dtype)


def tensor_size(x: Any, reduction_axes: AxesLike | None = None, out_axes: AxesLike | None = None) -> Op:
    """How many elements a reduction would combine, as a float32 scalar. It never needs x's values."""
    x = operand(x)
    reduced, _ = divided(x, reduction_axes, out_axes, x.axes.sample_axes())
    return Computed(
        "tensor_size", [], Axes(), F32, lambda build: build.length(product(reduced._resolved().values()), F32)
    )


def batch_size(x: Any) -> Op:
    """The length of N in this call, as a float32 scalar; 1 if x has no N."""
    x = operand(x)
    return tensor_size(x, x.axes.batch_axes())


def dot(x: Any, y: Any, reduction_axes: AxesLike | None = None) -> Op:
    """Multiply by name and sum over every shared axis, or those given. x's other axes precede y's."""
    ops, dtype = operands([x, y])
    verb = "take the dot product of"
    over = None if reduction_axes is None else make_axes(reduction_axes)
    ops = matched_for_dot(verb, ops[0], ops[1], over)
    known = merged(verb, labelled(ops))
    shared = ops[0].axes & ops[1].axes
    over = shared if over is None else over
    if lacking := over - shared:
        problem = f"cannot contract axis '{lacking[0].name}', which is not in both operands"
        raise unmatched(problem, labelled(ops), "Choose from the axes that they share.")
    working = I64 if dtype == BOOL else dtype

    def emit(build: AxesBuilder, *values: SSAValue) -> SSAValue:
        left, right = (build.convert(value, working) for value in values)
        return build.convert(build.dot(left, right, over.names), dtype)

    return Computed("dot", ops, known - over, dtype, emit)

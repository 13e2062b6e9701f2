"""Scaled dot-product attention over named axes."""

from __future__ import annotations

import math
import numbers
from typing import Any

from xdsl.ir import SSAValue

from ngraph.dialects.operators import sqrt, tanh, where
from ngraph.dialects.symbolic.lengths import product
from ngraph.dialects.tensor_axes import AxesBuilder, Band, RandomOp, type_of
from ngraph.frontends.graph.axes import Axes, AxesLike, Axis
from ngraph.frontends.graph.checks import axes_mismatch, checked_int, find_axes, find_axis, unify_axes
from ngraph.frontends.graph.elementwise import cast
from ngraph.frontends.graph.inference import infer_op
from ngraph.frontends.graph.leaves import as_operand
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.logic import is_condition, with_own_type
from ngraph.frontends.graph.matching import match_to_axes
from ngraph.frontends.graph.nodes import Op
from ngraph.frontends.graph.promotion import common_type, float_type_for
from ngraph.frontends.graph.randomness import RandomKey
from ngraph.support.dtypes import BOOL, kind_of, widened


def attention(
    query: Any,
    key: Any,
    value: Any,
    depth_axes: AxesLike,
    key_axis: Axis,
    *,
    causal_axis: Axis | None = None,
    window: int | None = None,
    mask: Any = None,
    bias: Any = None,
    scale: float | None = None,
    soft_cap: float | None = None,
    dropout: float = 0,
) -> Op:
    """Return the mean of the values along `key_axis`, weighted by `softmax(dot(query, key) * scale)`.

    depth_axes: the features that a query and a key share, over which the dot sums. Any other shared axis is a
        batch axis, such as the heads. Heads that share their keys are an axis that only the query has.
    causal_axis: the query's axis of steps, if no step may see a later key. The last step is at the last key.
    window: the most keys that a causal step sees, its own included.
    mask: bools, a comparison or integers, which are false or zero for the keys to hide.
    bias: numbers to add to the scores.
    scale: the factor of the dots, by default one over the square root of the number of features.
    soft_cap: a bound on the scores, which become `soft_cap * tanh(score / soft_cap)` before any bias.
    dropout: the probability that a weight becomes zero. The others grow to make up for that.

    A query that sees no key gives zeros.
    """
    given = {"query": query, "key": key, "value": value}
    operands = {role: as_operand(x) for role, x in given.items()}
    query, key, value, *_ = operands.values()
    unify_axes("attend with", operands)
    depth = find_axes("sum over", key, find_axes("sum over", query, depth_axes)).names
    keys = find_axis("attend along", value, find_axis("attend along", key, key_axis)).name
    if keys in query.axes.names:
        remedy = "Give the queries' steps another name with ng.map_roles."
        raise axes_mismatch(f"the query has the axis of the keys, '{keys}'", operands, remedy)
    score_axes = (query.axes | key.axes) - find_axes("sum over", key, depth_axes)
    if mask is not None:
        operands["mask"] = _over_scores("mask", _as_mask(mask), score_axes)
    if bias is not None:
        operands["bias"] = _over_scores("bias", as_operand(bias), score_axes)
    steps = None if causal_axis is None else find_axis("be causal along", query, causal_axis).name
    if window is not None and steps is None:
        raise user_error("a window needs a causal_axis")
    reach = None if window is None else checked_int(window, "window", 1) - 1
    _check_positive(scale, "scale")
    _check_positive(soft_cap, "soft_cap")
    if not (isinstance(dropout, numbers.Real) and 0 <= float(dropout) < 1):
        raise user_error(f"dropout must be at least 0 and less than 1, not {dropout!r}")
    dtype = float_type_for(common_type([query, key, value]))
    wide = widened(dtype)

    def emit(build: AxesBuilder, q: SSAValue, k: SSAValue, v: SSAValue, *others: SSAValue) -> SSAValue:
        q, k, v = (build.convert(x, wide) for x in (q, k, v))
        features = product(type_of(q).lengths[name] for name in depth)
        factor = 1 / sqrt(build.expr(build.length(features, wide))) if scale is None else scale
        scores = build.expr(build.dot(q, k, depth)) * factor
        if soft_cap is not None:
            scores = tanh(scores / soft_cap) * soft_cap
        remaining = iter(others)
        is_shown = None if mask is None else build.expr(next(remaining))
        if bias is not None:
            scores += build.convert(next(remaining), wide)
        if is_shown is not None:
            scores = where(is_shown, scores, -math.inf)
        factors = None
        if dropout:
            draws = build.expr(build.make(RandomOp, [next(remaining)], type_of(scores.value)))
            factors = ((draws >= dropout).cast(wide) * (1 / (1 - dropout))).value
        band = None
        if steps is not None:
            past = type_of(k).lengths[keys] - type_of(q).lengths[steps]
            band = Band(steps, None if reach is None else past - reach, past)
        return build.convert(
            build.attention(scores.value, v, keys, band, is_safe=True, factors=factors), dtype
        )

    return infer_op("attention", [*operands.values(), *([RandomKey()] if dropout else [])], emit)


def _as_mask(mask: Any) -> Op:
    """Return a mask as bools. Other floats are refused, since 0 and -inf would be read backwards."""
    op = as_operand(with_own_type(mask))
    if kind_of(op.dtype) == "f" and not is_condition(op):
        raise user_error(
            f"the mask {op._described()} is {op.dtype.name}; "
            "compare it, as in `mask != 0`, or pass it as the bias"
        )
    return cast(op, BOOL)


def _over_scores(role: str, x: Op, score_axes: Axes) -> Op:
    x = match_to_axes(x, score_axes)
    operands: dict[str, Op | Axes] = {"scores": score_axes, role: x}
    if extra := unify_axes("attend with", operands) - score_axes:
        remedy = "Give it only axes of the queries and the keys."
        raise axes_mismatch(f"the {role} has the extra axis '{extra[0].name}'", operands, remedy)
    return x


def _check_positive(number: object, name: str) -> None:
    if number is not None and not (isinstance(number, numbers.Real) and 0 < float(number) < math.inf):
        raise user_error(f"{name} must be a positive number, not {number!r}")

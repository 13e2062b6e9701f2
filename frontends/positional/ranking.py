"""Argmax, argmin and top-k. NaN is above every number, and ties go by position.

`evaluator.require(n, message)` requires that n is at least 0, while importing or else in each call.
"""

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.operators import where
from ngraph.dialects.symbolic.lengths import Length, maximum, minimum, product
from ngraph.dialects.tensor_axes import AxesBuilder, type_of
from ngraph.dialects.tensor_axes.base import without
from ngraph.dialects.tensor_axes.sorting import sort_keys
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.shapes import names_of
from ngraph.support.dtypes import I32, I64, extremes


def arg_extreme(build: PositionalBuilder, kind: str, x: SSAValue, axis: int, last: bool = False) -> SSAValue:
    """Return the i64 index of the first or last "max" or "min" along an axis. As in NumPy, NaN is both."""
    named = build.named
    (along,) = build.axes_at(x, [axis])
    length = type_of(x).lengths[along]
    others = without(type_of(x).lengths, [along])
    # The axis may be empty only if the result is too.
    build.evaluator.require(
        maximum(length - 1, -product(others.values())), f"an empty axis has no {kind}imum"
    )
    # `try_assume` tells whether its argument is at least 0 at all usual lengths, and guards against others.
    fits_i32 = build.evaluator.try_assume(int(np.iinfo(I32).max) - length)
    dtype = I32 if fits_i32 else I64

    elements = named.expr(x)
    is_extreme = (elements == named.reduce(kind, x, [along])) | (elements != elements)
    lowest, highest = extremes(dtype)
    candidates = where(is_extreme, named.iota(Axis(along, length), dtype), lowest if last else highest)
    index = named.reduce("max" if last else "min", candidates.value, [along])
    return named.cast(named.reorder(index, list(others)), I64)


def top_k(
    build: PositionalBuilder, x: SSAValue, axis: int, k: Length, largest: bool
) -> tuple[SSAValue, SSAValue]:
    """Return the k largest or smallest elements along an axis, in order, and their i64 indices."""
    named = build.named
    (along,) = build.axes_at(x, [axis])
    length = type_of(x).lengths[along]
    build.evaluator.require(minimum(k, length - k), f"k must be from 0 to the length of the axis, {length}")
    keys = sort_keys(named.expr(x), descending=largest).value
    if k == 1:  # One element needs only a reduction, and no sort.
        index = arg_extreme(build, "min", keys, axis)
        indices = build.rename(build.unsqueeze(index, [axis]), names_of(x))
    else:
        indices = lowest_indices(named, keys, along, k)
    indices = named.reorder(indices, names_of(x))
    values = named.reorder(named.gather(x, {along: indices}), names_of(x))
    return values, indices


def lowest_indices(named: AxesBuilder, keys: SSAValue, along: str, k: Length) -> SSAValue:
    """Return the i64 indices of the k lowest keys, in order. The compiler sorts no more than it must."""
    return named.cast(named.slice(named.argsort(keys, along), along, 0, k), I64)

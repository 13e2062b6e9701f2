"""Argmax, argmin and top-k. NaN is above every number, and ties go by position.

`evaluator.require(n, message)` requires that n is at least 0, while importing or else in each call.
"""

from math import isqrt

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.operators import where
from ngraph.dialects.symbolic.lengths import Length, ceildiv, maximum, minimum, product
from ngraph.dialects.tensor_axes import AxesBuilder, Expr, type_of
from ngraph.dialects.tensor_axes.base import without
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.shapes import dtype_of, fresh_names, names_of
from ngraph.support.dtypes import I32, I64, extremes, kind_of, widened

_MAX_FULL_SORT = 256
"""The longest axis that `top_k` always sorts whole."""
_DEFAULT_BLOCK_SIZE = 32
"""The block size of `top_k` where the length or k is dynamic."""
_MIN_BLOCK_SIZE = 4
"""The smallest block size that is faster than sorting the whole axis."""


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


def sort_keys(x: Expr, descending: bool = False) -> Expr:
    """Return integers that sort as x does, or in reverse. Both zeros share a key, and so do all NaNs."""
    dtype = widened(x.dtype)
    if kind_of(dtype) == "f":
        # Floats of one sign are in the order of their bits, and NaNs come after infinity.
        key_dtype = np.dtype(f"int{8 * dtype.itemsize}")
        infinity_bits = int(np.array(np.inf, dtype).view(key_dtype))
        bits = x.wrap(x.build.widen(x.value)).bitcast(key_dtype)
        magnitude = bits & int(np.iinfo(key_dtype).max)
        signed = where(bits < 0, -magnitude, magnitude)
        keys = where(magnitude > infinity_bits, infinity_bits + 1, signed)
    elif dtype.itemsize < I32.itemsize:
        keys = x.cast(I32)
    else:
        keys = x
    # Inverting the bits reverses the order, and unlike negation it cannot overflow.
    return ~keys if descending else keys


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
    """Return the i64 indices of the k lowest keys, in order, by the faster method for their number."""
    block_size = _block_size(type_of(keys).lengths[along], k)
    if block_size < _MIN_BLOCK_SIZE:
        return _lowest_by_sorting(named, keys, along, k)
    return _lowest_by_blocks(named, keys, along, k, block_size)


def _block_size(length: Length, k: Length) -> int:
    """Return a power of two that gives about as many blocks as there are elements in k of them."""
    if isinstance(length, int) and length <= _MAX_FULL_SORT:
        return 1
    if not isinstance(length, int) or not isinstance(k, int):
        return _DEFAULT_BLOCK_SIZE
    ideal = isqrt(length // max(k, 1))
    return 1 << (ideal.bit_length() - 1)


def _lowest_by_sorting(named: AxesBuilder, keys: SSAValue, along: str, k: Length) -> SSAValue:
    """Return the i64 indices of the k lowest keys, in order."""
    return named.cast(named.slice(named.argsort(keys, along), along, 0, k), I64)


def _lowest_by_blocks(named: AxesBuilder, keys: SSAValue, along: str, k: Length, block_size: int) -> SSAValue:
    """Return the indices of the k lowest keys, by sorting only the k blocks that have the lowest minima."""
    (in_block,) = fresh_names(1, names_of(keys))
    block_count = ceildiv(type_of(keys).lengths[along], block_size)
    # The padding has the highest key, and loses every tie because it comes last.
    _, highest = extremes(dtype_of(keys))
    padded = named.slice(named.pad(keys, along, 0, block_size, highest), along, 0, block_count * block_size)
    blocks = named.split(padded, along, {along: block_count, in_block: block_size})

    minima = named.reduce("min", blocks, [in_block])
    chosen_blocks = _lowest_by_sorting(named, minima, along, minimum(k, block_count))
    # The blocks return to their original order, so that ties still go by position.
    chosen_blocks = named.gather(chosen_blocks, {along: named.argsort(chosen_blocks, along)})

    by_block = named.expr(chosen_blocks) * block_size + named.iota(Axis(in_block, block_size), I64)
    indices = named.reorder(named.merge(by_block.value, [along, in_block], along), names_of(keys))
    candidates = named.reorder(named.gather(padded, {along: indices}), names_of(keys))
    return named.gather(indices, {along: _lowest_by_sorting(named, candidates, along, k)})

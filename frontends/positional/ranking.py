"""Finding the largest and the smallest elements. NaN is above every number, and ties go by position."""

from math import isqrt

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.symbolic.lengths import Length, ceildiv, maximum, minimum, product
from ngraph.dialects.tensor_axes import AxesBuilder, type_of
from ngraph.dialects.tensor_axes.base import without
from ngraph.frontends.positional.builder import PositionalBuilder
from ngraph.frontends.positional.shapes import dtype_of, fresh_names, names_of
from ngraph.support.dtypes import I32, I64, extremes, kind_of, widened

SHORT = 256
"""An axis that is sorted whole, whatever is wanted of it."""
BLOCK = 32
"""Elements that `top_k` ranks as one, where the lengths do not suggest another number."""


def arg_extreme(build: PositionalBuilder, kind: str, x: SSAValue, axis: int, last: bool = False) -> SSAValue:
    """The i64 position of the first or last "max" or "min" along an axis. As in NumPy, NaN is both."""
    named, f, (along,) = build.named, build.named.apply, build.axes_at(x, [axis])
    length, others = type_of(x).lengths[along], without(type_of(x).lengths, [along])
    build.evaluator.require(
        maximum(length - 1, -product(others.values())), f"an empty axis has no {kind}imum"
    )
    dtype = I32 if build.evaluator.usually(int(extremes(I32)[1]) - length) else I64
    found = f("or", f("equal", x, named.reduce(kind, x, [along])), f("not_equal", x, x))
    places = f("where", found, named.iota(Axis(along, length), dtype), extremes(dtype)[not last])
    return named.cast(named.reorder(named.reduce("max" if last else "min", places, [along]), [*others]), I64)


def sort_keys(named: AxesBuilder, x: SSAValue, falling: bool = False) -> SSAValue:
    """Integers in the order of x, or the opposite. Both zeros have one key, and so have all NaNs."""
    f, dtype = named.apply, widened(dtype_of(x))
    if kind_of(dtype) == "f":
        x, whole = named.widen(x), np.dtype(f"int{8 * dtype.itemsize}")
        infinity = np.array(np.inf, dtype).view(whole).item()
        bits = named.bitcast(x, whole)
        size = f("and", bits, extremes(whole)[1])
        signed = f("where", f("less", bits, 0), f("neg", size), size)
        x = f("where", f("greater", size, infinity), infinity + 1, signed)
    elif dtype.itemsize < 4:
        x = named.cast(x, I32)
    return f("not", x) if falling else x


def top_k(
    build: PositionalBuilder, x: SSAValue, axis: int, k: Length, largest: bool
) -> tuple[SSAValue, SSAValue]:
    """The k largest or smallest elements along an axis, in order, and their i64 positions."""
    named, (along,) = build.named, build.axes_at(x, [axis])
    length = type_of(x).lengths[along]
    build.evaluator.require(minimum(k, length - k), f"k must be from 0 to the length of the axis, {length}")
    keys = sort_keys(named, x, falling=largest)
    if k == 1:
        places = build.rename(build.unsqueeze(arg_extreme(build, "min", keys, axis), [axis]), names_of(x))
    elif (size := _block_size(length, k)) < 4:
        places = _lowest(named, keys, along, k)
    else:
        places = _lowest_by_blocks(named, keys, along, k, size)
    places = named.reorder(places, names_of(x))
    return named.reorder(named.gather(x, {along: places}), names_of(x)), places


def _block_size(length: Length, k: Length) -> int:
    """One for which there are about as many blocks as there are elements in k of them."""
    if isinstance(length, int) and length <= SHORT:
        return 1
    if isinstance(length, int) and isinstance(k, int):
        return 1 << isqrt(length // max(k, 1)).bit_length() - 1
    return BLOCK


def _lowest(named: AxesBuilder, keys: SSAValue, along: str, k: Length) -> SSAValue:
    return named.cast(named.slice(named.argsort(keys, along), along, 0, k), I64)


def _lowest_by_blocks(named: AxesBuilder, keys: SSAValue, along: str, k: Length, size: int) -> SSAValue:
    """The k lowest keys lie in the k blocks whose own lowest are lowest, so only those are sorted."""
    f, length, (within,) = named.apply, type_of(keys).lengths[along], fresh_names(1, names_of(keys))
    count = ceildiv(length, size)
    # The padding loses every tie, since it comes last.
    padded = named.slice(named.pad(keys, along, 0, size, extremes(dtype_of(keys))[1]), along, 0, count * size)
    blocks = named.split(padded, along, {along: count, within: size})
    chosen = _lowest(named, named.reduce("min", blocks, [within]), along, minimum(k, count))
    chosen = named.gather(chosen, {along: named.argsort(chosen, along)})  # So that ties go by position.
    places = f("add", f("mul", chosen, size), named.iota(Axis(within, size), I64))
    places = named.reorder(named.merge(places, [along, within], along), names_of(keys))
    candidates = named.reorder(named.gather(padded, {along: places}), names_of(keys))
    return named.gather(places, {along: _lowest(named, candidates, along, k)})

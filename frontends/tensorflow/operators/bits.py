"""TensorFlow's conversions between types, and its ops on the bits of an element."""

import numpy as np

from ngraph.dialects.operators import clip, where
from ngraph.dialects.scalars import common_dtype
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.positional import Invalid, dtype_of, format_shape, formulas, shape_of
from ngraph.frontends.tensorflow.node import Node, translates
from ngraph.support.dtypes import BOOL, FLOATS, INTEGERS, U8, Array, DType, kind_of


def _bit_width(dtype: DType) -> int:
    return 8 * dtype.itemsize


def _unsigned(dtype: DType) -> DType:
    """Return the unsigned integer type of the same size."""
    return np.dtype(f"u{dtype.itemsize}")


@translates("Cast")
def cast(node: Node) -> Expr:
    x = node.expr(0)
    target = node.dtype("DstT")
    narrows_float = kind_of(x.dtype) == kind_of(target) == "f" and target.itemsize < x.dtype.itemsize
    # Truncate asks to drop a float's extra bits instead of rounding, which matters only when it narrows.
    if node.flag("Truncate") and narrows_float:
        raise Invalid("Truncate is not supported, only rounding")
    return x.cast(target)


@translates("Bitcast")
def bitcast(node: Node) -> Expr:
    """Reinterpret a tensor's bits as another type.

    If the types differ in size, the tensor of the narrower type has one more axis. That last axis lists the
    parts of one wide element, with the lowest bits first.
    """
    build = node.build
    x = node.expr(0)
    source = x.dtype
    target = node.dtype("type")
    # A bool is stored as a byte that is 0 or 1, so it is cast from and to integers, and not bitcast.
    if source == BOOL:
        x = x.cast(U8)
    bits = x.bitcast(_unsigned(source))

    if source.itemsize > target.itemsize:
        offsets = _part_offsets(wide=source, narrow=target)
        bits = build.expr(build.unsqueeze(bits.value, [-1])) >> build.constant(offsets, "shifts")
    elif source.itemsize < target.itemsize:
        offsets = _part_offsets(wide=target, narrow=source)
        shape = shape_of(bits.value)
        part_count = shape[-1] if shape else 1
        message = f"{len(offsets)} of {source} make one {target}, but the shape is {format_shape(shape)}"
        build.evaluator.require_equal(part_count, len(offsets), message)
        # Multiplying a part by its place value, 2 ** offset, shifts it left into its place. The parts then
        # share no bits, so their sum joins them. "shifts" is only the constant's name in the IR.
        place_values = offsets.dtype.type(1) << offsets
        parts = bits.cast(_unsigned(target)) * build.constant(place_values, "shifts")
        bits = build.expr(build.reduce("sum", parts.value, [-1], keep=False))

    if target == BOOL:
        return bits.cast(BOOL)
    return bits.cast(_unsigned(target)).bitcast(target)


def _part_offsets(wide: DType, narrow: DType) -> Array:
    """Return the bit at which each narrow part of a wide element starts."""
    return np.arange(0, _bit_width(wide), _bit_width(narrow)).astype(_unsigned(wide))


@translates("LeftShift", "RightShift")
def shift(node: Node) -> Expr:
    """Shift by a count that is first clamped to less than the type's width, as TensorFlow does."""
    dtype = common_dtype([dtype_of(node[0]), dtype_of(node[1])], INTEGERS)
    count = clip(node.expr(1), 0, _bit_width(dtype) - 1)
    formula = formulas.shift_left if node.op == "LeftShift" else formulas.shift_right
    return formula(node.expr(0), count)


@translates("PopulationCount")
def population_count(node: Node) -> Expr:
    """Count each element's set bits, by spreading them along a new axis and summing that."""
    build = node.build
    integers = node.indices(0)  # They are not indices, but this reader refuses any type but an integer one.
    dtype = _unsigned(dtype_of(integers))
    x = build.expr(build.unsqueeze(node.expr(0).cast(dtype).value, [-1]))
    bits = (x >> build.arange(_bit_width(dtype), dtype)) & 1
    return build.expr(build.reduce("sum", bits.value, [-1], keep=False)).cast(U8)


@translates("NextAfter")
def next_after(node: Node) -> Expr:
    """Return the float that follows x in the direction of a target.

    Floats of one sign are in the order of their bits, so adding 1 to the bits moves away from zero.
    """
    x = node.expr(0)
    target = node.expr(1)
    dtype = common_dtype([x.dtype, target.dtype], FLOATS)
    sign_bit = 1 << (_bit_width(dtype) - 1)

    # From zero, the result is the smallest subnormal that has the target's sign.
    is_zero = x == 0
    bits = where(is_zero, target, x).bitcast(_unsigned(dtype))
    moves_away_from_zero = (x < target) == (x > 0)
    neighbour = where(moves_away_from_zero, bits + 1, bits - 1)
    smallest = (bits & sign_bit) | 1
    y = where(x == target, target, where(is_zero, smallest, neighbour).bitcast(dtype))

    neither_is_nan = (x == x) & (target == target)
    return where(neither_is_nan, y, np.nan)

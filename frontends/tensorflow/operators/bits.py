"""TensorFlow's conversions between types, and its ops on the bits of an element."""

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.operators import clip
from ngraph.dialects.scalars import common_dtype
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.positional import Invalid, dtype_of, format_shape, formulas, shape_of
from ngraph.frontends.tensorflow.node import Node, translates
from ngraph.support.dtypes import BOOL, FLOATS, INTEGERS, U8, DType, kind_of


@translates("Cast")
def cast(node: Node) -> SSAValue:
    source, target = dtype_of(node[0]), node.dtype("DstT")
    if (
        node.flag("Truncate")
        and kind_of(source) == kind_of(target) == "f"
        and target.itemsize < source.itemsize
    ):
        raise Invalid("Truncate is not supported, only rounding")
    return node.build.named.cast(node[0], target)


def _unsigned(dtype: DType) -> DType:
    return np.dtype(f"u{dtype.itemsize}")


@translates("Bitcast")
def bitcast(node: Node) -> SSAValue:
    """The narrower type has one more axis, whose first element holds the lowest bits."""
    build, named, source, target = node.build, node.build.named, dtype_of(node[0]), node.dtype("type")
    x = named.bitcast(named.cast(node[0], U8) if source == BOOL else node[0], _unsigned(source))
    narrow, wide = sorted((_unsigned(source), _unsigned(target)), key=lambda dtype: dtype.itemsize)
    shifts = np.arange(0, 8 * wide.itemsize, 8 * narrow.itemsize).astype(wide)
    if source.itemsize > target.itemsize:
        x = build.apply("shift_right", build.unsqueeze(x, [-1]), build.constant(shifts, "shifts"))
    elif source.itemsize < target.itemsize:
        message = f"{len(shifts)} of {source} make one {target}, but the shape is {format_shape(shape_of(x))}"
        build.evaluator.require_equal((1, *shape_of(x))[-1], len(shifts), message)
        parts = build.apply("mul", named.cast(x, wide), build.constant(wide.type(1) << shifts, "shifts"))
        x = build.reduce("sum", parts, [-1], keep=False)
    return named.cast(x, BOOL) if target == BOOL else named.bitcast(named.cast(x, _unsigned(target)), target)


@translates("LeftShift", "RightShift")
def shift(node: Node) -> Expr:
    """The count is clamped to the bits that there are."""
    dtype = common_dtype([dtype_of(node[0]), dtype_of(node[1])], INTEGERS)
    count = clip(node.expr(1), 0, 8 * dtype.itemsize - 1)
    formula = formulas.shift_left if node.op == "LeftShift" else formulas.shift_right
    return formula(node.expr(0), count)


@translates("PopulationCount")
def population_count(node: Node) -> SSAValue:
    build, dtype = node.build, _unsigned(dtype_of(node.indices(0)))
    x = build.unsqueeze(build.named.cast(node[0], dtype), [-1])
    bits = build.apply("and", build.apply("shift_right", x, build.arange(8 * dtype.itemsize, dtype)), 1)
    return build.named.cast(build.reduce("sum", bits, [-1], keep=False), U8)


@translates("NextAfter")
def next_after(node: Node) -> SSAValue:
    """Floats of one sign are in the order of their bits."""
    named, f, x, target = node.build.named, node.build.apply, node[0], node[1]
    dtype = common_dtype([dtype_of(x), dtype_of(target)], FLOATS)
    is_zero = f("equal", x, 0)
    bits = named.bitcast(f("where", is_zero, target, x), _unsigned(dtype))
    is_outwards = f("equal", f("less", x, target), f("greater", x, 0))
    moved = f("where", is_outwards, f("add", bits, 1), f("sub", bits, 1))
    least = f("or", f("and", bits, 1 << 8 * dtype.itemsize - 1), 1)
    y = f("where", f("equal", x, target), target, named.bitcast(f("where", is_zero, least, moved), dtype))
    return f("where", f("and", f("equal", x, x), f("equal", target, target)), y, np.nan)

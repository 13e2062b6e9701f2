"""ONNX's linear quantisation, and its products of quantised tensors.

Only f32 products have a tuned path. Sums of whole numbers are exact there up to 2**24, so a deeper product
is cut into parts that are added as integers.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

from xdsl.ir import SSAValue

from ngraph.dialects.symbolic.lengths import Length, ceildiv, product
from ngraph.frontends.onnx.node import Node, computes, translates
from ngraph.frontends.onnx.operators.convolutions import convolved
from ngraph.frontends.onnx.operators.elementwise import converted
from ngraph.frontends.onnx.tensors import element_type
from ngraph.frontends.positional import (
    Invalid,
    PositionalBuilder,
    dtype_of,
    format_shape,
    names_of,
    normalize_axis,
    shape_of,
    storage_types,
)
from ngraph.frontends.positional.convolution import name_image_axes
from ngraph.support.dtypes import BF16, F16, F32, F64, I32, NAMES, STORAGE_DTYPES, U8, DType, kind_of

_EXACT_SUM = 2**24
_MAX_PARTS = 16
"""Of a matrix product that are written out. More become a batch, which compiles faster and runs slower."""
_MAX_CONVOLUTIONS = 1024
"""The same for a convolution. With more, it is one of i32s."""


def _as(node: Node, x: SSAValue, dtype: DType = F32) -> SSAValue:
    return storage_types.convert(node.build.named.expr(x), dtype).value


def _float_type(node: Node, attribute: str, default: DType) -> DType:
    dtype = element_type(code) if (code := node.integer(attribute, 0)) else default
    if kind_of(dtype) != "f":
        raise Invalid(f"{attribute} must be a float type, not {NAMES[dtype]}")
    return dtype


def _is_single(x: SSAValue) -> bool:
    return shape_of(x) in ((), (1,))


def _along(build: PositionalBuilder, values: SSAValue, x: SSAValue, axis: int) -> SSAValue:
    """One value, or one for each position on an axis of x, shaped to broadcast against x."""
    if _is_single(values):
        return build.reshape(values, [])
    if len(shape_of(values)) != 1:
        raise Invalid(
            f"a scale or zero point must be a scalar or a vector, not {format_shape(shape_of(values))}"
        )
    rank = len(shape_of(x))
    return build.fit_to_broadcast(build.unsqueeze(values, range(1, rank - normalize_axis(axis, rank))), x)


def _spread(node: Node, values: SSAValue) -> SSAValue:
    """A scale or a zero point, shaped to broadcast against the first input."""
    build, x, axis, block = node.build, node[0], node.integer("axis", 1), node.integer("block_size", 0)
    if block < 0:
        raise Invalid(f"block_size cannot be {block}")
    if node.opset < 13:
        build.evaluator.require_equal(product(shape_of(values)), 1, "there is only one scale before opset 13")
        return build.reshape(values, [])
    if not block or _is_single(values):
        return _along(build, values, x, axis)
    shape = shape_of(x)
    axis = normalize_axis(axis, len(shape))
    before, count, after = shape[:axis], ceildiv(shape[axis], block), shape[axis + 1 :]
    wanted = [*before, count, *after]
    message = (
        f"blocks of {block} need scales of the shape {format_shape(wanted)}, "
        f"not {format_shape(shape_of(values))}"
    )
    values = build.unsqueeze(build.fit(values, wanted, message), [axis + 1])
    values = build.reshape(
        build.expand(values, [*before, count, block, *after]), [*before, count * block, *after]
    )
    return build.named.slice(values, names_of(values)[axis], 0, shape[axis])


def _quantized(node: Node, steps: SSAValue, zero: SSAValue | None, dtype: DType) -> SSAValue:
    """A number of steps from the zero point, rounded and saturated."""
    f, steps = node.build.apply, _as(node, steps, F64 if dtype_of(steps) == F64 else F32)
    y = f("round", steps) if storage_types.is_integer(dtype) else steps
    if zero is not None:
        y = f("add", y, _as(node, zero, dtype_of(y)))
    if storage_types.is_integer(dtype):
        low, high = storage_types.integer_range(dtype)
        y = _as(node, f("min", f("max", y, low), high), I32)
    return converted(node, node.build.expr(y), dtype).value


@computes("QuantizeLinear")
def quantize_linear(node: Node) -> SSAValue:
    scale, zero = node[1], node.optional(2)
    dtype = U8 if zero is None else dtype_of(zero)
    if code := node.integer("output_dtype", 0):
        if (wanted := element_type(code)) != dtype and zero is not None:
            raise Invalid(f"output_dtype is {NAMES[wanted]}, but the zero point is {NAMES[dtype]}")
        dtype = wanted
    if dtype == storage_types.E8M0 or not (
        dtype in STORAGE_DTYPES or (storage_types.is_integer(dtype) and dtype.itemsize <= 2)
    ):
        raise Invalid(f"cannot quantise to {NAMES[dtype]}")
    precision = _float_type(
        node, "precision", {I32: F64, storage_types.E8M0: F32}.get(dtype_of(scale), dtype_of(scale))
    )
    # The division is rounded to 16 bits only where the attribute asks for that.
    x, scale = (node.build.named.widen(_as(node, each, precision)) for each in (node[0], scale))
    steps = _as(node, node.build.apply("div", x, _spread(node, scale)), precision)
    return _quantized(node, steps, None if zero is None else _spread(node, zero), dtype)


@translates("DequantizeLinear")
def dequantize_linear(node: Node) -> SSAValue:
    f, x = node.build.apply, storage_types.decode(node.build.named.expr(node[0])).value
    dtype = _float_type(node, "output_dtype", dtype_of(node[1]))
    if dtype not in (F16, BF16, F32):
        raise Invalid(f"output_dtype cannot be {NAMES[dtype]}")
    if node.optional(2) is not None:
        exact = I32 if storage_types.is_integer(dtype_of(x)) else F32
        x = f("sub", _as(node, x, exact), _spread(node, _as(node, node[2], exact)))
    # In f32, since a u16 would overflow an f16 before it is scaled.
    scale = _spread(node, _as(node, node.build.named.widen(node[1])))
    return node.build.named.convert(f("mul", _as(node, x), scale), dtype)


@computes("DynamicQuantizeLinear")
def dynamic_quantize_linear(node: Node) -> list[SSAValue]:
    named, f, x = node.build.named, node.build.apply, node[0]
    low, high = (f(kind, named.reduce(kind, x, names_of(x)), 0) for kind in ("min", "max"))
    scale = f("where", f("equal", low, high), 1, f("div", f("sub", high, low), 255))
    zero = _quantized(node, f("div", f("neg", low), scale), None, U8)
    return [_quantized(node, f("div", x, scale), zero, U8), scale, zero]


# Products.


class _Centred(NamedTuple):
    """An operand less its zero point."""

    values: SSAValue
    bound: int
    """On their magnitude, if they are integers."""


def _centred(
    node: Node, x: SSAValue, zero: SSAValue | None, spread: Callable[[SSAValue], SSAValue]
) -> _Centred:
    values = _as(node, x) if zero is None else node.build.apply("sub", _as(node, x), spread(_as(node, zero)))
    if not storage_types.is_integer(dtype_of(x)):
        return _Centred(values, 0)
    least, most = low, high = storage_types.integer_range(dtype_of(x))
    if zero is None:
        least = most = 0
    elif (known := node.build.evaluator.value_of(zero)) is not None and known.size:
        least, most = int(known.min()), int(known.max())
    return _Centred(values, max(high - least, most - low))


def _in_parts(node: Node, depth: int, most: int, part: Callable[[int, int], SSAValue]) -> SSAValue:
    """The i32 sum of `part(start, length)`, over parts of nearly one length."""
    count = max(-(-depth // most), 1)
    starts = [depth * i // count for i in range(count + 1)]
    parts = (_as(node, part(starts[i], starts[i + 1] - starts[i]), I32) for i in range(count))
    return reduce(partial(node.build.apply, "add"), parts)


def _by_row(node: Node, a: SSAValue, values: SSAValue) -> SSAValue:
    is_vector = len(shape_of(values)) == 1
    return _along(node.build, values, a, -2) if is_vector else _across_depth(node, a, values, -1)


def _by_column(node: Node, b: SSAValue, values: SSAValue) -> SSAValue:
    return _across_depth(node, b, node.build.reshape(values, []) if _is_single(values) else values, -2)


def _across_depth(node: Node, x: SSAValue, values: SSAValue, depth: int) -> SSAValue:
    shape, depth = shape_of(values), max(depth, -len(shape_of(x)))
    if shape and len(shape) >= -depth:
        node.build.evaluator.require_equal(
            shape[depth], 1, "a scale or zero point cannot vary along the summed axis"
        )
    return node.build.fit_to_broadcast(values, x)


def _matmul(
    node: Node, a: SSAValue, a_zero: SSAValue | None, b: SSAValue, b_zero: SSAValue | None
) -> SSAValue:
    """As i32, unless an operand is a float."""
    build, named = node.build, node.build.named
    if not (shape_of(a) and shape_of(b)):
        raise Invalid("cannot multiply by a scalar")
    a, a_bound = _centred(node, a, a_zero, partial(_by_row, node, a))
    b, b_bound = _centred(node, b, b_zero, partial(_by_column, node, b))
    if not (a_bound and b_bound):
        return build.matmul(a, b)
    most, axis = _EXACT_SUM // (a_bound * b_bound), max(len(shape_of(b)) - 2, 0)
    message = f"cannot multiply the shapes {format_shape(shape_of(a))} and {format_shape(shape_of(b))}"
    depth = build.evaluator.require_equal(shape_of(a)[-1], shape_of(b)[axis], message)
    if not isinstance(depth, int) or depth > most * _MAX_PARTS:
        return _batched_parts(node, a, b, depth, most)

    def part(start: int, length: int) -> SSAValue:
        return build.matmul(*(named.slice(x, names_of(x)[i], start, length) for x, i in ((a, -1), (b, axis))))

    return _in_parts(node, depth, most, part)


def _batched_parts(node: Node, a: SSAValue, b: SSAValue, depth: Length, most: int) -> SSAValue:
    """The parts lie along a further batch axis, and the last is filled up with zeros."""
    build, count = node.build, ceildiv(depth, most)

    def cut(x: SSAValue, axis: int, vector_axis: int) -> SSAValue:
        x = build.unsqueeze(x, [vector_axis]) if len(shape_of(x)) == 1 else x
        (name,) = build.axes_at(x, [axis])
        x = build.named.embed(x, name, 0, count * most)
        x = build.named.split(x, name, {"parts": count, name: most})
        return build.move_axis(x, axis - 1, -3)

    y = build.reduce("sum", _as(node, build.matmul(cut(a, -1, 0), cut(b, -2, 1)), I32), [-3], keep=False)
    return build.squeeze(y, [axis for axis, x in ((-2, a), (-1, b)) if len(shape_of(x)) == 1])


@translates("MatMulInteger")
def matmul_integer(node: Node) -> SSAValue:
    return _matmul(node, node[0], node.optional(2), node[1], node.optional(3))


@computes("QLinearMatMul")
def qlinear_matmul(node: Node) -> SSAValue:
    build, f, a, b = node.build, node.build.apply, node[0], node[3]
    total = _as(node, _matmul(node, a, node[2], b, node[5]))
    a_scale, b_scale = _by_row(node, a, _as(node, node[1])), _by_column(node, b, _as(node, node[4]))
    # A vector leaves the product with one axis fewer.
    if len(shape_of(b)) == 1 and shape_of(a_scale):
        a_scale = build.squeeze(a_scale, [-1])
    if len(shape_of(a)) == 1 and len(shape_of(b_scale)) > 1:
        b_scale = build.squeeze(b_scale, [-2])
    y_scale, zero = (
        _along(build, x, total, -1) if _is_single(x) else build.fit_to_broadcast(x, total)
        for x in (node[6], node[7])
    )
    gain = f("div", f("mul", a_scale, b_scale), _as(node, y_scale))
    return _quantized(node, f("mul", total, gain), zero, dtype_of(zero))


def _conv(node: Node, x_at: int, x_zero_at: int, w_at: int, w_zero_at: int) -> SSAValue:
    """Of the inputs at these positions, as i32. Padding stands for the zero point."""
    build, named, groups = node.build, node.build.named, node.integer("group", 1)
    x_zero = None if node.optional(x_zero_at) is None else node.scalar(x_zero_at)
    x, x_bound = _centred(node, name_image_axes(build, node[x_at]), x_zero, lambda zero: zero)
    w, w_bound = _centred(
        node, node[w_at], node.optional(w_zero_at), lambda zero: _along(build, zero, node[w_at], 0)
    )
    message = (
        f"filter {format_shape(shape_of(w))} in {groups} groups does not fit {format_shape(shape_of(x))}"
    )
    if groups < 1 or len(shape_of(w)) != len(shape_of(x)):
        raise Invalid(message)
    most, depth, taps = _EXACT_SUM // (x_bound * w_bound), shape_of(w)[1], product(shape_of(w)[2:])
    if not (isinstance(depth, int) and isinstance(taps, int) and 0 < taps <= most) or (
        depth > most // taps * _MAX_CONVOLUTIONS
    ):
        return convolved(node, _as(node, x, I32), _as(node, w, I32))
    x = build.fit(x, [shape_of(x)[0], groups * depth, *shape_of(x)[2:]], message)
    grouped = named.split(x, "C", {"G": groups, "C": depth})

    def part(start: int, length: int) -> SSAValue:
        channels = named.merge(named.slice(grouped, "C", start, length), ["G", "C"], "C")
        return convolved(node, channels, named.slice(w, names_of(w)[1], start, length))

    return _in_parts(node, depth, most // taps, part)


@translates("ConvInteger")
def conv_integer(node: Node) -> SSAValue:
    return _conv(node, 0, 2, 1, 3)


@computes("QLinearConv")
def qlinear_conv(node: Node) -> SSAValue:
    build, f, total = node.build, node.build.apply, _conv(node, 0, 2, 3, 5)
    if node.optional(8) is not None:
        total = f("add", total, _along(build, node[8], total, 1))
    gain = f("div", f("mul", node.scalar(1), _along(build, node[4], total, 1)), node.scalar(6))
    return _quantized(node, f("mul", _as(node, total), gain), node.scalar(7), dtype_of(node[7]))

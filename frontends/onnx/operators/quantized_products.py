"""ONNX's matrix products and convolutions of quantized tensors.

Only f32 products have a tuned kernel, so integers are multiplied as f32. A sum of integers is exact there up
to 2**24. A product whose sums could be larger is split along its depth, which is the summed axis, and the
parts are added as i32.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce
from itertools import pairwise
from typing import NamedTuple

from xdsl.ir import SSAValue

from ngraph.dialects.symbolic.lengths import Length, ceildiv, product
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.onnx.node import Node, translates, translates_in_f32
from ngraph.frontends.onnx.operators.convolutions import convolve
from ngraph.frontends.onnx.operators.quantization import is_per_tensor, per_axis, quantize
from ngraph.frontends.positional import Invalid, PositionalBuilder, dtype_of, format_shape, names_of, shape_of
from ngraph.frontends.positional.convolution import name_image_axes
from ngraph.frontends.positional.storage_types import convert, integer_range, is_integer
from ngraph.support.dtypes import F32, I32

_MAX_EXACT_SUM = 2**24
_MAX_MATMUL_PARTS = 16
"""The most parts that each get a matmul. More become one batch, which compiles faster and runs slower."""
_MAX_CONVOLUTION_PARTS = 1024
"""The most parts that each get a convolution. With more, the whole convolution is computed in i32."""


class _Centred(NamedTuple):
    """A quantized operand minus its zero point, as f32."""

    values: SSAValue
    bound: int
    """The largest magnitude that the values can have, or 0 if the operand does not hold integers."""


def _centre(
    build: PositionalBuilder,
    x: SSAValue,
    zero_point: SSAValue | None,
    align: Callable[[Expr], Expr] = lambda scalar: scalar,
) -> _Centred:
    """Subtract a zero point from x. `align` shapes the zero point to broadcast against x."""
    centred = convert(build.expr(x), F32)
    if zero_point is not None:
        centred = centred - align(convert(build.expr(zero_point), F32))
    if not is_integer(dtype_of(x)):
        return _Centred(centred.value, 0)
    low, high = integer_range(dtype_of(x))
    zero_low, zero_high = (0, 0) if zero_point is None else _value_range(build, zero_point, (low, high))
    return _Centred(centred.value, max(high - zero_low, zero_high - low))


def _value_range(build: PositionalBuilder, x: SSAValue, default: tuple[int, int]) -> tuple[int, int]:
    """Return the lowest and the highest element of x if it is a constant, and otherwise the default."""
    values = build.evaluator.value_of(x)
    if values is None or values.size == 0:
        return default
    return int(values.min()), int(values.max())


def _sum_parts(
    build: PositionalBuilder, depth: int, max_depth: int, part: Callable[[int, int], SSAValue]
) -> Expr:
    """Return the i32 sum of `part(start, length)`, over nearly equal parts no longer than `max_depth`."""
    count = max(ceildiv(depth, max_depth), 1)
    boundaries = [depth * i // count for i in range(count + 1)]
    parts = (build.expr(part(start, end - start)).cast(I32) for start, end in pairwise(boundaries))
    total: Expr = reduce(operator.add, parts)
    return total


# Matrix products.


def _per_row(build: PositionalBuilder, a: SSAValue, parameter: Expr) -> Expr:
    """Shape a scale or a zero point of the left operand to broadcast against it. A vector lists the rows."""
    if len(shape_of(parameter.value)) == 1:
        return per_axis(build, parameter, a, -2)
    return _align_across_depth(build, parameter.value, a, depth_axis=-1)


def _per_column(build: PositionalBuilder, b: SSAValue, parameter: Expr) -> Expr:
    """Shape a scale or a zero point of the right operand to broadcast against it."""
    values = build.reshape(parameter.value, []) if is_per_tensor(parameter) else parameter.value
    return _align_across_depth(build, values, b, depth_axis=-2)


def _align_across_depth(build: PositionalBuilder, parameter: SSAValue, x: SSAValue, depth_axis: int) -> Expr:
    """Require that a parameter broadcasts to x, and has length 1 on the summed axis, counted from the end."""
    if len(shape_of(x)) == 1:
        depth_axis = -1
    shape = shape_of(parameter)
    if len(shape) >= -depth_axis:
        message = "a scale or zero point cannot vary along the summed axis"
        build.evaluator.require_equal(shape[depth_axis], 1, message)
    return build.expr(build.fit_to_broadcast(parameter, x))


def _matmul(
    build: PositionalBuilder,
    a: SSAValue,
    a_zero_point: SSAValue | None,
    b: SSAValue,
    b_zero_point: SSAValue | None,
) -> Expr:
    """Return `(a - a_zero_point) @ (b - b_zero_point)`, as i32, or as f32 if an operand holds floats."""
    if not (shape_of(a) and shape_of(b)):
        raise Invalid("cannot multiply by a scalar")
    a, a_bound = _centre(build, a, a_zero_point, partial(_per_row, build, a))
    b, b_bound = _centre(build, b, b_zero_point, partial(_per_column, build, b))
    # A bound of 0 marks an operand of floats, whose products need not be summed exactly.
    if a_bound == 0 or b_bound == 0:
        return build.expr(build.matmul(a, b))

    max_depth = _MAX_EXACT_SUM // (a_bound * b_bound)
    b_depth_axis = max(len(shape_of(b)) - 2, 0)
    message = f"cannot multiply the shapes {format_shape(shape_of(a))} and {format_shape(shape_of(b))}"
    depth = build.evaluator.require_equal(shape_of(a)[-1], shape_of(b)[b_depth_axis], message)
    if not isinstance(depth, int) or depth > max_depth * _MAX_MATMUL_PARTS:
        return _matmul_in_batched_parts(build, a, b, depth, max_depth)

    def part(start: int, length: int) -> SSAValue:
        a_part = build.named.slice(a, names_of(a)[-1], start, length)
        b_part = build.named.slice(b, names_of(b)[b_depth_axis], start, length)
        return build.matmul(a_part, b_part)

    return _sum_parts(build, depth, max_depth, part)


def _matmul_in_batched_parts(
    build: PositionalBuilder, a: SSAValue, b: SSAValue, depth: Length, part_depth: int
) -> Expr:
    """Multiply with the parts of the depth along a further batch axis, and sum over that axis as i32."""
    count = ceildiv(depth, part_depth)
    parts_axis = -3

    def split_depth(matrix: SSAValue, depth_axis: int) -> SSAValue:
        (name,) = build.axes_at(matrix, [depth_axis])
        zero_padded = build.named.embed(matrix, name, 0, count * part_depth)
        parts = build.named.split(zero_padded, name, {"parts": count, name: part_depth})
        return build.move_axis(parts, depth_axis - 1, parts_axis)

    # A vector becomes a matrix of one row or one column, which the result drops again.
    added_axes = []
    if len(shape_of(a)) == 1:
        a = build.unsqueeze(a, [0])
        added_axes.append(-2)
    if len(shape_of(b)) == 1:
        b = build.unsqueeze(b, [1])
        added_axes.append(-1)
    products = build.matmul(split_depth(a, -1), split_depth(b, -2))
    total = build.reduce("sum", build.named.cast(products, I32), [parts_axis], keep=False)
    return build.expr(build.squeeze(total, added_axes))


@translates("MatMulInteger")
def matmul_integer(node: Node) -> Expr:
    return _matmul(node.build, node[0], node.optional(2), node[1], node.optional(3))


@translates_in_f32("QLinearMatMul")
def qlinear_matmul(node: Node) -> Expr:
    """Multiply and requantize. The inputs are a, then b, then y's scale and zero point.

    Each of a and b is followed by its own scale and zero point.
    """
    build = node.build
    a = node[0]
    b = node[3]
    total = _matmul(build, a, node[2], b, node[5]).cast(F32)
    a_scale = _per_row(build, a, convert(node.expr(1), F32))
    b_scale = _per_column(build, b, convert(node.expr(4), F32))
    # A vector leaves the product with one axis fewer, so the other operand's scale must lose it too.
    if len(shape_of(b)) == 1 and len(shape_of(a_scale.value)) > 0:
        a_scale = build.expr(build.squeeze(a_scale.value, [-1]))
    if len(shape_of(a)) == 1 and len(shape_of(b_scale.value)) > 1:
        b_scale = build.expr(build.squeeze(b_scale.value, [-2]))

    def align_with_result(parameter: Expr) -> Expr:
        if is_per_tensor(parameter):
            return build.expr(build.reshape(parameter.value, []))
        return build.expr(build.fit_to_broadcast(parameter.value, total.value))

    y_scale = align_with_result(node.expr(6))
    y_zero_point = align_with_result(node.expr(7))
    multiplier = a_scale * b_scale / convert(y_scale, F32)
    return quantize(node, total * multiplier, y_zero_point, y_zero_point.dtype)


# Convolutions.


def _convolve_integers(node: Node, filter: SSAValue, filter_zero_point: SSAValue | None) -> Expr:
    """Return the i32 convolution of input 0, whose zero point is input 2, with a quantized filter.

    The zero points are subtracted first, so the padding stands for the zero point.
    """
    build = node.build
    named = build.named
    groups = node.integer("group", 1)
    x_zero_point = None if node.optional(2) is None else node.scalar(2)
    x, x_bound = _centre(build, name_image_axes(build, node[0]), x_zero_point)
    per_output_channel = partial(per_axis, build, x=filter, axis=0)
    filter, filter_bound = _centre(build, filter, filter_zero_point, per_output_channel)
    filter_shape = shape_of(filter)
    message = (
        f"filter {format_shape(filter_shape)} in {groups} groups does not fit {format_shape(shape_of(x))}"
    )
    if groups < 1 or len(filter_shape) != len(shape_of(x)):
        raise Invalid(message)

    # A part takes some of each group's channels, with all the taps of the window.
    depth = filter_shape[1]
    taps = product(filter_shape[2:])
    max_terms = _MAX_EXACT_SUM // (x_bound * filter_bound)
    max_depth = max_terms // taps if isinstance(taps, int) and taps > 0 else 0
    # Parts need a static depth and window, and one channel's window must fit in an exact sum.
    if not isinstance(depth, int) or max_depth == 0 or depth > max_depth * _MAX_CONVOLUTION_PARTS:
        return build.expr(convolve(node, named.cast(x, I32), named.cast(filter, I32)))

    batch, _, *spatial = shape_of(x)
    x = build.fit(x, [batch, groups * depth, *spatial], message)
    grouped = named.split(x, "C", {"G": groups, "C": depth})

    def part(start: int, length: int) -> SSAValue:
        x_part = named.merge(named.slice(grouped, "C", start, length), ["G", "C"], "C")
        filter_part = named.slice(filter, names_of(filter)[1], start, length)
        return convolve(node, x_part, filter_part)

    return _sum_parts(build, depth, max_depth, part)


@translates("ConvInteger")
def conv_integer(node: Node) -> Expr:
    return _convolve_integers(node, filter=node[1], filter_zero_point=node.optional(3))


@translates_in_f32("QLinearConv")
def qlinear_conv(node: Node) -> Expr:
    """Convolve, add the optional i32 bias, and requantize."""
    build = node.build
    total = _convolve_integers(node, filter=node[3], filter_zero_point=node.optional(5))
    if node.optional(8) is not None:
        bias = per_axis(build, node.expr(8), total.value, 1)
        total = total + bias
    x_scale = build.expr(node.scalar(1))
    filter_scale = per_axis(build, node.expr(4), total.value, 1)
    y_scale = node.scalar(6)
    multiplier = x_scale * filter_scale / y_scale
    scaled = total.cast(F32) * multiplier
    y_zero_point = build.expr(node.scalar(7))
    return quantize(node, scaled, y_zero_point, y_zero_point.dtype)

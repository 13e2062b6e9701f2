"""ONNX's matrix products and convolutions of quantized tensors.

Each is a product of codes minus their zero points, in i32. The `integer-products` pass moves the zero points
out of the sum, which leaves a product of bytes.
"""

from xdsl.ir import SSAValue

from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.onnx.node import Node, translates, translates_in_f32
from ngraph.frontends.onnx.operators.convolutions import convolve
from ngraph.frontends.onnx.operators.quantization import is_per_tensor, per_axis, quantize_scaled
from ngraph.frontends.positional import Invalid, PositionalBuilder, dtype_of, shape_of
from ngraph.frontends.positional.quantization import centre
from ngraph.frontends.positional.storage_types import convert, is_integer
from ngraph.support.dtypes import F32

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


def integer_matmul(
    build: PositionalBuilder,
    a: SSAValue,
    a_zero_point: SSAValue | None,
    b: SSAValue,
    b_zero_point: SSAValue | None,
) -> Expr:
    """Return `(a - a_zero_point) @ (b - b_zero_point)`, as i32, or as f32 if an operand holds floats."""
    if not (shape_of(a) and shape_of(b)):
        raise Invalid("cannot multiply by a scalar")
    is_exact = is_integer(dtype_of(a)) and is_integer(dtype_of(b))
    operands = []
    for x, zero_point, align in ((a, a_zero_point, _per_row), (b, b_zero_point, _per_column)):
        offset = align(build, x, build.expr(zero_point or build.full([], 0, dtype_of(x))))
        if is_exact:
            operands.append(centre(build, x, offset.value))
        else:
            operands.append((convert(build.expr(x), F32) - convert(offset, F32)).value)
    return build.expr(build.matmul(*operands))


@translates("MatMulInteger")
def matmul_integer(node: Node) -> Expr:
    return integer_matmul(node.build, node[0], node.optional(2), node[1], node.optional(3))


@translates_in_f32("QLinearMatMul")
def qlinear_matmul(node: Node) -> Expr:
    """Multiply and requantize. The inputs are a, then b, then y's scale and zero point.

    Each of a and b is followed by its own scale and zero point.
    """
    build = node.build
    a = node[0]
    b = node[3]
    total = integer_matmul(build, a, node[2], b, node[5]).cast(F32)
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
    return quantize_scaled(node, total * multiplier, y_zero_point)


# Convolutions.


def _convolve_integers(node: Node, filter: SSAValue, filter_zero_point: SSAValue | None) -> Expr:
    """Return the i32 convolution of input 0, whose zero point is input 2, with a quantized filter.

    The zero points are subtracted first, so the padding stands for the zero point.
    """
    build = node.build
    x_zero_point = None if node.optional(2) is None else node.scalar(2)
    if filter_zero_point is not None:
        filter_zero_point = per_axis(build, build.expr(filter_zero_point), filter, axis=0).value
    x = centre(build, node[0], x_zero_point)
    return build.expr(convolve(node, x, centre(build, filter, filter_zero_point)))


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
    return quantize_scaled(node, scaled, build.expr(node.scalar(7)))

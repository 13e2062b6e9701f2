"""ONNX's linear quantization, in which a stored code q stands for `(q - zero_point) * scale`.

A scale or a zero point is one for the whole tensor, one for each position on an axis, or one for each block
of positions. `quantized_products` has the operators that multiply quantized tensors.

A *storage type*, such as an 8-bit float or a 4-bit integer, is one that the IR cannot compute in. `decode`
turns one into f32 or i32, and `convert` casts between any two types. `E8M0` holds only powers of two.
"""

from xdsl.ir import SSAValue

from ngraph.dialects.operators import clip, maximum, minimum, rint, where
from ngraph.dialects.symbolic.lengths import ceildiv, product
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.onnx.node import Node, translates, translates_in_f32
from ngraph.frontends.onnx.operators.elementwise import cast_by_attributes
from ngraph.frontends.onnx.tensors import element_type
from ngraph.frontends.positional import (
    Invalid,
    PositionalBuilder,
    dtype_of,
    format_shape,
    names_of,
    normalize_axis,
    shape_of,
)
from ngraph.frontends.positional.storage_types import E8M0, convert, decode, integer_range, is_integer
from ngraph.support.dtypes import BF16, F16, F32, F64, I32, NAMES, STORAGE_DTYPES, U8, DType, kind_of

_DEFAULT_PRECISIONS = {I32: F64, E8M0: F32}
"""The type in which QuantizeLinear divides by these types of scale. Any other scale's own type is used.

The division needs a float type that the IR can compute in, and each of these holds its scales exactly.
"""


# Scales and zero points.


def is_per_tensor(parameter: Expr) -> bool:
    """Tell whether a scale or a zero point is one number for the whole tensor."""
    return shape_of(parameter.value) in ((), (1,))


def per_axis(build: PositionalBuilder, parameter: Expr, x: SSAValue, axis: int) -> Expr:
    """Shape one number, or one for each position on an axis of x, to broadcast against x."""
    if is_per_tensor(parameter):
        return build.expr(build.reshape(parameter.value, []))
    shape = shape_of(parameter.value)
    if len(shape) != 1:
        raise Invalid(f"a scale or zero point must be a scalar or a vector, not {format_shape(shape)}")
    rank = len(shape_of(x))
    later_axes = range(1, rank - normalize_axis(axis, rank))
    return build.expr(build.fit_to_broadcast(build.unsqueeze(parameter.value, later_axes), x))


def _per_block(build: PositionalBuilder, parameter: Expr, x: SSAValue, axis: int, block_size: int) -> Expr:
    """Repeat one number for each block along an axis of x, to give x's shape. The last block may be short."""
    shape = shape_of(x)
    axis = normalize_axis(axis, len(shape))
    before = shape[:axis]
    after = shape[axis + 1 :]
    block_count = ceildiv(shape[axis], block_size)
    wanted = [*before, block_count, *after]
    message = (
        f"blocks of {block_size} need scales of the shape {format_shape(wanted)}, "
        f"not {format_shape(shape_of(parameter.value))}"
    )
    values = build.unsqueeze(build.fit(parameter.value, wanted, message), [axis + 1])
    values = build.expand(values, [*before, block_count, block_size, *after])
    values = build.reshape(values, [*before, block_count * block_size, *after])
    return build.expr(build.named.slice(values, names_of(values)[axis], 0, shape[axis]))


def _align_with_input(node: Node, parameter: Expr) -> Expr:
    """Shape a scale or a zero point to broadcast against the first input, by `axis` and `block_size`."""
    build = node.build
    axis = node.integer("axis", 1)
    block_size = node.integer("block_size", 0)
    if block_size < 0:
        raise Invalid(f"block_size cannot be {block_size}")
    if node.opset < 13:
        count = product(shape_of(parameter.value))
        build.evaluator.require_equal(count, 1, "there is only one scale before opset 13")
        return build.expr(build.reshape(parameter.value, []))
    if block_size == 0 or is_per_tensor(parameter):
        return per_axis(build, parameter, node[0], axis)
    return _per_block(build, parameter, node[0], axis, block_size)


# The operators.


def _float_type(node: Node, attribute: str, default: DType) -> DType:
    """Return the float type that an attribute names, or the default if it is absent or 0."""
    code = node.integer(attribute, 0)
    dtype = element_type(code) if code else default
    if kind_of(dtype) != "f":
        raise Invalid(f"{attribute} must be a float type, not {NAMES[dtype]}")
    return dtype


def _widen(x: Expr) -> Expr:
    """Convert a 16-bit float to f32, and leave any other type as it is."""
    return x.wrap(x.build.widen(x.value))


def quantize(node: Node, scaled: Expr, zero_point: Expr | None, dtype: DType) -> Expr:
    """Quantize values that are already divided by their scale: round, add the zero point and saturate."""
    y = convert(scaled, F64 if scaled.dtype == F64 else F32)
    if is_integer(dtype):
        y = rint(y)
    if zero_point is not None:
        y = y + convert(zero_point, y.dtype)
    if is_integer(dtype):
        y = clip(y, *integer_range(dtype)).cast(I32)
    return cast_by_attributes(node, y, dtype)


def _quantized_type(node: Node) -> DType:
    """Return the type of QuantizeLinear's result, which `output_dtype` or the zero point gives, or u8."""
    zero_point = node.optional(2)
    dtype = U8 if zero_point is None else dtype_of(zero_point)
    if code := node.integer("output_dtype", 0):
        wanted = element_type(code)
        if zero_point is not None and wanted != dtype:
            raise Invalid(f"output_dtype is {NAMES[wanted]}, but the zero point is {NAMES[dtype]}")
        dtype = wanted
    is_narrow = dtype in STORAGE_DTYPES or (is_integer(dtype) and dtype.itemsize <= 2)
    if not is_narrow or dtype == E8M0:
        raise Invalid(f"cannot quantise to {NAMES[dtype]}")
    return dtype


@translates_in_f32("QuantizeLinear")
def quantize_linear(node: Node) -> Expr:
    scale_type = dtype_of(node[1])
    dtype = _quantized_type(node)
    precision = _float_type(node, "precision", _DEFAULT_PRECISIONS.get(scale_type, scale_type))
    # A 16-bit scale has been widened to f32 by now, so `precision` is a 16-bit type only if the attribute
    # says so. The operands and the quotient are then rounded to that type, around a division in f32.
    x = _widen(convert(node.expr(0), precision))
    scale = _widen(convert(node.expr(1), precision))
    scaled = convert(x / _align_with_input(node, scale), precision)
    zero_point = None if node.optional(2) is None else _align_with_input(node, node.expr(2))
    return quantize(node, scaled, zero_point, dtype)


@translates("DequantizeLinear")
def dequantize_linear(node: Node) -> SSAValue:
    x = decode(node.expr(0))
    dtype = _float_type(node, "output_dtype", dtype_of(node[1]))
    if dtype not in (F16, BF16, F32):
        raise Invalid(f"output_dtype cannot be {NAMES[dtype]}")
    if node.optional(2) is not None:
        exact_type = I32 if is_integer(x.dtype) else F32
        x = x.cast(exact_type) - _align_with_input(node, convert(node.expr(2), exact_type))
    # The product is in f32, since a u16 would overflow an f16 before it is scaled.
    scale = _align_with_input(node, convert(_widen(node.expr(1)), F32))
    y = x.cast(F32) * scale
    return node.build.named.convert(y.value, dtype)


@translates_in_f32("DynamicQuantizeLinear")
def dynamic_quantize_linear(node: Node) -> list[Expr]:
    """Return u8 codes, a scale and a zero point that cover the input's own range, extended to include 0."""
    named = node.build.named
    x = node.expr(0)
    all_axes = names_of(x.value)
    low = minimum(x.wrap(named.reduce("min", x.value, all_axes)), 0)
    high = maximum(x.wrap(named.reduce("max", x.value, all_axes)), 0)
    _, largest_code = integer_range(U8)
    # An input of all zeros has an empty range, and a scale of 0 would give NaN.
    scale = where(low == high, 1, (high - low) / largest_code)
    zero_point = quantize(node, -low / scale, None, U8)
    return [quantize(node, x / scale, zero_point, U8), scale, zero_point]

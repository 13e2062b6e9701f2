"""ONNX's linear quantization, in which a stored code q stands for `(q - zero_point) * scale`.

A scale or a zero point is one for the whole tensor, one for each position on an axis, or one for each block
of positions. `quantized_products` has the operators that multiply quantized tensors.

A *storage type*, such as an 8-bit float or a 4-bit integer, is one that the IR cannot compute in. `decode`
turns one into f32 or i32, and `convert` casts between any two types. `E8M0` holds only powers of two.
"""

from collections.abc import Callable, Sequence
from functools import partial

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import fresh_name
from ngraph.dialects.operators import clip, rint
from ngraph.dialects.symbolic.lengths import ceildiv, product
from ngraph.dialects.tensor_axes import BitcastOp, Expr, WeightOp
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
from ngraph.frontends.positional.quantization import dequantize, pack, quantize, quantize_dynamically, unpack
from ngraph.frontends.positional.storage_types import (
    E8M0,
    bit_width,
    convert,
    decode,
    integer_range,
    is_integer,
)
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


def _in_blocks(build: PositionalBuilder, x: SSAValue, axis: int, block_size: int) -> SSAValue:
    """Split an axis of x into blocks, and the positions within each. A short last block is padded."""
    name = names_of(x)[axis]
    block_count = ceildiv(shape_of(x)[axis], block_size)
    padded = build.named.embed(x, name, 0, block_count * block_size)
    return build.named.split(padded, name, {fresh_name("block", names_of(x)): block_count, name: block_size})


def _per_block(build: PositionalBuilder, parameter: Expr, x: SSAValue, axis: int, block_size: int) -> Expr:
    """Shape one number for each block along an axis of x, to broadcast against `_in_blocks` of x."""
    wanted = list(shape_of(x))
    wanted[axis] = ceildiv(wanted[axis], block_size)
    message = (
        f"blocks of {block_size} need zero points and scales of the shape {format_shape(wanted)}, "
        f"not {format_shape(shape_of(parameter.value))}"
    )
    return build.expr(build.unsqueeze(build.fit(parameter.value, wanted, message), [axis + 1]))


Formula = Callable[[Expr, Expr, Expr], Expr]
"""An elementwise function of a tensor, a scale and a zero point."""


def _by_blocks(
    build: PositionalBuilder,
    formula: Formula,
    x: Expr,
    parameters: Sequence[Expr],
    axis: int,
    block_size: int,
) -> Expr:
    """Apply a formula with a scale and a zero point for each block of an axis, and keep the shape of x."""
    length = shape_of(x.value)[axis]
    aligned = [
        per_axis(build, each, x.value, axis)
        if is_per_tensor(each)
        else _per_block(build, each, x.value, axis, block_size)
        for each in parameters
    ]
    if isinstance(length, int):  # A block that is longer than its axis would be mostly padding.
        block_size = min(block_size, max(length, 1))
    y = formula(x.wrap(_in_blocks(build, x.value, axis, block_size)), *aligned).value
    block, name = names_of(y)[axis : axis + 2]
    merged = build.named.merge(y, [block, name], name)
    return x.wrap(build.named.slice(merged, name, 0, length))


def _by_attributes(node: Node, formula: Formula, x: Expr, parameters: Sequence[Expr]) -> Expr:
    """Apply a formula, with the scale and the zero point aligned as `axis` and `block_size` say."""
    build = node.build
    axis = node.integer("axis", 1)
    block_size = node.integer("block_size", 0)
    if block_size < 0:
        raise Invalid(f"block_size cannot be {block_size}")
    if node.opset < 13:
        for parameter in parameters:
            count = product(shape_of(parameter.value))
            build.evaluator.require_equal(count, 1, "there is only one scale before opset 13")
        return formula(x, *(x.wrap(build.reshape(each.value, [])) for each in parameters))
    if block_size == 0 or all(map(is_per_tensor, parameters)):
        return formula(x, *(per_axis(build, each, x.value, axis) for each in parameters))
    return _by_blocks(build, formula, x, parameters, normalize_axis(axis, len(shape_of(x.value))), block_size)


def _dequantized(build: PositionalBuilder, codes: Expr, scale: Expr, zero_point: Expr) -> Expr:
    if not is_integer(codes.dtype):
        return (codes - zero_point) * scale
    return codes.wrap(dequantize(build, codes.value, scale.value, zero_point.value))


def dequantize_blocks(
    build: PositionalBuilder, codes: Expr, scale: Expr, zero_point: Expr, axis: int, block_size: int
) -> Expr:
    return _by_blocks(build, partial(_dequantized, build), codes, [scale, zero_point], axis, block_size)


def integer_codes(node: Node, x: SSAValue, zero_point: SSAValue | None, axis: int) -> list[SSAValue]:
    """Return codes and their zero point in a type that the IR computes in.

    Integers under 8 bits become u8, counted from their type's lowest value. If they are weights, those are
    stored packed along `axis`, and unpacked where they are used.
    """
    build = node.build
    dtype = dtype_of(x)
    operands = [x, zero_point or build.full([], 0, dtype)]
    if dtype not in STORAGE_DTYPES or not is_integer(dtype):
        return [decode(build.expr(each)).value for each in operands]
    lowest, highest = integer_range(dtype)
    results = []
    for each in operands:
        weight = each.owner.operands[0].owner if isinstance(each.owner, BitcastOp) else None
        shape = shape_of(each)
        if isinstance(weight, WeightOp) and -len(shape) <= axis < len(shape):
            key = f"{weight.key.data}.packed"
            codes = (build.weights[weight.key.data] + -lowest) & (highest - lowest)
            packed = node.scope.intern_array(key, pack(codes, axis, bit_width(dtype)))
            results.append(unpack(build, build.constant(packed, key), axis, bit_width(dtype), shape[axis]))
        else:
            results.append((decode(build.expr(each)) - lowest).cast(U8).value)
    return results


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


def _fits_quantize_op(x: Expr, dtype: DType) -> bool:
    """Tell whether `axes.quantize` can convert x to a type."""
    return x.dtype == F32 and dtype not in STORAGE_DTYPES


def quantize_scaled(node: Node, scaled: Expr, zero_point: Expr) -> Expr:
    """Quantize values that are already divided by their scale: round, add the zero point and saturate."""
    dtype = zero_point.dtype
    y = convert(scaled, F64 if scaled.dtype == F64 else F32)
    if _fits_quantize_op(y, dtype):
        return y.wrap(quantize(node.build, y.value, node.build.full([], 1, F32), zero_point.value))
    if is_integer(dtype):
        y = clip(rint(y) + convert(zero_point, y.dtype), *integer_range(dtype)).cast(I32)
    elif node.optional(2) is not None:  # Adding 0 would change -0.
        y = y + convert(zero_point, y.dtype)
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
    zero_point = x.wrap(node.optional(2) or node.build.full([], 0, dtype))

    def formula(x: Expr, scale: Expr, zero_point: Expr) -> Expr:
        if precision == F32 and _fits_quantize_op(x, dtype):
            return x.wrap(quantize(node.build, x.value, scale.value, zero_point.value))
        return quantize_scaled(node, convert(x / scale, precision), zero_point)

    return _by_attributes(node, formula, x, [scale, zero_point])


@translates("DequantizeLinear")
def dequantize_linear(node: Node) -> SSAValue:
    build = node.build
    dtype = _float_type(node, "output_dtype", dtype_of(node[1]))
    if dtype not in (F16, BF16, F32):
        raise Invalid(f"output_dtype cannot be {NAMES[dtype]}")
    # The product is in f32, since a u16 would overflow an f16 before it is scaled.
    scale = convert(_widen(node.expr(1)), F32)
    codes, zero_point = map(
        build.expr, integer_codes(node, node[0], node.optional(2), node.integer("axis", 1))
    )
    y = _by_attributes(node, partial(_dequantized, build), codes, [scale, zero_point])
    return build.named.convert(y.value, dtype)


@translates_in_f32("DynamicQuantizeLinear")
def dynamic_quantize_linear(node: Node) -> Sequence[Expr]:
    return quantize_dynamically(node.build, node[0])

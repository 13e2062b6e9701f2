"""ONNX Runtime's operators on weights of 2, 4 or 8 bits, which have a scale for each block of an axis."""

from xdsl.ir import SSAValue

from ngraph.dialects.symbolic.lengths import Length, ceildiv
from ngraph.dialects.tensor_axes import DequantizeOp, Expr, type_of
from ngraph.frontends.onnx.declarations import declare
from ngraph.frontends.onnx.node import Node, translates_in_f32
from ngraph.frontends.onnx.operators.operands import add_bias, with_shape
from ngraph.frontends.onnx.operators.quantization import dequantize_blocks, integer_codes
from ngraph.frontends.positional import (
    Invalid,
    dtype_of,
    format_shape,
    fresh_names,
    normalize_axis,
    shape_of,
)
from ngraph.frontends.positional.quantization import round_symmetrically, unpack
from ngraph.support.dtypes import F32, U8

_FLOATS = "float16 bfloat16 float"
_MIN_BLOCK_SIZE = 16
_INT8_ACCURACY = 4
"""The `accuracy_level` by which a model lets its activations be quantized too."""

declare(
    "com.microsoft.MatMulNBits",
    inputs="A: T1, B: uint8, scales: T1, zero_points: T3?, g_idx: int32?, bias: T1?",
    outputs="Y: T1",
    attributes="K: int, N: int, bits: int?, block_size: int, accuracy_level: int?, weight_prepacked: int?",
    types={"T1": _FLOATS, "T3": f"uint8 {_FLOATS}"},
    unsupported="g_idx",
    fixed={"weight_prepacked": 0},
)
declare(
    "com.microsoft.GatherBlockQuantized",
    inputs="data: T1, indices: Tind, scales: T2, zero_points: T1?",
    outputs="output: T2",
    attributes="bits: int?, block_size: int?, gather_axis: int?, quantize_axis: int?",
    types={"T1": "int4 uint4 uint8", "T2": _FLOATS, "Tind": "int32 int64"},
)


def _bits_and_block_size(node: Node) -> tuple[int, int]:
    bits = node.integer("bits", 4)
    block_size = node.integer("block_size", 128)
    if bits not in (2, 4, 8):
        raise Invalid(f"bits must be 2, 4 or 8, but is {bits}")
    if block_size < _MIN_BLOCK_SIZE or block_size.bit_count() != 1:
        raise Invalid(f"block_size must be a power of two of at least {_MIN_BLOCK_SIZE}, but is {block_size}")
    return bits, block_size


def _as_matrix(node: Node, name: str, rows: int, columns: int) -> SSAValue:
    """Return an input that has a row for each column of the result. Older files hold it as one vector."""
    if shape_of(node[name]) == (rows * columns,):
        return node.build.reshape(node[name], [rows, columns])
    return with_shape(node, name, [rows, columns])


def _weights(node: Node, columns: int, blocks: int, block_size: int, bits: int) -> SSAValue:
    """Return MatMulNBits's weights, as [N, block, byte], with a last axis of fields if a byte has several."""
    build = node.build
    named = build.named
    codes = build.rename(
        with_shape(node, "B", [columns, blocks, block_size * bits // 8]), ["N", "block", "byte"]
    )
    if bits < 8:
        codes = named.unpack(codes, "field", bits)
    scales = build.rename(_as_matrix(node, "scales", columns, blocks), ["N", "block"])
    given = node.optional("zero_points")
    if given is None:
        return named.dequantize(codes, scales, named.scalar(2 ** (bits - 1), U8))
    if dtype_of(given) == U8:
        packed = _as_matrix(node, "zero_points", columns, ceildiv(blocks * bits, 8))
        zero_points = unpack(build, packed, 1, bits, blocks)
        return named.dequantize(codes, scales, build.rename(zero_points, ["N", "block"]))
    offsets = build.rename(_as_matrix(node, "zero_points", columns, blocks), ["N", "block"])
    return ((named.expr(codes).cast(F32) - offsets) * scales).value


@translates_in_f32("com.microsoft.MatMulNBits")
def matmul_n_bits(node: Node) -> Expr:
    build = node.build
    named = build.named
    bits, block_size = _bits_and_block_size(node)
    depth = node.integer("K")
    columns = node.integer("N")
    accuracy_level = node.integer("accuracy_level", 0)
    if min(depth, columns) < 1:
        raise Invalid(f"K and N must be at least 1, but are {depth} and {columns}")
    if accuracy_level not in range(_INT8_ACCURACY + 1):
        raise Invalid(f"accuracy_level must be from 0 to {_INT8_ACCURACY}, but is {accuracy_level}")
    blocks = ceildiv(depth, block_size)
    weights = _weights(node, columns, blocks, block_size, bits)

    shape = shape_of(node["A"])
    message = f"the last axis of A must have the length K, {depth}, but its shape is {format_shape(shape)}"
    x = build.fit(node["A"], [*shape[:-1], depth], message)
    row_axes = fresh_names(len(shape) - 1)
    x = named.embed(build.rename(x, [*row_axes, "K"]), "K", 0, blocks * block_size)
    summed = {name: length for name, length in type_of(weights).data.axes if name != "N"}
    x = named.split(x, "K", summed)
    if accuracy_level == _INT8_ACCURACY and isinstance(weights.owner, DequantizeOp):
        x = round_symmetrically(named, x, [name for name in summed if name != "block"])
    y = named.reorder(named.dot(x, weights, list(summed)), [*row_axes, "N"])
    return add_bias(node, build.expr(y), "bias")


@translates_in_f32("com.microsoft.GatherBlockQuantized")
def gather_block_quantized(node: Node) -> SSAValue:
    """Dequantize the table and gather from it. The compiler decodes only the rows that are read."""
    build = node.build
    bits, block_size = _bits_and_block_size(node)
    rank = len(shape_of(node["data"]))
    axis = normalize_axis(node.integer("quantize_axis", 1), rank)
    scales = node.expr("scales")
    if dtype_of(node["data"]) == U8:
        codes = unpack(build, node["data"], -1, bits, shape_of(node["data"])[-1] * 8 // bits)
        zero_points = _packed_zero_points(node, shape_of(scales.value), bits)
    else:
        codes, zero_points = integer_codes(node, node["data"], node.optional("zero_points"), axis)
    table = dequantize_blocks(build, build.expr(codes), scales, build.expr(zero_points), axis, block_size)
    return build.gather(table.value, [node["indices"]], normalize_axis(node.integer("gather_axis", 0), rank))


def _packed_zero_points(node: Node, shape: tuple[Length, ...], bits: int) -> SSAValue:
    """Return the zero points of a table of bytes, which are packed along their last axis as its codes are."""
    if node.optional("zero_points") is None or not shape:
        return node.build.full([], 2 ** (bits - 1), U8)
    packed = with_shape(node, "zero_points", [*shape[:-1], ceildiv(shape[-1] * bits, 8)])
    return unpack(node.build, packed, -1, bits, shape[-1])

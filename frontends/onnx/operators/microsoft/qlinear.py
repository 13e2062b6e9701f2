"""ONNX Runtime's QLinear operators, each of which is `quantize(f(dequantize(x)))` with one scale a tensor.

A quantized input is followed by its scale and its zero point. The result's scale and zero point come last.
"""

from dataclasses import replace

from xdsl.ir import SSAValue

from ngraph.dialects.operators import sigmoid, where
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.onnx.declarations import BYTE_TYPES, declare
from ngraph.frontends.onnx.node import Node, translates, translates_in_f32
from ngraph.frontends.onnx.operators.operands import optional_scalar
from ngraph.frontends.onnx.operators.pools import average_pool
from ngraph.frontends.onnx.operators.quantization import dequantize_linear, quantize_linear
from ngraph.frontends.positional import Invalid, activations, dtype_of, names_of, normalize_axis, shape_of
from ngraph.frontends.positional.checking import check_channels
from ngraph.frontends.positional.normalization import softmax
from ngraph.frontends.positional.quantization import dequantize, quantize
from ngraph.support.dtypes import F32

_TYPES = {"T": BYTE_TYPES}
_RESULT = "Y_scale: float, Y_zero_point: T?"
_CODE_TYPES = "int4 uint4 int8 uint8 int16 uint16"


def _operand(name: str) -> str:
    """Return the declaration of a quantized input, its scale and its zero point."""
    return f"{name}: T, {name}_scale: float, {name}_zero_point: T?"


def _declare_unary(name: str, attributes: str = "") -> None:
    inputs = f"{_operand('X')}, {_RESULT}"
    declare(f"com.microsoft.{name}", inputs=inputs, outputs="Y: T", attributes=attributes, types=_TYPES)


def _dequantized(node: Node, name: str) -> Expr:
    scale = node.scalar(f"{name}_scale")
    zero_point = optional_scalar(node, f"{name}_zero_point")
    return node.build.expr(dequantize(node.build, node[name], scale, zero_point))


def _quantized(node: Node, y: SSAValue, like: str) -> SSAValue:
    """Quantize the result, to the type of the input named `like`."""
    zero_point = optional_scalar(node, "Y_zero_point") or node.build.full([], 0, dtype_of(node[like]))
    return quantize(node.build, y, node.scalar("Y_scale"), zero_point)


# Conversions. These gave models 4-bit and 16-bit codes before opset 21 did, and mean what the standard's do.

declare(
    "com.microsoft.QuantizeLinear",
    inputs="x: T, y_scale: T, y_zero_point: Q?",
    outputs="y: Q",
    attributes="axis: int?",
    types={"T": "float16 float", "Q": _CODE_TYPES},
)
declare(
    "com.microsoft.DequantizeLinear",
    inputs="x: Q, x_scale: T, x_zero_point: Q?",
    outputs="y: T",
    attributes="axis: int?",
    types={"T": "float16 float", "Q": f"{_CODE_TYPES} int32"},
)
translates_in_f32("com.microsoft.QuantizeLinear")(quantize_linear)
translates("com.microsoft.DequantizeLinear")(dequantize_linear)


# Elementwise operators.

declare(
    "com.microsoft.QLinearAdd",
    "com.microsoft.QLinearMul",
    inputs=f"{_operand('A')}, {_operand('B')}, {_RESULT}",
    outputs="Y: T",
    types=_TYPES,
)
declare(
    "com.microsoft.QLinearWhere",
    inputs=f"condition: bool, {_operand('A')}, {_operand('B')}, {_RESULT}",
    outputs="Y: T",
    types=_TYPES,
)
_declare_unary("QLinearSigmoid")
_declare_unary("QLinearLeakyRelu", "alpha: float?")


@translates("com.microsoft.QLinearAdd")
def qlinear_add(node: Node) -> SSAValue:
    y = _dequantized(node, "A") + _dequantized(node, "B")
    return _quantized(node, y.value, like="A")


@translates("com.microsoft.QLinearMul")
def qlinear_mul(node: Node) -> SSAValue:
    y = _dequantized(node, "A") * _dequantized(node, "B")
    return _quantized(node, y.value, like="A")


@translates("com.microsoft.QLinearWhere")
def qlinear_where(node: Node) -> SSAValue:
    y = where(node.expr("condition"), _dequantized(node, "A"), _dequantized(node, "B"))
    return _quantized(node, y.value, like="A")


@translates("com.microsoft.QLinearSigmoid")
def qlinear_sigmoid(node: Node) -> SSAValue:
    y = sigmoid(_dequantized(node, "X"))
    return _quantized(node, y.value, like="X")


@translates("com.microsoft.QLinearLeakyRelu")
def qlinear_leaky_relu(node: Node) -> SSAValue:
    y = activations.leaky_relu(_dequantized(node, "X"), node.number("alpha", 0.01))
    return _quantized(node, y.value, like="X")


# Reductions and pools.

_declare_unary("QLinearSoftmax", "axis: int?, opset: int")
_declare_unary("QLinearReduceMean", "axes: ints, keepdims: int")
_declare_unary("QLinearGlobalAveragePool", "channels_last: int?")
_declare_unary(
    "QLinearAveragePool",
    "auto_pad: string?, ceil_mode: int?, channels_last: int?, count_include_pad: int?, kernel_shape: ints, "
    "pads: ints?, strides: ints?",
)


@translates("com.microsoft.QLinearSoftmax")
def qlinear_softmax(node: Node) -> SSAValue:
    x = _dequantized(node, "X").value
    names = names_of(x)
    axis = normalize_axis(node.integer("axis", -1), len(names))
    # Before opset 13, all the axes from `axis` onwards count as one.
    over = names[axis:] if node.integer("opset") < 13 else [names[axis]]
    return _quantized(node, softmax(node.build.named, x, over), like="X")


@translates("com.microsoft.QLinearReduceMean")
def qlinear_reduce_mean(node: Node) -> SSAValue:
    x = _dequantized(node, "X").value
    axes = node.integers("axes") or range(len(shape_of(x)))
    return _quantized(node, node.build.reduce("mean", x, axes, node.flag("keepdims")), like="X")


@translates("com.microsoft.QLinearGlobalAveragePool")
def qlinear_global_average_pool(node: Node) -> SSAValue:
    x = _dequantized(node, "X").value
    check_channels(x)
    rank = len(shape_of(x))
    spatial_axes = range(1, rank - 1) if node.flag("channels_last") else range(2, rank)
    return _quantized(node, node.build.reduce("mean", x, spatial_axes, keep=True), like="X")


@translates("com.microsoft.QLinearAveragePool")
def qlinear_average_pool(node: Node) -> SSAValue:
    build = node.build
    x = _dequantized(node, "X").value
    check_channels(x)
    channel_axis = -1 if node.flag("channels_last") else 1
    y = average_pool(replace(node, inputs=[build.move_axis(x, channel_axis, 1)]))
    return _quantized(node, build.move_axis(y, 1, channel_axis), like="X")


# Concatenation, in which the result's scale and zero point come first.

declare(
    "com.microsoft.QLinearConcat",
    inputs="Y_scale: float, Y_zero_point: T, inputs: V*",
    outputs="Y: T",
    attributes="axis: int",
    types={"T": BYTE_TYPES, "V": f"{BYTE_TYPES} float"},
)


@translates("com.microsoft.QLinearConcat")
def qlinear_concat(node: Node) -> SSAValue:
    build = node.build
    dtype = dtype_of(node["Y_zero_point"])
    pieces = []
    for first in range(2, len(node.inputs), 3):
        types = [dtype_of(x) for x in node.all_inputs[first : first + 3]]
        if types != [dtype, F32, dtype]:
            raise Invalid(f"inputs {first} to {first + 2} must be {dtype} codes, a scale and a zero point")
        pieces.append(dequantize(build, node[first], node.scalar(first + 1), node.scalar(first + 2)))
    return _quantized(node, build.concat(pieces, node.integer("axis")), like="Y_zero_point")

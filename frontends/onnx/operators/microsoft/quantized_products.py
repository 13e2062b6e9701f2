"""ONNX Runtime's matrix products of quantized tensors, which sum exactly and scale the sums afterwards.

A *dynamic* one takes floats on the left, and quantizes them to their own range in each call.
"""

from typing import NamedTuple

from xdsl.ir import SSAValue

from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.onnx.declarations import BYTE_TYPES, declare
from ngraph.frontends.onnx.node import Node, translates, translates_in_f32
from ngraph.frontends.onnx.operators.operands import (
    add_bias,
    are_given_together,
    optional_scalar,
    shape_with_rank,
)
from ngraph.frontends.onnx.operators.quantization import is_per_tensor
from ngraph.frontends.onnx.operators.quantized_products import integer_matmul
from ngraph.frontends.positional import PositionalBuilder
from ngraph.frontends.positional.quantization import quantize, quantize_dynamically
from ngraph.support.dtypes import F32


class Quantized(NamedTuple):
    """An operand of a product. Its scale broadcasts against the product, so a vector lists the columns."""

    codes: SSAValue
    scale: SSAValue
    zero_point: SSAValue | None


def scaled_matmul(build: PositionalBuilder, a: Quantized, b: Quantized, bias: SSAValue | None = None) -> Expr:
    """Return a product as f32. `bias` is an i32 that is added before the scales apply."""
    total = integer_matmul(build, a.codes, a.zero_point, b.codes, b.zero_point)
    if bias is not None:
        total = total + build.fit_to_broadcast(bias, total.value)

    def aligned(scale: SSAValue) -> Expr:
        if is_per_tensor(build.expr(scale)):
            return build.expr(build.reshape(scale, []))
        return build.expr(build.fit_to_broadcast(scale, total.value))

    return total.cast(F32) * (aligned(a.scale) * aligned(b.scale))


def dynamic_matmul(build: PositionalBuilder, a: SSAValue, b: Quantized) -> Expr:
    codes, scale, zero_point = quantize_dynamically(build, a)
    return scaled_matmul(build, Quantized(codes.value, scale.value, zero_point.value), b)


def _right_operand(node: Node) -> Quantized:
    return Quantized(node["B"], node["b_scale"], node.optional("b_zero_point"))


declare(
    "com.microsoft.MatMulIntegerToFloat",
    inputs="A: TA, B: TB, a_scale: T, b_scale: T, a_zero_point: TA?, b_zero_point: TB?, bias: T?",
    outputs="Y: T",
    types={"TA": BYTE_TYPES, "TB": BYTE_TYPES, "T": "float16 float"},
)


@translates_in_f32("com.microsoft.MatMulIntegerToFloat")
def matmul_integer_to_float(node: Node) -> Expr:
    a = Quantized(node["A"], node["a_scale"], optional_scalar(node, "a_zero_point"))
    return add_bias(node, scaled_matmul(node.build, a, _right_operand(node)), "bias")


declare(
    "com.microsoft.DynamicQuantizeMatMul",
    inputs="A: float, B: TB, b_scale: float, b_zero_point: TB?, bias: float?",
    outputs="Y: float",
    types={"TB": BYTE_TYPES},
)


@translates("com.microsoft.DynamicQuantizeMatMul")
def dynamic_quantize_matmul(node: Node) -> Expr:
    return add_bias(node, dynamic_matmul(node.build, node["A"], _right_operand(node)), "bias")


declare(
    "com.microsoft.QGemm",
    inputs="A: TA, a_scale: float, a_zero_point: TA, B: TB, b_scale: float, b_zero_point: TB, C: int32?, "
    "y_scale: float?, y_zero_point: TZ?",
    outputs="Y: TY",
    attributes="alpha: float?, transA: int?, transB: int?",
    types={"TA": BYTE_TYPES, "TB": BYTE_TYPES, "TZ": BYTE_TYPES, "TY": f"{BYTE_TYPES} float"},
)


@translates("com.microsoft.QGemm")
def quantized_gemm(node: Node) -> SSAValue:
    """Return `alpha * (A @ B + C)`, which is quantized only if the node has `y_scale`."""
    build = node.build

    def matrix(name: str) -> SSAValue:
        shape_with_rank(node, name, 2)
        return build.transpose(node[name], [1, 0]) if node.flag(f"trans{name}") else node[name]

    a_scale = build.expr(node.scalar("a_scale")) * node.number("alpha", 1)
    a = Quantized(matrix("A"), a_scale.value, node.scalar("a_zero_point"))
    b = Quantized(matrix("B"), node["b_scale"], node["b_zero_point"])
    y = scaled_matmul(build, a, b, node.optional("C")).value
    if not are_given_together(node, "y_scale", "y_zero_point"):
        return y
    return quantize(build, y, node.scalar("y_scale"), node.scalar("y_zero_point"))

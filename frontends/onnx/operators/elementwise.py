"""ONNX's elementwise operators."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import SSAValue

from ngraph.dialects import tensor_axes as axes
from ngraph.frontends.onnx.node import Node, translates
from ngraph.frontends.onnx.tensors import element_type
from ngraph.frontends.onnx.values import Value
from ngraph.frontends.positional import Invalid, dtype_of, shape_of
from ngraph.support.dtypes import BOOL, F32, F64, I64, kind_of

_DIRECT = {
    **{name: name.lower() for name in ("Abs", "Neg", "Relu", "Floor", "Ceil", "Round", "Sqrt", "Exp", "Log")},
    **{name: name.lower() for name in ("Tanh", "Sigmoid", "Erf", "Sin", "Cos", "Not", "And", "Or", "Xor")},
    **{name: name.lower() for name in ("Add", "Sub", "Mul", "Div", "Equal", "Less", "Greater", "Where")},
    "LessOrEqual": "less_equal",
    "GreaterOrEqual": "greater_equal",
}
_VARIADIC = {"Sum": "add", "Mean": "add", "Max": "max", "Min": "min"}


@translates(*_DIRECT)
def direct(node: Node) -> SSAValue:
    return node.build.apply(_DIRECT[node.proto.op_type], *node.all_inputs)


@translates(*_VARIADIC)
def variadic(node: Node) -> SSAValue:
    result = reduce(lambda a, b: node.build.apply(_VARIADIC[node.proto.op_type], a, b), node.all_inputs)
    return node.build.apply("div", result, len(node.inputs)) if node.proto.op_type == "Mean" else result


@translates("Identity")
def identity(node: Node) -> Sequence[Value]:
    return node.inputs


@translates("Dropout")
def dropout(node: Node) -> list[SSAValue]:
    if node.optional(2) is not None and node.known_scalar(2):
        raise Invalid("training mode is not supported; export the model for inference")
    # Earlier opsets do not say what the mask holds in inference.
    return [node[0], node.build.full(shape_of(node[0]), True, BOOL)] if node.opset >= 12 else [node[0]]


@translates("Cast")
def cast(node: Node) -> SSAValue:
    return node.build.named.cast(node[0], element_type(node.integer("to")))


@translates("CastLike")
def cast_like(node: Node) -> SSAValue:
    return node.build.named.cast(node[0], dtype_of(node[1]))


@translates("Pow")
def power(node: Node) -> SSAValue:
    named, dtype = node.build.named, dtype_of(node[0])
    working = dtype if kind_of(dtype) == "f" else F64
    y = named.cast(node.build.apply("pow", named.cast(node[0], working), named.cast(node[1], working)), dtype)
    return y if "f" in (kind_of(dtype), kind_of(dtype_of(node[1]))) else _whole_power(node, y)


def _whole_power(node: Node, rounded: SSAValue) -> SSAValue:
    """By squaring, since an f64 cannot hold every i64. Exponents outside 0 to 63 give 0, ±1 or overflow."""
    apply, square, exponent = node.build.apply, node[0], node.build.named.cast(node[1], I64)
    y = node.build.named.scalar(1, dtype_of(square))
    for bit in range(6):
        y = apply("where", apply("equal", apply("and", exponent, 1 << bit), 0), y, apply("mul", y, square))
        square = apply("mul", square, square)
    return apply("where", apply("equal", apply("and", exponent, ~63), 0), y, rounded)


@translates("Reciprocal")
def reciprocal(node: Node) -> SSAValue:
    return node.build.apply("div", 1, node[0])


@translates("IsNaN")
def is_nan(node: Node) -> SSAValue:
    return node.build.apply("not_equal", node[0], node[0])


@translates("Clip")
def clip(node: Node) -> SSAValue:
    x = node[0]
    for position, attribute, function, sign in ((1, "min", "max", -1), (2, "max", "min", 1)):
        if node.optional(position) is not None:
            x = node.build.apply(function, x, node.scalar(position))
        elif kind_of(dtype_of(x)) == "f":
            # A limit that is left out is the largest finite number, so infinities never pass.
            largest = float(np.finfo(dtype_of(x) if node.opset >= 11 else F32).max)
            x = node.build.apply(function, x, node.number(attribute, sign * largest))
    return x


@translates("LeakyRelu", "PRelu")
def leaky_relu(node: Node) -> SSAValue:
    apply, x = node.build.apply, node[0]
    slope = node[1] if node.proto.op_type == "PRelu" else node.number("alpha", 0.01)
    return apply("where", apply("less", x, 0), apply("mul", x, slope), x)


def _hard_sigmoid(node: Node, slope: float, offset: float) -> SSAValue:
    apply = node.build.apply
    return apply("min", apply("relu", apply("add", apply("mul", node[0], slope), offset)), 1)


@translates("HardSigmoid")
def hard_sigmoid(node: Node) -> SSAValue:
    return _hard_sigmoid(node, node.number("alpha", 0.2), node.number("beta", 0.5))


@translates("HardSwish")
def hard_swish(node: Node) -> SSAValue:
    return node.build.apply("mul", node[0], _hard_sigmoid(node, 1 / 6, 0.5))


@translates("Gelu")
def gelu(node: Node) -> SSAValue:
    form = {"approximate": UnitAttr()} if node.choice("approximate", "none", "tanh") == "tanh" else {}
    return node.build.named.make(axes.GeluOp, [node[0]], **form)

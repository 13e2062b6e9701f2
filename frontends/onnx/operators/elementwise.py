"""ONNX's elementwise operators."""

from collections.abc import Sequence
from functools import reduce

import ml_dtypes
import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.operators import where
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.onnx.node import Node, computes, translates
from ngraph.frontends.onnx.tensors import element_type
from ngraph.frontends.positional import Invalid, activations, dtype_of, formulas, shape_of, storage_types
from ngraph.frontends.positional.values import Value
from ngraph.support.dtypes import BOOL, F16, F32, F64, I64, NAMES, U8, DType, kind_of

_DIRECT = {
    **{name: name.lower() for name in ("Abs", "Neg", "Relu", "Floor", "Ceil", "Round", "Sqrt", "Exp", "Log")},
    **{name: name.lower() for name in ("Tanh", "Sigmoid", "Erf", "Sin", "Cos", "Not", "And", "Or", "Xor")},
    **{name: name.lower() for name in ("Add", "Sub", "Mul", "Div", "Equal", "Less", "Greater", "Where")},
    **{name: name.lower() for name in ("Sign", "Atan")},
    **{f"Bitwise{name}": name.lower() for name in ("And", "Or", "Xor", "Not")},
    "LessOrEqual": "less_equal",
    "GreaterOrEqual": "greater_equal",
}
_VARIADIC = {"Sum": "add", "Mean": "add", "Max": "max", "Min": "min"}
_FORMULAS: dict[str, formulas.Formula] = {
    **formulas.ELEMENTARY,
    "Softplus": activations.softplus,
    "Softsign": activations.softsign,
    "Mish": activations.mish,
    "HardSwish": activations.hard_swish,
}


@translates(*_DIRECT)
def direct(node: Node) -> SSAValue:
    return node.build.apply(_DIRECT[node.proto.op_type], *node.all_inputs)


@computes(*_VARIADIC)
def variadic(node: Node) -> SSAValue:
    result = reduce(lambda a, b: node.build.apply(_VARIADIC[node.proto.op_type], a, b), node.all_inputs)
    return node.build.apply("div", result, len(node.inputs)) if node.proto.op_type == "Mean" else result


@computes(*_FORMULAS)
def formula(node: Node) -> Expr:
    return _FORMULAS[node.proto.op_type](node.expr(0))


@translates("Identity")
def identity(node: Node) -> Sequence[Value]:
    return node.inputs


def converted(node: Node, x: Expr, dtype: DType) -> Expr:
    """To any type, by the node's attributes and its opset's table."""
    saturate = node.flag("saturate", True)
    rounding = node.choice("round_mode", "up", "down", "nearest")
    if node.opset < 24 and dtype.name.endswith("fnuz") and kind_of(x.dtype) in "fV":
        # Until then, infinities did not saturate in these two types.
        x = storage_types.convert(x, F64 if x.dtype == F64 else F32)
        x = where(abs(x) == np.inf, np.nan, x)
    return storage_types.convert(x, dtype, saturate, rounding)


@translates("Cast")
def cast(node: Node) -> Expr:
    return converted(node, node.expr(0), element_type(node.integer("to")))


@translates("CastLike")
def cast_like(node: Node) -> Expr:
    return converted(node, node.expr(0), dtype_of(node[1]))


@translates("BitCast")
def bit_cast(node: Node) -> SSAValue:
    named, source, target = node.build.named, dtype_of(node[0]), element_type(node.integer("to"))
    if storage_types.bit_width(source) != storage_types.bit_width(target):
        raise Invalid(f"cannot read the bits of {NAMES[source]} as {NAMES[target]}, whose width differs")
    # A bool is a byte, and any byte but 0 is true.
    x = named.cast(node[0], U8) if source == BOOL else node[0]
    return named.cast(named.bitcast(x, U8), BOOL) if target == BOOL else named.bitcast(x, target)


@translates("BitShift")
def bit_shift(node: Node) -> Expr:
    if (direction := node.text("direction")) not in ("LEFT", "RIGHT"):
        raise Invalid(f"direction must be LEFT or RIGHT, but is '{direction}'")
    shift = formulas.shift_left if direction == "LEFT" else formulas.shift_right
    return shift(node.expr(0), node.expr(1))


@computes("Mod")
def mod(node: Node) -> Expr:
    if node.flag("fmod"):
        return formulas.fmod(node.expr(0), node.expr(1))
    if node.opset < 28 and kind_of(dtype_of(node[0])) == "f":
        raise Invalid("fmod must be 1 for floats before opset 28")
    return node.expr(0) % node[1]


@computes("Pow")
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
    y = apply("where", apply("equal", apply("and", exponent, ~63), 0), y, rounded)
    exponents = node.build.evaluator.value_of(node[1])
    if exponents is not None and (exponents >= 0).all():
        return y
    # A negative power of zero divides by zero, which must fail the call.
    is_defined = apply("or", apply("not_equal", node[0], 0), apply("greater_equal", exponent, 0))
    return apply("div", y, node.build.named.cast(is_defined, dtype_of(y)))


@computes("Reciprocal")
def reciprocal(node: Node) -> SSAValue:
    return node.build.apply("div", 1, node[0])


@translates("IsNaN")
def is_nan(node: Node) -> Expr:
    x = storage_types.decode(node.expr(0))
    return x != x


@translates("IsInf")
def is_inf(node: Node) -> SSAValue:
    apply, x = node.build.apply, storage_types.decode(node.expr(0)).value
    positive, negative = node.flag("detect_positive", True), node.flag("detect_negative", True)
    if not (positive or negative):
        return node.build.full(shape_of(x), False, BOOL)
    return apply("equal", apply("abs", x) if positive and negative else x, np.inf if positive else -np.inf)


@translates("Clip")
def clip(node: Node) -> SSAValue:
    """Clip to the limits. One that is left out is the largest finite number, so infinities never pass."""
    named, apply, dtype = node.build.named, node.build.apply, dtype_of(node[0])
    x = named.widen(node[0])
    for position, attribute, function, sign in ((1, "min", "max", -1), (2, "max", "min", 1)):
        if node.optional(position) is not None:
            x = apply(function, x, named.widen(node.scalar(position)))
        elif kind_of(dtype) == "f":
            limit_type = dtype if node.opset >= 11 else F32
            limit = node.number(attribute, sign * float(ml_dtypes.finfo(limit_type).max))
            if limit_type == F16:  # An activation may have f32's range, and must keep it.
                x = apply("where", apply("equal", x, sign * np.inf), limit, x)
            else:
                x = apply(function, x, limit)
    return named.convert(x, dtype)


@computes("LeakyRelu")
def leaky_relu(node: Node) -> Expr:
    return activations.leaky_relu(node.expr(0), node.number("alpha", 0.01))


@computes("PRelu")
def prelu(node: Node) -> Expr:
    return activations.leaky_relu(node.expr(0), node.expr(1))


@computes("Elu")
def elu(node: Node) -> Expr:
    return activations.elu(node.expr(0), node.number("alpha", 1))


@computes("Selu")
def selu(node: Node) -> Expr:
    # ONNX's defaults are the usual constants, rounded to f32.
    alpha = node.number("alpha", 1.6732631921768188)
    gamma = node.number("gamma", 1.0507010221481323)
    return activations.selu(node.expr(0), alpha, gamma)


@computes("Celu")
def celu(node: Node) -> Expr:
    alpha = node.number("alpha", 1)
    if alpha == 0:
        raise Invalid("alpha is a divisor, so it cannot be 0")
    return activations.celu(node.expr(0), alpha)


@computes("Swish")
def swish(node: Node) -> Expr:
    return activations.silu(node.expr(0), node.number("alpha", 1))


@computes("ThresholdedRelu")
def thresholded_relu(node: Node) -> Expr:
    return activations.thresholded_relu(node.expr(0), node.number("alpha", 1))


@computes("Shrink")
def shrink(node: Node) -> Expr:
    x = node.expr(0)
    limit = node.number("lambd", 0.5)
    bias = node.number("bias", 0)
    if kind_of(x.dtype) == "f":
        return activations.shrink(x, limit, bias)
    # Integers are compared in f64. It cannot hold every i64, so a whole bias is added in i64.
    as_float = x.cast(F64)
    shifted = x.cast(I64) if bias.is_integer() and abs(bias) < 2**63 else as_float
    return activations.shrink(shifted, limit, bias, compared=as_float).cast(x.dtype)


@computes("HardSigmoid")
def hard_sigmoid(node: Node) -> Expr:
    return activations.hard_sigmoid(node.expr(0), node.number("alpha", 0.2), node.number("beta", 0.5))


@computes("Gelu")
def gelu(node: Node) -> Expr:
    return activations.gelu(node.expr(0), node.choice("approximate", "none", "tanh") == "tanh")

"""ONNX's elementwise operators."""

from collections.abc import Sequence
from functools import reduce

import ml_dtypes
import numpy as np
from xdsl.ir import SSAValue

from ngraph.frontends.onnx.node import Node, computes, translates
from ngraph.frontends.onnx.tensors import element_type
from ngraph.frontends.positional import Invalid, codes, dtype_of, formulas, shape_of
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
_FORMULAS: dict[str, formulas.Formula[[]]] = {
    **formulas.ELEMENTARY,
    "Softplus": formulas.softplus,
    "Softsign": formulas.softsign,
    "Mish": formulas.mish,
}


@translates(*_DIRECT)
def direct(node: Node) -> SSAValue:
    return node.build.apply(_DIRECT[node.proto.op_type], *node.all_inputs)


@computes(*_VARIADIC)
def variadic(node: Node) -> SSAValue:
    result = reduce(lambda a, b: node.build.apply(_VARIADIC[node.proto.op_type], a, b), node.all_inputs)
    return node.build.apply("div", result, len(node.inputs)) if node.proto.op_type == "Mean" else result


@computes(*_FORMULAS)
def formula(node: Node) -> SSAValue:
    return _FORMULAS[node.proto.op_type](node.build.named, node[0])


@translates("Identity")
def identity(node: Node) -> Sequence[Value]:
    return node.inputs


def converted(node: Node, x: SSAValue, dtype: DType) -> SSAValue:
    """To any type, by the node's attributes and its opset's table."""
    named, saturate = node.build.named, node.flag("saturate", True)
    rounding = node.choice("round_mode", "up", "down", "nearest")
    if node.opset < 24 and dtype.name.endswith("fnuz") and kind_of(dtype_of(x)) in "fV":
        # Until then, infinities did not saturate in these two types.
        x = codes.converted(named, x, F64 if dtype_of(x) == F64 else F32)
        x = named.apply("where", named.apply("equal", named.apply("abs", x), np.inf), np.nan, x)
    return codes.converted(named, x, dtype, saturate, rounding)


@translates("Cast")
def cast(node: Node) -> SSAValue:
    return converted(node, node[0], element_type(node.integer("to")))


@translates("CastLike")
def cast_like(node: Node) -> SSAValue:
    return converted(node, node[0], dtype_of(node[1]))


@translates("BitCast")
def bit_cast(node: Node) -> SSAValue:
    named, source, target = node.build.named, dtype_of(node[0]), element_type(node.integer("to"))
    if codes.bit_width(source) != codes.bit_width(target):
        raise Invalid(f"cannot read the bits of {NAMES[source]} as {NAMES[target]}, whose width differs")
    # A bool is a byte, and any byte but 0 is true.
    x = named.cast(node[0], U8) if source == BOOL else node[0]
    return named.cast(named.bitcast(x, U8), BOOL) if target == BOOL else named.bitcast(x, target)


@translates("BitShift")
def bit_shift(node: Node) -> SSAValue:
    if (direction := node.text("direction")) not in ("LEFT", "RIGHT"):
        raise Invalid(f"direction must be LEFT or RIGHT, but is '{direction}'")
    return (formulas.shift_left if direction == "LEFT" else formulas.shift_right)(
        node.build, node[0], node[1]
    )


@computes("Mod")
def mod(node: Node) -> SSAValue:
    if node.flag("fmod"):
        return formulas.fmod(node.build, node[0], node[1])
    if node.opset < 28 and kind_of(dtype_of(node[0])) == "f":
        raise Invalid("fmod must be 1 for floats before opset 28")
    return node.build.apply("mod", node[0], node[1])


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
def is_nan(node: Node) -> SSAValue:
    x = codes.decoded(node.build.named, node[0])
    return node.build.apply("not_equal", x, x)


@translates("IsInf")
def is_inf(node: Node) -> SSAValue:
    apply, x = node.build.apply, codes.decoded(node.build.named, node[0])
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


@computes("LeakyRelu", "PRelu")
def leaky_relu(node: Node) -> SSAValue:
    apply, x = node.build.apply, node[0]
    slope = node[1] if node.proto.op_type == "PRelu" else node.number("alpha", 0.01)
    return apply("where", apply("less", x, 0), apply("mul", x, slope), x)


@computes("Elu")
def elu(node: Node) -> SSAValue:
    return formulas.elu(node.build.named, node[0], node.number("alpha", 1))


@computes("Selu")
def selu(node: Node) -> SSAValue:
    alpha, gamma = node.number("alpha", 1.6732631921768188), node.number("gamma", 1.0507010221481323)
    return formulas.elu(node.build.named, node[0], alpha, gain=gamma)


@computes("Celu")
def celu(node: Node) -> SSAValue:
    if (alpha := node.number("alpha", 1)) == 0:
        raise Invalid("alpha is a divisor, so it cannot be 0")
    return formulas.elu(node.build.named, node[0], alpha, width=alpha)


@computes("Swish")
def swish(node: Node) -> SSAValue:
    return formulas.swish(node.build.named, node[0], node.number("alpha", 1))


@computes("ThresholdedRelu")
def thresholded_relu(node: Node) -> SSAValue:
    apply, x = node.build.apply, node[0]
    return apply("where", apply("greater", x, node.number("alpha", 1)), x, 0)


@computes("Shrink")
def shrink(node: Node) -> SSAValue:
    named, apply, dtype = node.build.named, node.build.apply, dtype_of(node[0])
    limit, bias = node.number("lambd", 0.5), node.number("bias", 0)
    x = real = named.cast(node[0], dtype if kind_of(dtype) == "f" else F64)
    if kind_of(dtype) != "f" and bias.is_integer() and abs(bias) < 2**63:
        x = named.cast(node[0], I64)  # An f64 cannot hold every one.
    above = apply("where", apply("greater", real, limit), apply("sub", x, bias), 0)
    return named.cast(apply("where", apply("less", real, -limit), apply("add", x, bias), above), dtype)


@computes("HardSigmoid")
def hard_sigmoid(node: Node) -> SSAValue:
    return formulas.hard_sigmoid(
        node.build.named, node[0], node.number("alpha", 0.2), node.number("beta", 0.5)
    )


@computes("HardSwish")
def hard_swish(node: Node) -> SSAValue:
    return node.build.apply("mul", node[0], formulas.hard_sigmoid(node.build.named, node[0], 1 / 6))


@computes("Gelu")
def gelu(node: Node) -> SSAValue:
    return formulas.gelu(node.build.named, node[0], node.choice("approximate", "none", "tanh") == "tanh")

"""ONNX's elementwise operators: arithmetic, comparisons, casts and activations."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce

import ml_dtypes
import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.operators import maximum, minimum, where
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.onnx.node import Node, translates, translates_in_f32
from ngraph.frontends.onnx.tensors import element_type
from ngraph.frontends.positional import Invalid, activations, dtype_of, formulas, shape_of, storage_types
from ngraph.frontends.positional.values import Value
from ngraph.support.dtypes import BOOL, F16, F32, F64, I64, NAMES, U8, DType, kind_of

_SAME_NAME = (
    *("Abs", "Neg", "Sign", "Relu", "Floor", "Ceil", "Round", "Add", "Sub", "Mul", "Div"),
    *("Sqrt", "Exp", "Log", "Tanh", "Sigmoid", "Erf", "Sin", "Cos", "Atan"),
    *("Not", "And", "Or", "Xor", "Equal", "Less", "Greater", "Where"),
)
"""The operators whose elementwise op has the same name, in lower case."""
_PRIMITIVES = {name: name.lower() for name in _SAME_NAME} | {
    "BitwiseAnd": "and",
    "BitwiseOr": "or",
    "BitwiseXor": "xor",
    "BitwiseNot": "not",
    "LessOrEqual": "less_equal",
    "GreaterOrEqual": "greater_equal",
}
"""The operators that are one elementwise op of the axes dialect, each with the name of that op."""
_VARIADIC: dict[str, Callable[[Expr, Expr], Expr]] = {
    "Sum": operator.add,
    "Mean": operator.add,
    "Max": maximum,
    "Min": minimum,
}
"""The operators that take any number of inputs, each with the function that combines two."""
_FORMULAS: dict[str, formulas.Formula] = {
    **formulas.ELEMENTARY,
    "Softplus": activations.softplus,
    "Softsign": activations.softsign,
    "Mish": activations.mish,
    "HardSwish": activations.hard_swish,
}
"""The operators that are a formula of one input, with no attributes."""
_EXPONENT_BITS = 6
"""The bits of an integer exponent that matter, since 2 ** 64 overflows every integer type."""


@translates(*_PRIMITIVES)
def primitive(node: Node) -> SSAValue:
    return node.build.apply(_PRIMITIVES[node.proto.op_type], *node.all_inputs)


@translates_in_f32(*_VARIADIC)
def variadic(node: Node) -> Expr:
    operands = [node.build.expr(x) for x in node.all_inputs]
    result = reduce(_VARIADIC[node.proto.op_type], operands)
    return result / len(operands) if node.proto.op_type == "Mean" else result


@translates_in_f32(*_FORMULAS)
def formula(node: Node) -> Expr:
    return _FORMULAS[node.proto.op_type](node.expr(0))


@translates("Identity")
def identity(node: Node) -> Sequence[Value]:
    return node.inputs


# Casts.


def cast_by_attributes(node: Node, x: Expr, dtype: DType) -> Expr:
    """Cast x to any type, following the node's `saturate` and `round_mode`, and the rules of its opset."""
    saturate = node.flag("saturate", True)
    rounding = node.choice("round_mode", "up", "down", "nearest")
    if node.opset < 24 and dtype.name.endswith("fnuz") and kind_of(x.dtype) in "fV":
        # Before opset 24, an infinity becomes NaN in the two `fnuz` types, even with `saturate`. Only a float
        # ("f") or a storage type ("V"), such as an 8-bit float, can hold one.
        x = storage_types.convert(x, F64 if x.dtype == F64 else F32)
        x = where(abs(x) == np.inf, np.nan, x)
    return storage_types.convert(x, dtype, saturate, rounding)


@translates("Cast")
def cast(node: Node) -> Expr:
    return cast_by_attributes(node, node.expr(0), element_type(node.integer("to")))


@translates("CastLike")
def cast_like(node: Node) -> Expr:
    return cast_by_attributes(node, node.expr(0), dtype_of(node[1]))


@translates("BitCast")
def bit_cast(node: Node) -> Expr:
    x = node.expr(0)
    target = element_type(node.integer("to"))
    if storage_types.bit_width(x.dtype) != storage_types.bit_width(target):
        raise Invalid(f"cannot read the bits of {NAMES[x.dtype]} as {NAMES[target]}, whose width differs")
    # A bool is a byte, and any byte but 0 is true.
    if x.dtype == BOOL:
        x = x.cast(U8)
    if target == BOOL:
        return x.bitcast(U8).cast(BOOL)
    return x.bitcast(target)


# Arithmetic and comparisons.


@translates("BitShift")
def bit_shift(node: Node) -> Expr:
    direction = node.text("direction")
    if direction not in ("LEFT", "RIGHT"):
        raise Invalid(f"direction must be LEFT or RIGHT, but is '{direction}'")
    shift = formulas.shift_left if direction == "LEFT" else formulas.shift_right
    return shift(node.expr(0), node.expr(1))


@translates_in_f32("Mod")
def mod(node: Node) -> Expr:
    if node.flag("fmod"):
        return formulas.fmod(node.expr(0), node.expr(1))
    if node.opset < 28 and kind_of(dtype_of(node[0])) == "f":
        raise Invalid("fmod must be 1 for floats before opset 28")
    return node.expr(0) % node[1]


@translates_in_f32("Pow")
def power(node: Node) -> Expr:
    """Raise to a power in the base's float type, or in f64 for integers, which may then be made exact."""
    base = node.expr(0)
    exponent = node.expr(1)
    working = base.dtype if kind_of(base.dtype) == "f" else F64
    y = (base.cast(working) ** exponent.cast(working)).cast(base.dtype)
    if kind_of(base.dtype) == "f" or kind_of(exponent.dtype) == "f":
        return y
    return _integer_power(node, approximation=y)


def _integer_power(node: Node, approximation: Expr) -> Expr:
    """Return a power of integers exactly, by repeated squaring, since an f64 cannot hold every i64.

    `approximation` is the power computed in f64. It serves for exponents outside 0 to 63, where the result is
    0, ±1 or an overflow.
    """
    base = node.expr(0)
    exponent = node.expr(1).cast(I64)
    y = base.wrap(node.build.named.scalar(1, base.dtype))
    square = base
    for bit in range(_EXPONENT_BITS):
        y = where((exponent & (1 << bit)) == 0, y, y * square)
        square = square * square
    low_bits = (1 << _EXPONENT_BITS) - 1
    y = where((exponent & ~low_bits) == 0, y, approximation)

    known_exponents = node.build.evaluator.value_of(node[1])
    if known_exponents is not None and (known_exponents >= 0).all():
        return y
    # A negative power of zero must fail the call, which an integer division by zero does.
    is_defined = (base != 0) | (exponent >= 0)
    return y / is_defined.cast(y.dtype)


@translates_in_f32("Reciprocal")
def reciprocal(node: Node) -> Expr:
    return 1 / node.expr(0)


@translates("IsNaN")
def is_nan(node: Node) -> Expr:
    """Test for NaN. The IR cannot compare in a storage type, such as an 8-bit float, so it is decoded."""
    x = storage_types.decode(node.expr(0))
    return x != x


@translates("IsInf")
def is_inf(node: Node) -> Expr | SSAValue:
    x = storage_types.decode(node.expr(0))
    detects_positive = node.flag("detect_positive", True)
    detects_negative = node.flag("detect_negative", True)
    if detects_positive and detects_negative:
        return abs(x) == np.inf
    if detects_positive:
        return x == np.inf
    if detects_negative:
        return x == -np.inf
    return node.build.full(shape_of(x.value), False, BOOL)


@translates("Clip")
def clip(node: Node) -> SSAValue:
    """Clip to the limits. One that is left out is the largest finite number, so infinities never pass."""
    named = node.build.named
    # A 16-bit float is widened to f32 here, and not by `translates_in_f32`, because the default limits depend
    # on the input's own type.
    x = node.build.expr(named.widen(node[0]))
    x = _clip_one_side(node, x, maximum, position=1, attribute="min", sign=-1)
    x = _clip_one_side(node, x, minimum, position=2, attribute="max", sign=1)
    return named.convert(x.value, dtype_of(node[0]))


def _clip_one_side(
    node: Node, x: Expr, clamp: Callable[..., Expr], position: int, attribute: str, sign: int
) -> Expr:
    """Apply one of Clip's limits, which is an input from opset 11, and an f32 attribute before that.

    `sign` is that of the default limit.
    """
    if node.optional(position) is not None:
        return clamp(x, node.build.named.widen(node.scalar(position)))
    dtype = dtype_of(node[0])
    if kind_of(dtype) != "f":  # No integer is beyond the default limit.
        return x
    limit_type = dtype if node.opset >= 11 else F32
    limit = node.number(attribute, sign * float(ml_dtypes.finfo(limit_type).max))
    if limit_type == F16:
        # An f16 activation may be held in f32, and must keep that range. So only an infinity is replaced.
        return where(x == sign * np.inf, limit, x)
    return clamp(x, limit)


# Activations that have parameters.


@translates_in_f32("LeakyRelu")
def leaky_relu(node: Node) -> Expr:
    return activations.leaky_relu(node.expr(0), node.number("alpha", 0.01))


@translates_in_f32("PRelu")
def prelu(node: Node) -> Expr:
    return activations.leaky_relu(node.expr(0), node.expr(1))


@translates_in_f32("Elu")
def elu(node: Node) -> Expr:
    return activations.elu(node.expr(0), node.number("alpha", 1))


@translates_in_f32("Selu")
def selu(node: Node) -> Expr:
    # ONNX's defaults are the usual constants, rounded to f32.
    alpha = node.number("alpha", 1.6732631921768188)
    gamma = node.number("gamma", 1.0507010221481323)
    return activations.selu(node.expr(0), alpha, gamma)


@translates_in_f32("Celu")
def celu(node: Node) -> Expr:
    alpha = node.number("alpha", 1)
    if alpha == 0:
        raise Invalid("alpha is a divisor, so it cannot be 0")
    return activations.celu(node.expr(0), alpha)


@translates_in_f32("Swish")
def swish(node: Node) -> Expr:
    return activations.silu(node.expr(0), node.number("alpha", 1))


@translates_in_f32("ThresholdedRelu")
def thresholded_relu(node: Node) -> Expr:
    return activations.thresholded_relu(node.expr(0), node.number("alpha", 1))


@translates_in_f32("Shrink")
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


@translates_in_f32("HardSigmoid")
def hard_sigmoid(node: Node) -> Expr:
    return activations.hard_sigmoid(node.expr(0), node.number("alpha", 0.2), node.number("beta", 0.5))


@translates_in_f32("Gelu")
def gelu(node: Node) -> Expr:
    approximation = node.choice("approximate", "none", "tanh")
    return activations.gelu(node.expr(0), approximate=approximation == "tanh")

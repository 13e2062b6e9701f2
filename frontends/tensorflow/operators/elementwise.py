"""TensorFlow's elementwise arithmetic, comparisons and selects."""

import operator
from collections.abc import Callable
from functools import partial, reduce

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.operators import ceil, floor, log, maximum, minimum, rint, sqrt, where
from ngraph.dialects.scalars import common_dtype
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.positional import (
    Invalid,
    PositionalBuilder,
    dtype_of,
    format_shape,
    formulas,
    incomplete,
    shape_of,
    special,
)
from ngraph.frontends.tensorflow.items import stack_items
from ngraph.frontends.tensorflow.node import Node, translates, translates_in_f32
from ngraph.frontends.tensorflow.operands import expect_same_shape
from ngraph.frontends.tensorflow.values import TensorList
from ngraph.support.dtypes import BOOL, FLOATS, kind_of

_UNARY_PRIMITIVES = {
    **{name: name.lower() for name in ("Abs", "Neg", "Sign", "Floor", "Ceil", "Sqrt", "Exp", "Log")},
    **{name: name.lower() for name in ("Tanh", "Sigmoid", "Erf", "Sin", "Cos", "Atan")},
    "LogicalNot": "not",
    "Invert": "not",
    "StopGradient": "stop_gradient",
}
_BINARY_PRIMITIVES = {
    **{name: name.lower() for name in ("Add", "Sub", "Mul", "Div", "Less", "Greater")},
    "AddV2": "add",
    "RealDiv": "div",
    "FloorMod": "mod",
    "Maximum": "max",
    "Minimum": "min",
    "LessEqual": "less_equal",
    "GreaterEqual": "greater_equal",
    "LogicalAnd": "and",
    "LogicalOr": "or",
    "BitwiseAnd": "and",
    "BitwiseOr": "or",
    "BitwiseXor": "xor",
}
_UNARY_FORMULAS: dict[str, formulas.Formula] = {
    **formulas.ELEMENTARY,
    "Erfc": special.erfc,
    "Erfinv": special.erfinv,
    "Ndtri": special.normal_quantile,
    "Lgamma": special.log_gamma,
    "Digamma": special.digamma,
}
_BINARY_FORMULAS: dict[str, Callable[[PositionalBuilder, Expr, Expr], Expr]] = {
    "Zeta": special.zeta,
    "Polygamma": special.polygamma,
    "Igamma": partial(incomplete.gamma, is_upper=False),
    "Igammac": partial(incomplete.gamma, is_upper=True),
}
_UNROLLED_EXPONENTS = (-4, -3, -2, -1, 4, 5, 6, 7, 8)
"""The constant exponents for which Pow becomes a product. Later passes do that for squares and cubes."""


def _is_float(x: Expr) -> bool:
    return kind_of(x.dtype) == "f"


def _float_input(node: Node, position: int) -> Expr:
    x = node.expr(position)
    if not _is_float(x):
        raise Invalid(f"input {position} must hold floats, not {x.dtype}")
    return x


@translates(*_UNARY_PRIMITIVES)
def unary_primitive(node: Node) -> SSAValue:
    return node.build.apply(_UNARY_PRIMITIVES[node.op], node[0])


@translates(*_BINARY_PRIMITIVES)
def binary_primitive(node: Node) -> SSAValue:
    return node.build.apply(_BINARY_PRIMITIVES[node.op], node[0], node[1])


@translates_in_f32(*_UNARY_FORMULAS)
def unary_formula(node: Node) -> Expr:
    return _UNARY_FORMULAS[node.op](_float_input(node, 0))


@translates_in_f32("Atan2")
def atan2(node: Node) -> Expr:
    return formulas.atan2(_float_input(node, 0), _float_input(node, 1))


@translates_in_f32(*_BINARY_FORMULAS)
def binary_formula(node: Node) -> Expr:
    return _BINARY_FORMULAS[node.op](node.build, _float_input(node, 0), _float_input(node, 1))


@translates_in_f32("Betainc")
def incomplete_beta(node: Node) -> Expr:
    return incomplete.beta(node.build, _float_input(node, 0), _float_input(node, 1), _float_input(node, 2))


# Arithmetic.


@translates_in_f32("AddN", "AccumulateNV2")
def add_all(node: Node) -> SSAValue | TensorList:
    """Sum tensors of one shape, or else tensor lists, as the gradient of a list that is used twice does."""
    first = node.value(0)
    if not isinstance(first, TensorList):
        return _sum(node.build, node.tensors)

    lists = [node.input_of_kind(position, TensorList, "a list") for position in range(len(node.inputs))]
    # A list that nothing has been written to is all zeros, of a shape that is not known yet.
    terms = [stack_items(node.build, items, None) for items in lists if items.stacked or items.apart]
    if not terms:
        return first
    # `translates_in_f32` widens only tensors, so lists of 16-bit floats are widened here.
    named = node.build.named
    total = _sum(node.build, [named.widen(term) for term in terms])
    return first.holding(named.convert(total, first.dtype))


def _sum(build: PositionalBuilder, terms: list[SSAValue]) -> SSAValue:
    """Add up tensors that must all have the same shape."""
    total, *others = map(build.expr, expect_same_shape(build, terms))
    for term in others:
        total = total + term
    return total.value


@translates("Square")
def square(node: Node) -> Expr:
    x = node.expr(0)
    return x * x


@translates_in_f32("SquaredDifference")
def squared_difference(node: Node) -> Expr:
    difference = node.expr(0) - node.expr(1)
    return difference * difference


@translates("Reciprocal", "Inv")
def reciprocal(node: Node) -> Expr:
    return 1 / node.expr(0)


@translates_in_f32("Rsqrt")
def reciprocal_sqrt(node: Node) -> Expr:
    return 1 / sqrt(node.expr(0))


@translates("Round", "Rint")
def round_(node: Node) -> Expr:
    x = node.expr(0)
    return rint(x) if _is_float(x) else x


def _rounded_quotient(node: Node) -> Expr:
    """Divide the node's two floats, and round the quotient to their own type.

    Rounding to 16 bits can change the floor or ceiling that follows. So the cast is an explicit one, which no
    pass may skip.
    """
    build = node.build
    dtype = common_dtype([dtype_of(node[0]), dtype_of(node[1])], FLOATS)
    quotient = build.expr(build.named.widen(node[0])) / build.named.widen(node[1])
    return quotient.cast(dtype)


@translates("FloorDiv")
def floor_divide(node: Node) -> Expr:
    """Divide and round down. A float quotient is rounded first, so 1 // 0.1 is 10, where NumPy gives 9."""
    x = node.expr(0)
    if _is_float(x):
        return floor(_rounded_quotient(node))
    return x // node.expr(1)


@translates("TruncateDiv")
def truncate_divide(node: Node) -> Expr:
    """Divide and round toward zero, which is what the IR's division of integers does."""
    x = node.expr(0)
    if not _is_float(x):
        return x / node.expr(1)
    quotient = _rounded_quotient(node)
    return where(quotient < 0, ceil(quotient), floor(quotient))


@translates_in_f32("Mod", "TruncateMod")
def truncate_remainder(node: Node) -> Expr:
    return formulas.fmod(node.expr(0), node.expr(1))


@translates_in_f32("Pow")
def power(node: Node) -> Expr:
    evaluator = node.build.evaluator
    x = node.expr(0)
    exponent = node.expr(1)
    if not _is_float(x):
        evaluator.check((exponent >= 0).value, "an integer cannot be raised to a negative power")

    is_scalar = not shape_of(exponent.value)
    constant = evaluator.value_of(exponent.value) if is_scalar else None
    # An exponent of another type goes to the general op, which refuses it. A product would hide that.
    if constant is None or float(constant) not in _UNROLLED_EXPONENTS or exponent.dtype != x.dtype:
        return x**exponent
    factor = 1 / x if constant < 0 else x
    return reduce(operator.mul, [factor] * abs(int(constant)))


@translates("DivNoNan", "MulNoNan")
def zero_where_y_is_zero(node: Node) -> Expr:
    """Return `x / y` or `x * y`, but 0 wherever y is 0, even if x is infinite or NaN."""
    x = node.expr(0)
    y = node.expr(1)
    is_zero = y == 0
    # The discarded quotient is kept finite, or its derivative would be NaN.
    result = x / where(is_zero, 1, y) if node.op == "DivNoNan" else x * y
    return where(is_zero, 0, result)


@translates_in_f32("Xdivy", "Xlogy", "Xlog1py")
def zero_where_x_is_zero(node: Node) -> Expr:
    """Return `x / y`, `x * log(y)` or `x * log1p(y)`, but 0 wherever x is 0, whatever y is."""
    x = _float_input(node, 0)
    is_zero = x == 0
    # Where x is 0, y becomes 1. The quotient there is then 0, and no discarded value is NaN.
    y = where(is_zero, 1, node[1])
    if node.op == "Xdivy":
        return x / y
    logarithm = log(y) if node.op == "Xlogy" else formulas.log1p(y)
    return where(is_zero, 0, x * logarithm)


@translates("ClipByValue")
def clip_by_value(node: Node) -> Expr:
    """Clip x to a range. As in TensorFlow, the lower bound wins if the bounds cross."""
    x = node.expr(0)
    capped = minimum(x, node.build.fit_to_broadcast(node[2], x.value))
    return maximum(capped, node.build.fit_to_broadcast(node[1], x.value))


# Comparisons and selects.


@translates("Equal", "NotEqual")
def equal(node: Node) -> Expr | SSAValue:
    """Compare two tensors. Unless `incompatible_shape_error`, ones that do not broadcast are just unequal."""
    x = node.expr(0)
    y = node.expr(1)
    if not node.flag("incompatible_shape_error", True):
        try:
            node.build.broadcast_shapes([shape_of(x.value), shape_of(y.value)])
        except Invalid:
            return node.build.full([], node.op == "NotEqual", BOOL)
    return x == y if node.op == "Equal" else x != y


@translates("ApproximateEqual")
def approximately_equal(node: Node) -> Expr:
    x, y = expect_same_shape(node.build, [_float_input(node, 0).value, node[1]])
    return abs(node.build.expr(x) - y) <= node.number("tolerance", 1e-5)


@translates("IsNan")
def is_nan(node: Node) -> Expr:
    x = node.expr(0)
    return x != x


@translates("IsInf")
def is_infinite(node: Node) -> Expr:
    return abs(_float_input(node, 0)) == np.inf


@translates("IsFinite")
def is_finite(node: Node) -> Expr:
    return abs(_float_input(node, 0)) < np.inf


@translates("CheckNumerics", "CheckNumericsV2")
def check_numerics(node: Node) -> SSAValue:
    """Return the input, and fail the call unless all of it is finite."""
    message = f"{node.text('message', '')}: it holds a NaN or an infinity"
    node.build.evaluator.check(is_finite(node).value, message)
    return node[0]


@translates("PreventGradient")
def prevent_gradient(node: Node) -> SSAValue:
    """Return the input, and let gradients through.

    The op marks a value that TensorFlow cannot differentiate again. ngraph can, and stopping the gradient
    here would give a wrong answer.
    """
    return node[0]


@translates("Select")
def select(node: Node) -> Expr:
    """Choose between two tensors of one shape, by one bool, a bool for each row, or one for each element."""
    build = node.build
    condition = node[0]
    x, y = expect_same_shape(build, [node[1], node[2]])
    shape = shape_of(x)
    condition_shape = shape_of(condition)
    condition_rank = len(condition_shape)
    message = f"a condition of the shape {format_shape(condition_shape)} does not fit {format_shape(shape)}"
    if condition_rank > len(shape) or condition_rank not in (0, 1, len(shape)):
        raise Invalid(message)
    if condition_rank > 0:
        condition = build.fit(condition, shape[:condition_rank], message)
        condition = build.unsqueeze(condition, range(condition_rank, len(shape)))
    return where(build.expr(condition), x, y)


@translates("SelectV2")
def select_v2(node: Node) -> Expr:
    return where(node.expr(0), node[1], node[2])

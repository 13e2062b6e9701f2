"""TensorFlow's elementwise arithmetic, comparisons and choices."""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.operators import log, where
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
from ngraph.frontends.tensorflow.items import as_tensor
from ngraph.frontends.tensorflow.node import Node, computes, translates
from ngraph.frontends.tensorflow.operands import alike
from ngraph.frontends.tensorflow.values import Items
from ngraph.support.dtypes import BOOL, FLOATS, kind_of

_UNARY = {
    **{name: name.lower() for name in ("Abs", "Neg", "Sign", "Floor", "Ceil", "Sqrt", "Exp", "Log")},
    **{name: name.lower() for name in ("Tanh", "Sigmoid", "Erf", "Sin", "Cos", "Atan")},
    "LogicalNot": "not",
    "Invert": "not",
    "StopGradient": "stop_gradient",
}
_BINARY = {
    **{name: name.lower() for name in ("Add", "Sub", "Mul", "Div", "Less", "Greater")},
    **{f"{kind}{name}": name.lower() for kind in ("Logical", "Bitwise") for name in ("And", "Or")},
    "AddV2": "add",
    "RealDiv": "div",
    "FloorMod": "mod",
    "Maximum": "max",
    "Minimum": "min",
    "LessEqual": "less_equal",
    "GreaterEqual": "greater_equal",
    "BitwiseXor": "xor",
}
_FORMULAS: dict[str, formulas.Formula] = {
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
_MULTIPLIED_OUT = (-4, -3, -2, -1, 4, 5, 6, 7, 8)
"""Exponents. The optimizer takes care of squares and cubes."""


def _floats(node: Node, position: int) -> Expr:
    x = node.expr(position)
    if kind_of(x.dtype) != "f":
        raise Invalid(f"input {position} must hold floats, not {x.dtype}")
    return x


@translates(*_UNARY)
def unary(node: Node) -> SSAValue:
    return node.build.apply(_UNARY[node.op], node[0])


@translates(*_BINARY)
def binary(node: Node) -> SSAValue:
    return node.build.apply(_BINARY[node.op], node[0], node[1])


@computes(*_FORMULAS)
def formula(node: Node) -> Expr:
    return _FORMULAS[node.op](_floats(node, 0))


@computes("Atan2")
def atan2(node: Node) -> Expr:
    return formulas.atan2(_floats(node, 0), _floats(node, 1))


@computes(*_BINARY_FORMULAS)
def binary_formula(node: Node) -> Expr:
    return _BINARY_FORMULAS[node.op](node.build, _floats(node, 0), _floats(node, 1))


@computes("Betainc")
def incomplete_beta(node: Node) -> Expr:
    return incomplete.beta(node.build, _floats(node, 0), _floats(node, 1), _floats(node, 2))


# Arithmetic.


@computes("AddN", "AccumulateNV2")
def add_all(node: Node) -> SSAValue | Items:
    if isinstance(first := node.value(0), Items):  # The gradients of a list.
        lists = [node.input(i, Items, "a list") for i in range(len(node.inputs))]
        tables = [as_tensor(node.build, each, None) for each in lists if each.stacked or each.apart]
        if not tables:
            return first
        named = node.build.named  # A list is not widened as a tensor is.
        return first.holding(named.convert(_total(node, [*map(named.widen, tables)]), first.dtype))
    return _total(node, node.tensors)


def _total(node: Node, terms: list[SSAValue]) -> SSAValue:
    return reduce(lambda a, b: node.build.apply("add", a, b), alike(node.build, terms))


@translates("Square")
def square(node: Node) -> SSAValue:
    return node.build.apply("mul", node[0], node[0])


@computes("SquaredDifference")
def squared_difference(node: Node) -> SSAValue:
    difference = node.build.apply("sub", node[0], node[1])
    return node.build.apply("mul", difference, difference)


@translates("Reciprocal", "Inv")
def reciprocal(node: Node) -> SSAValue:
    return node.build.apply("div", 1, node[0])


@computes("Rsqrt")
def reciprocal_root(node: Node) -> SSAValue:
    return node.build.apply("div", 1, node.build.apply("sqrt", node[0]))


@translates("Round", "Rint")
def round_(node: Node) -> SSAValue:
    return node.build.apply("round", node[0]) if kind_of(dtype_of(node[0])) == "f" else node[0]


def _rounded_quotient(node: Node) -> SSAValue:
    """Divide floats. A step follows, so the rounding to 16 bits is part of the op, and no implicit cast."""
    named, dtype = node.build.named, common_dtype([dtype_of(node[0]), dtype_of(node[1])], FLOATS)
    return named.cast(node.build.apply("div", named.widen(node[0]), named.widen(node[1])), dtype)


@translates("FloorDiv")
def floor_divide(node: Node) -> SSAValue:
    """Floats round the quotient first, unlike NumPy's: 1 over 0.1 gives 10."""
    f = node.build.apply
    if kind_of(dtype_of(node[0])) == "f":
        return f("floor", _rounded_quotient(node))
    return f("floor_div", node[0], node[1])


@translates("TruncateDiv")
def truncate_divide(node: Node) -> SSAValue:
    f = node.build.apply
    if kind_of(dtype_of(node[0])) != "f":
        return f("div", node[0], node[1])
    y = _rounded_quotient(node)
    return f("where", f("less", y, 0), f("ceil", y), f("floor", y))


@computes("Mod", "TruncateMod")
def truncate_remainder(node: Node) -> Expr:
    return formulas.fmod(node.expr(0), node.expr(1))


@computes("Pow")
def power(node: Node) -> SSAValue:
    build, f, x, exponent = node.build, node.build.apply, node[0], node[1]
    if kind_of(dtype := dtype_of(x)) != "f":
        build.evaluator.check(
            f("greater_equal", exponent, 0), "an integer cannot be raised to a negative power"
        )
    count = None if shape_of(exponent) else build.evaluator.value_of(exponent)
    if count is None or float(count) not in _MULTIPLIED_OUT or dtype_of(exponent) != dtype:
        return f("pow", x, exponent)
    factors = [f("div", 1, x) if count < 0 else x] * abs(int(count))
    return reduce(lambda a, b: f("mul", a, b), factors)


@translates("DivNoNan", "MulNoNan")
def zero_by_second(node: Node) -> SSAValue:
    """0 wherever the second operand is. The other branch is kept finite, for the derivative's sake."""
    f, x, y = node.build.apply, node[0], node[1]
    is_zero = f("equal", y, 0)
    result = f("div", x, f("where", is_zero, 1, y)) if node.op == "DivNoNan" else f("mul", x, y)
    return f("where", is_zero, 0, result)


@computes("Xdivy", "Xlogy", "Xlog1py")
def zero_by_first(node: Node) -> Expr:
    x = _floats(node, 0)
    is_zero = x == 0
    y = where(is_zero, 1, node[1])
    if node.op == "Xdivy":
        return x / y
    logarithm = log(y) if node.op == "Xlogy" else formulas.log1p(y)
    return where(is_zero, 0, x * logarithm)


@translates("ClipByValue")
def clip(node: Node) -> SSAValue:
    build, x = node.build, node[0]
    return build.apply(
        "max", build.apply("min", x, build.fit_to_broadcast(node[2], x)), build.fit_to_broadcast(node[1], x)
    )


# Comparisons and choices.


@translates("Equal", "NotEqual")
def equal(node: Node) -> SSAValue:
    build, x, y = node.build, node[0], node[1]
    if not node.flag("incompatible_shape_error", True):
        try:
            build.broadcast_shapes([shape_of(x), shape_of(y)])
        except Invalid:
            return build.full([], node.op == "NotEqual", BOOL)
    return build.apply("equal" if node.op == "Equal" else "not_equal", x, y)


@translates("ApproximateEqual")
def approximately_equal(node: Node) -> SSAValue:
    f, (x, y) = node.build.apply, alike(node.build, [_floats(node, 0).value, node[1]])
    return f("less_equal", f("abs", f("sub", x, y)), node.number("tolerance", 1e-5))


@translates("IsNan")
def is_nan(node: Node) -> SSAValue:
    return node.build.apply("not_equal", node[0], node[0])


@translates("IsInf")
def is_infinite(node: Node) -> Expr:
    return abs(_floats(node, 0)) == np.inf


@translates("IsFinite")
def is_finite(node: Node) -> Expr:
    return abs(_floats(node, 0)) < np.inf


@translates("CheckNumerics", "CheckNumericsV2")
def check_numerics(node: Node) -> SSAValue:
    node.build.evaluator.check(
        is_finite(node).value, f"{node.text('message', '')}: it holds a NaN or an infinity"
    )
    return node[0]


@translates("PreventGradient")
def prevent_gradient(node: Node) -> SSAValue:
    """It marks what TensorFlow cannot differentiate again. We can, and stopping there would be wrong."""
    return node[0]


@translates("Select")
def select(node: Node) -> SSAValue:
    """The condition is one bool, one for each element, or one for each row."""
    build, condition, (x, y) = node.build, node[0], alike(node.build, [node[1], node[2]])
    shape, rank = shape_of(x), len(shape_of(condition))
    message = (
        f"a condition of the shape {format_shape(shape_of(condition))} does not fit {format_shape(shape)}"
    )
    if rank > len(shape) or rank not in (0, 1, len(shape)):
        raise Invalid(message)
    rows = build.unsqueeze(build.fit(condition, shape[:rank], message), range(rank, len(shape)))
    return build.apply("where", rows if rank else condition, x, y)


@translates("SelectV2")
def select_v2(node: Node) -> SSAValue:
    return node.build.apply("where", node[0], node[1], node[2])

"""Elementwise ops. Their operands broadcast by name, and their types promote as `promotion` says.

An op's optional `dtype` is the type of its result. As in NumPy it is also the type to compute in, except
that an op with an integer `dtype` computes on floats and wider integers as they are, and converts its result.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from xdsl.ir import SSAValue

from ngraph.dialects.tensor_axes import AxesBuilder, Expr
from ngraph.frontends.graph.axes import Axes
from ngraph.frontends.graph.checks import as_dtype, label_operands, unify_axes
from ngraph.frontends.graph.leaves import Tensor, as_operand
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.matching import match_for_broadcast
from ngraph.frontends.graph.nodes import Computed, Emit, Op
from ngraph.frontends.graph.promotion import (
    common_type,
    float_type_for,
    is_number,
    promote,
    typed_operand,
    weak_operand,
)
from ngraph.frontends.positional import activations, formulas
from ngraph.support.dtypes import BOOL, F64, DType, extremes, kind_of, widened

_ON_BOOLS = {
    "add": "or",
    "mul": "and",
    "max": "max",
    "min": "min",
    "abs": "stop_gradient",  # This is the identity.
    "stop_gradient": "stop_gradient",
}
"""The IR function that stands in for each arithmetic function that is allowed on bools."""
_MAX_EXPONENT = 700
"""A bound below which `math.exp` does not overflow."""
_MIN_EXPONENT = -1000
"""A number so low that its `math.exp` is 0."""


def _broadcast_axes(verb: str, ops: Sequence[Op]) -> Axes:
    """Return the first operand's axes and then the others', or a later operand's order if it has them all."""
    union = unify_axes(verb, label_operands(ops))
    order = ops[0].axes
    for x in ops[1:]:
        if x.axes is not order:
            order = x.axes if order.is_sub_set(x.axes) else order | x.axes
    # Axes are equal by name alone, and `union` has the object of each name that knows its length.
    if all(a is b for a, b in zip(union, order, strict=True)):
        return order
    return union._select(order)


def broadcasting_op(kind: str, verb: str, ops: Sequence[Op], dtype: DType, emit: Emit) -> Op:
    """Make an op on the union of the operands' axes. `verb` completes an error's "cannot ..."."""
    # Axes that nobody named, such as an array's, first take the names of those that they stand for.
    ops = match_for_broadcast(verb, ops)
    return Computed(kind, ops, _broadcast_axes(verb, ops), dtype, emit)


def emitter(function: str, compute_type: DType, result_type: DType) -> Emit:
    """Return an `Emit` that converts the operands, applies one IR function, and converts its result."""

    def emit(build: AxesBuilder, *values: SSAValue) -> SSAValue:
        operands = [build.convert(value, compute_type) for value in values]
        return build.convert(build.apply(function, *operands), result_type)

    return emit


def _is_integer_op(x: Any) -> bool:
    return isinstance(x, Op) and kind_of(x.dtype) in "iu"


def _arithmetic(name: str, function: str, values: Sequence[Any], dtype: Any, in_floats: bool = False) -> Op:
    """Make the op that users call `name`, which applies the IR's `function`.

    With `in_floats`, integer operands are converted to floats first.
    """
    common = common_type(values, as_dtype(dtype))
    result_type = as_dtype(dtype, float_type_for(common) if in_floats else common)
    if kind_of(result_type) == "f":
        compute_type = result_type
    elif in_floats:
        compute_type = float_type_for(common)
    else:
        compute_type = promote(common, result_type)
    if compute_type == common and any(is_number(x) or _is_integer_op(x) for x in values):
        # A scale or a count may not fit in a 16-bit float, though the result does.
        compute_type = widened(compute_type)
    ops = [weak_operand(x, compute_type) for x in values]
    if compute_type == BOOL:
        if function not in _ON_BOOLS:
            raise user_error(f"{name} does not work on bools; convert them with ng.cast")
        function = _ON_BOOLS[function]
    verb = name if name in ("add", "subtract", "multiply", "divide") else f"take the {name} of"
    return broadcasting_op(name, verb, ops, result_type, emitter(function, compute_type, result_type))


def _infinite_beyond(value: Any, low: float, high: float) -> Any:
    """Replace a Python integer that lies outside a range with the infinity on its side."""
    if not isinstance(value, int) or low <= value <= high:
        return value
    return math.inf if value > high else -math.inf


def _comparison(name: str, x: Any, y: Any, dtype: Any) -> Op:
    """Make the comparison that both users and the IR call `name`."""
    compute_type = common_type([x, y])
    result_type = as_dtype(dtype)
    low, high = extremes(compute_type)
    if any(isinstance(n, int) and not low <= n <= high for n in (x, y)):
        # As in NumPy, an integer compares with a number that its type cannot hold. That number becomes an
        # infinity, since f64 would round the largest i64 and the number after it to one value.
        x, y = (_infinite_beyond(value, low, high) for value in (x, y))
        compute_type = F64
    if _is_integer_op(x) or _is_integer_op(y):
        compute_type = widened(compute_type)  # Sixteen bits would round neighbouring integers to one float.
    ops = [weak_operand(x, compute_type), weak_operand(y, compute_type)]
    return broadcasting_op(name, "compare", ops, result_type, emitter(name, compute_type, result_type))


# Functions of two operands.


def add(x: Any, y: Any, dtype: Any = None) -> Op:
    """Return `x + y`. The operands broadcast by name."""
    return _arithmetic("add", "add", [x, y], dtype)


def subtract(x: Any, y: Any, dtype: Any = None) -> Op:
    """Return `x - y`. The operands broadcast by name."""
    return _arithmetic("subtract", "sub", [x, y], dtype)


def multiply(x: Any, y: Any, dtype: Any = None) -> Op:
    """Return `x * y`. The operands broadcast by name."""
    return _arithmetic("multiply", "mul", [x, y], dtype)


def divide(x: Any, y: Any, dtype: Any = None) -> Op:
    """Return `x / y` in floats. The operands broadcast by name."""
    return _arithmetic("divide", "div", [x, y], dtype, in_floats=True)


def floordivide(x: Any, y: Any, dtype: Any = None) -> Op:
    """Return `x // y`, which rounds down. The operands broadcast by name."""
    return _arithmetic("floordivide", "floor_div", [x, y], dtype)


def mod(x: Any, y: Any, dtype: Any = None) -> Op:
    """Return `x % y`, which has the sign of y. The operands broadcast by name."""
    return _arithmetic("mod", "mod", [x, y], dtype)


def power(x: Any, y: Any, dtype: Any = None) -> Op:
    """Return `x ** y`. The operands broadcast by name."""
    return _arithmetic("power", "pow", [x, y], dtype)


def maximum(x: Any, y: Any, dtype: Any = None) -> Op:
    """Return the greater of x and y. The operands broadcast by name."""
    return _arithmetic("maximum", "max", [x, y], dtype)


def minimum(x: Any, y: Any, dtype: Any = None) -> Op:
    """Return the lesser of x and y. The operands broadcast by name."""
    return _arithmetic("minimum", "min", [x, y], dtype)


def equal(x: Any, y: Any, dtype: Any = None) -> Op:
    """Return 1 where `x == y` and 0 elsewhere, as `dtype` or else float32."""
    return _comparison("equal", x, y, dtype)


def not_equal(x: Any, y: Any, dtype: Any = None) -> Op:
    """Return 1 where `x != y` and 0 elsewhere, as `dtype` or else float32."""
    return _comparison("not_equal", x, y, dtype)


def less(x: Any, y: Any, dtype: Any = None) -> Op:
    """Return 1 where `x < y` and 0 elsewhere, as `dtype` or else float32."""
    return _comparison("less", x, y, dtype)


def less_equal(x: Any, y: Any, dtype: Any = None) -> Op:
    """Return 1 where `x <= y` and 0 elsewhere, as `dtype` or else float32."""
    return _comparison("less_equal", x, y, dtype)


def greater(x: Any, y: Any, dtype: Any = None) -> Op:
    """Return 1 where `x > y` and 0 elsewhere, as `dtype` or else float32."""
    return _comparison("greater", x, y, dtype)


def greater_equal(x: Any, y: Any, dtype: Any = None) -> Op:
    """Return 1 where `x >= y` and 0 elsewhere, as `dtype` or else float32."""
    return _comparison("greater_equal", x, y, dtype)


def isnan(x: Any, dtype: Any = None) -> Op:
    """Return 1 where x is NaN and 0 elsewhere, as `dtype` or else float32. It counts as a comparison."""
    x = as_operand(x)
    return not_equal(x, x, dtype)


# Functions of one operand.


def negative(x: Any, dtype: Any = None) -> Op:
    """Return `-x`."""
    return _arithmetic("negative", "neg", [x], dtype)


def absolute(x: Any, dtype: Any = None) -> Op:
    """Return the absolute value of each element."""
    return _arithmetic("absolute", "abs", [x], dtype)


def sign(x: Any, dtype: Any = None) -> Op:
    """Return -1, 0 or 1 by the sign of each element."""
    return _arithmetic("sign", "sign", [x], dtype)


def _rounding(name: str, x: Any, dtype: Any) -> Op:
    """Make the rounding that both users and the IR call `name`. It leaves an integer as it is."""
    x = as_operand(x)
    function = name if kind_of(x.dtype) == "f" else "stop_gradient"
    return _arithmetic(name, function, [x], dtype)


def floor(x: Any, dtype: Any = None) -> Op:
    """Return each element rounded down to a whole number. The gradient is zero."""
    return _rounding("floor", x, dtype)


def round(x: Any, dtype: Any = None) -> Op:
    """Return the whole number nearest to each element, or the even one at a tie. The gradient is zero."""
    return _rounding("round", x, dtype)


def relu(x: Any, dtype: Any = None) -> Op:
    """Return `maximum(x, 0)`."""
    return _arithmetic("relu", "relu", [x], dtype)


def stop_gradient(x: Any, dtype: Any = None) -> Op:
    """Return x's value as an op that no gradient passes through."""
    return _arithmetic("stop_gradient", "stop_gradient", [x], dtype)


def sin(x: Any, dtype: Any = None) -> Op:
    """Return the sine of each element."""
    return _arithmetic("sin", "sin", [x], dtype, in_floats=True)


def cos(x: Any, dtype: Any = None) -> Op:
    """Return the cosine of each element."""
    return _arithmetic("cos", "cos", [x], dtype, in_floats=True)


def tanh(x: Any, dtype: Any = None) -> Op:
    """Return the hyperbolic tangent of each element."""
    return _arithmetic("tanh", "tanh", [x], dtype, in_floats=True)


def exp(x: Any, dtype: Any = None) -> Op:
    """Return the exponential of each element."""
    return _arithmetic("exp", "exp", [x], dtype, in_floats=True)


def log(x: Any, dtype: Any = None) -> Op:
    """Return the natural logarithm of each element."""
    return _arithmetic("log", "log", [x], dtype, in_floats=True)


def sqrt(x: Any, dtype: Any = None) -> Op:
    """Return the square root of each element."""
    return _arithmetic("sqrt", "sqrt", [x], dtype, in_floats=True)


def erf(x: Any, dtype: Any = None) -> Op:
    """Return the error function of each element."""
    return _arithmetic("erf", "erf", [x], dtype, in_floats=True)


def sigmoid(x: Any, dtype: Any = None) -> Op:
    """Return the logistic function `1 / (1 + exp(-x))`."""
    # A cross-entropy of this op works from its operand, the logits, and may run after a variable is written.
    # The cast is an op of its own, so it keeps the value that the variable has now.
    logits = cast(x, x.dtype) if isinstance(x, Tensor) else x
    return _arithmetic("sigmoid", "sigmoid", [logits], dtype, in_floats=True)


def reciprocal(x: Any, dtype: Any = None) -> Op:
    """Return `1 / x`."""
    return divide(1, x, dtype)


def square(x: Any, dtype: Any = None) -> Op:
    """Return `x * x`."""
    x = as_operand(x)
    return multiply(x, x, dtype)


def safelog(x: Any, limit: float = -50, dtype: Any = None) -> Op:
    """Return the natural logarithm of each element, or `limit` where that would be lower or undefined."""
    if not is_number(limit) or not limit < _MAX_EXPONENT:
        raise user_error(f"safelog's limit is a logarithm, such as -50, not {limit!r}")
    x = as_operand(x)
    result_type = as_dtype(dtype, float_type_for(x.dtype))
    x = convert(x, widened(float_type_for(result_type)))
    # `log(maximum(x, exp(limit)))` would not do, since exp(limit) may round to 0.
    is_floored = less_equal(x, math.exp(max(limit, _MIN_EXPONENT)), BOOL)
    logs = log(where(is_floored, 1, x))
    return where(is_floored, limit, logs, result_type)


# Functions whose formulas the importers share.


def _formula(kind: str, x: Op, result_type: DType, formula: Callable[[Expr], Expr]) -> Op:
    """Make an op that evaluates a formula of x, in floats of at least 32 bits."""
    compute_type = widened(float_type_for(result_type))

    def emit(build: AxesBuilder, value: SSAValue) -> SSAValue:
        result = formula(build.expr(build.convert(value, compute_type)))
        return build.convert(result.value, result_type)

    return Computed(kind, [x], x.axes, result_type, emit)


def log1p(x: Any, dtype: Any = None) -> Op:
    """Return `log(1 + x)`, accurately even near 0."""
    x = as_operand(x)
    return _formula("log1p", x, as_dtype(dtype, float_type_for(x.dtype)), formulas.log1p)


def expm1(x: Any, dtype: Any = None) -> Op:
    """Return `exp(x) - 1`, accurately even near 0."""
    x = as_operand(x)
    return _formula("expm1", x, as_dtype(dtype, float_type_for(x.dtype)), formulas.expm1)


def gelu(x: Any, dtype: Any = None) -> Op:
    """Return the exact GELU, `x * (1 + erf(x / sqrt(2))) / 2`."""
    x = as_operand(x)
    return _formula("gelu", x, as_dtype(dtype, float_type_for(x.dtype)), activations.gelu)


def silu(x: Any) -> Op:
    """Return `x * sigmoid(x)`, which is also called Swish."""
    x = as_operand(x)
    return _formula("silu", x, float_type_for(x.dtype), activations.silu)


def leaky_relu(x: Any, slope: float) -> Op:
    """Return x where it is positive, and `slope * x` elsewhere. The gradient at 0 is `slope`."""
    if not slope:
        return relu(x)
    x = as_operand(x)
    # The keyword chooses which side's gradient applies at exactly 0.
    formula = partial(activations.leaky_relu, slope=slope, leaks_at_zero=True)
    return _formula("leaky_relu", x, common_type([x, slope]), formula)


def elu(x: Any, alpha: float) -> Op:
    """Return x where it is positive, and `alpha * (exp(x) - 1)` elsewhere. The gradient at 0 is alpha."""
    x = as_operand(x)
    # The keyword chooses which side's gradient applies at exactly 0.
    formula = partial(activations.elu, alpha=alpha, curves_at_zero=True)
    return _formula("elu", x, float_type_for(x.dtype), formula)


# Conversion and selection.


def cast(x: Any, dtype: Any) -> Op:
    """Return x converted to another element type. Floats go to integers by rounding toward zero."""
    result_type = as_dtype(dtype)
    x = typed_operand(x, result_type)
    return Computed("cast", [x], x.axes, result_type, lambda build, value: build.cast(value, result_type))


def convert(x: Op, dtype: DType) -> Op:
    """Change type inside a composite op. Unlike the user's `cast`, this need not round to 16 bits."""
    return Computed("cast", [x], x.axes, dtype, lambda build, value: build.convert(value, dtype))


def widen(x: Op) -> Op:
    """Convert a 16-bit float to float32, for a formula whose sums, squares or scales would not fit."""
    return x if x.dtype == widened(x.dtype) else convert(x, widened(x.dtype))


def where(condition: Any, x: Any, y: Any, dtype: Any = None) -> Op:
    """Return x where the condition is not zero, and y elsewhere. All three broadcast by name."""
    result_type = as_dtype(dtype, common_type([x, y]))
    ops = [as_operand(condition), weak_operand(x, result_type), weak_operand(y, result_type)]

    def emit(build: AxesBuilder, condition: SSAValue, if_true: SSAValue, if_false: SSAValue) -> SSAValue:
        condition = build.cast(condition, BOOL)
        if_true = build.convert(if_true, result_type)
        if_false = build.convert(if_false, result_type)
        return build.apply("where", condition, if_true, if_false)

    return broadcasting_op("where", "choose between", ops, result_type, emit)


def clip(x: Any, low: Any = None, high: Any = None) -> Op:
    """Return x limited to the range from `low` to `high`. All three broadcast by name.

    A bound of None sets no limit, and `high` wins if the two cross. At a bound, x gets the whole gradient.
    """
    y = as_operand(x)
    # `maximum` alone would halve the gradient at a bound, and `where` alone would lose a NaN.
    if low is not None:
        y = where(greater_equal(y, low, BOOL), y, maximum(stop_gradient(y), low))
    if high is not None:
        y = where(less_equal(y, high, BOOL), y, minimum(stop_gradient(y), high))
    return y

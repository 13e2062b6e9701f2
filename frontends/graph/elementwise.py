"""Elementwise ops. Operands broadcast by name, and their types promote much as in NumPy."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.tensor_axes import AxesBuilder, GeluOp
from ngraph.frontends.graph.axes import Axes
from ngraph.frontends.graph.checks import as_dtype, labelled, merged
from ngraph.frontends.graph.leaves import Tensor, constant, operand
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.matching import matched
from ngraph.frontends.graph.nodes import Computed, Emit, Op
from ngraph.support.dtypes import BOOL, F32, F64, I64, DType, extremes, kind_of, widened


def promote(a: DType, b: DType) -> DType:
    """A float with an integer or a bool keeps its type."""
    floats = [dtype for dtype in (a, b) if kind_of(dtype) == "f"]
    if a == b or len(floats) == 1:
        return (floats or [a])[0]
    return np.result_type(widened(a), widened(b))


def as_float(dtype: DType) -> DType:
    return dtype if kind_of(dtype) == "f" else np.result_type(dtype, F32)


def _is_number(x: Any) -> bool:
    return isinstance(x, int | float | np.generic) or (isinstance(x, np.ndarray) and not x.ndim)


def _is_integer_op(x: Any) -> bool:
    return isinstance(x, Op) and kind_of(x.dtype) in "iu"


def _beside(dtype: DType, number: Any) -> DType:
    """A number takes the type beside it, unless that is of a lower kind."""
    if kind_of(dtype) == "f":
        return dtype
    own = (
        "i" if isinstance(number, int) and not isinstance(number, bool) else kind_of(np.asarray(number).dtype)
    )
    return F32 if own == "f" else I64 if own != "b" and dtype == BOOL else dtype


def weak_operand(x: Any, dtype: DType, exactly: bool = False) -> Op:
    """A Python number takes the type beside it, unless that is of a lower kind. With `exactly`, all do."""
    if isinstance(x, Op) or not (exactly or _is_number(x)):
        return operand(x)
    return constant(x, dtype=dtype if exactly else _beside(dtype, x))


def _common_type(values: Sequence[Any], default: DType = F32) -> DType:
    dtypes = [x.dtype if isinstance(x, Op) else F32 for x in values if not _is_number(x)]
    return reduce(_beside, filter(_is_number, values), reduce(promote, dtypes or [default]))


def operands(values: Sequence[Any], default: DType = F32) -> tuple[list[Op], DType]:
    """As ops, with the type that they promote to."""
    common = _common_type(values, default)
    return [weak_operand(x, common) for x in values], common


def broadcast_axes(verb: str, ops: Sequence[Op]) -> Axes:
    """The first operand's axes and then the others', but in a later operand's order if it has them all."""
    known, order = merged(verb, labelled(ops)), ops[0].axes
    for x in ops[1:]:
        if x.axes is not order:
            order = x.axes if order.is_sub_set(x.axes) else order | x.axes
    return (
        order
        if all(a is b for a, b in zip(known, order, strict=True))
        else Axes(known[known.index(a)] for a in order)
    )


def _broadcasting(kind: str, verb: str, ops: Sequence[Op], dtype: DType, emit: Emit) -> Op:
    ops = matched(verb, ops)
    return Computed(kind, ops, broadcast_axes(verb, ops), dtype, emit)


def _applying(function: str, working: DType, result: DType) -> Callable[..., SSAValue]:
    def emit(build: AxesBuilder, *values: SSAValue) -> SSAValue:
        return build.convert(build.apply(function, *(build.convert(x, working) for x in values)), result)

    return emit


_ON_BOOLS = {
    "add": "or",
    "mul": "and",
    "max": "max",
    "min": "min",
    "abs": "stop_gradient",
    "stop_gradient": "stop_gradient",
}


def _arithmetic(name: str, function: str, values: Sequence[Any], dtype: Any, needs_floats: bool) -> Op:
    common = _common_type(values, as_dtype(dtype))
    result = as_dtype(dtype, as_float(common) if needs_floats else common)
    # As in NumPy, `dtype` is the type to compute in. But floats stay floats until the end.
    working = (
        result if kind_of(result) == "f" else as_float(common) if needs_floats else promote(common, result)
    )
    if working == common and any(_is_number(x) or _is_integer_op(x) for x in values):
        working = widened(working)  # A scale or a count may not fit in 16 bits, though the result does.
    ops = [weak_operand(x, working) for x in values]
    if working == BOOL:
        if function not in _ON_BOOLS:
            raise user_error(f"{name} does not work on bools; convert them with ng.cast")
        function = _ON_BOOLS[function]
    verb = name if name in ("add", "subtract", "multiply", "divide") else f"take the {name} of"
    return _broadcasting(name, verb, ops, result, _applying(function, working, result))


_MEANINGS = {
    "add": "`x + y`",
    "subtract": "`x - y`",
    "multiply": "`x * y`",
    "divide": "`x / y`, in floats",
    "floordivide": "`x // y`, rounded down",
    "mod": "`x % y`, with the sign of y",
    "power": "`x ** y`",
    "maximum": "The greater of x and y",
    "minimum": "The lesser of x and y",
    "negative": "`-x`",
    "absolute": "`abs(x)`",
    "relu": "`maximum(x, 0)`",
    "log": "The natural logarithm of each element.",
    "stop_gradient": "x, through which no gradient passes.",
}


def _named(function: Callable[..., Op], name: str, doc: str) -> Callable[..., Op]:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def _unary(name: str, function: str | None = None, needs_floats: bool = False) -> Callable[..., Op]:
    def op(x: Any, dtype: Any = None) -> Op:
        return _arithmetic(name, function or name, [x], dtype, needs_floats)

    return _named(op, name, _MEANINGS.get(name, f"The {name} of each element."))


def _binary(name: str, function: str | None = None, needs_floats: bool = False) -> Callable[..., Op]:
    def op(x: Any, y: Any, dtype: Any = None) -> Op:
        return _arithmetic(name, function or name, [x, y], dtype, needs_floats)

    return _named(op, name, f"{_MEANINGS[name]}, broadcast by name.")


def _comparison(name: str) -> Callable[..., Op]:
    def op(x: Any, y: Any, dtype: Any = None) -> Op:
        common, result = _common_type([x, y]), as_dtype(dtype)
        low, high = extremes(common)
        if any(isinstance(n, int) and not low <= n <= high for n in (x, y)):
            common = F64  # As in NumPy, an integer compares with one that its type cannot hold.
        if _is_integer_op(x) or _is_integer_op(y):
            common = widened(common)  # Sixteen bits would round neighbouring integers to one float.
        ops = [weak_operand(x, common), weak_operand(y, common)]
        return _broadcasting(name, "compare", ops, result, _applying(name, common, result))

    return _named(op, name, "1 where it holds and 0 elsewhere, as float32 unless `dtype` says otherwise.")


add, subtract, multiply = _binary("add"), _binary("subtract", "sub"), _binary("multiply", "mul")
divide, floordivide = _binary("divide", "div", needs_floats=True), _binary("floordivide", "floor_div")
mod, power = _binary("mod"), _binary("power", "pow")
maximum, minimum = _binary("maximum", "max"), _binary("minimum", "min")
equal, not_equal = _comparison("equal"), _comparison("not_equal")
less, less_equal = _comparison("less"), _comparison("less_equal")
greater, greater_equal = _comparison("greater"), _comparison("greater_equal")
negative, absolute = _unary("negative", "neg"), _unary("absolute", "abs")
sign, relu, stop_gradient = _unary("sign"), _unary("relu"), _unary("stop_gradient")
sin, cos, tanh, exp, log, sqrt, erf = (
    _unary(name, needs_floats=True) for name in ("sin", "cos", "tanh", "exp", "log", "sqrt", "erf")
)


def sigmoid(x: Any, dtype: Any = None) -> Op:
    """`1 / (1 + exp(-x))`"""
    # A cost may use the logits later, when a tensor has been written. The cast keeps what was read here.
    logits = cast(x, x.dtype) if isinstance(x, Tensor) else x
    return _arithmetic("sigmoid", "sigmoid", [logits], dtype, needs_floats=True)


def reciprocal(x: Any, dtype: Any = None) -> Op:
    """`1 / x`"""
    return divide(1, x, dtype)


def square(x: Any, dtype: Any = None) -> Op:
    """`x * x`"""
    x = operand(x)
    return multiply(x, x, dtype)


def safelog(x: Any, limit: float = -50, dtype: Any = None) -> Op:
    """The logarithm, but never below `limit`."""
    if not _is_number(limit) or not limit < 700:
        raise user_error(f"safelog's limit is a logarithm, such as -50, not {limit!r}")
    x = operand(x)
    result = as_dtype(dtype, as_float(x.dtype))
    x = convert(x, widened(as_float(result)))
    # Not a maximum with exp(limit), which may round to 0.
    floored = less_equal(x, math.exp(max(limit, -1000)), BOOL)
    return where(floored, limit, log(where(floored, 1, x)), result)


def gelu(x: Any, dtype: Any = None) -> Op:
    """`x * (1 + erf(x / sqrt(2))) / 2`"""
    x = operand(x)
    result = as_dtype(dtype, as_float(x.dtype))
    working = widened(as_float(result))
    return Computed(
        "gelu", [x], x.axes, result, lambda b, v: b.convert(b.make(GeluOp, [b.convert(v, working)]), result)
    )


def cast(x: Any, dtype: Any) -> Op:
    """Floats go to integers by rounding toward zero."""
    result = as_dtype(dtype)
    x = weak_operand(x, result, exactly=True)
    return Computed("cast", [x], x.axes, result, lambda build, value: build.cast(value, result))


def convert(x: Op, dtype: DType) -> Op:
    """Change type inside an operator. Unlike the user's `cast`, it asks for no rounding to 16 bits."""
    return Computed("cast", [x], x.axes, dtype, lambda build, value: build.convert(value, dtype))


def widen(x: Op) -> Op:
    """Convert a 16-bit float to float32, for a formula whose sums, squares or scales would not fit."""
    return x if x.dtype == widened(x.dtype) else convert(x, widened(x.dtype))


def where(condition: Any, x: Any, y: Any, dtype: Any = None) -> Op:
    """x where the condition is not zero, and y elsewhere."""
    result = as_dtype(dtype, _common_type([x, y]))
    ops = [operand(condition), weak_operand(x, result), weak_operand(y, result)]

    def emit(build: AxesBuilder, condition: SSAValue, *values: SSAValue) -> SSAValue:
        return build.apply(
            "where", build.cast(condition, BOOL), *(build.convert(value, result) for value in values)
        )

    return _broadcasting("where", "choose between", ops, result, emit)

"""Elementwise ops that do nothing, or that have a plainer spelling."""

import numpy as np
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.tensor_axes import AxesBuilder, type_of
from ngraph.support.dtypes import BOOL, HALVES, DType, extremes
from ngraph.transforms.axes.analysis.constants import splat
from ngraph.transforms.axes.editing import applied, replace


def _is_neutral(value: SSAValue, function: str) -> bool:
    """Whether a second operand leaves the first as it is. Adding 0.0 does not: it turns -0.0 into 0.0."""
    if (number := splat(value)) is None:
        return False
    low, high = extremes(number.dtype)
    neutral = {
        "add": -0.0,
        "sub": 0,
        "mul": 1,
        "div": 1,
        "pow": 1,
        "max": low,
        "min": high,
        "or": 0,
        "xor": 0,
    }
    if number.dtype == BOOL:
        neutral["and"] = True
    return function in neutral and number.tobytes() == np.array(neutral[function], number.dtype).tobytes()


def _holds_all(wide: DType, narrow: DType) -> bool:
    return narrow == BOOL or (wide.itemsize > narrow.itemsize and np.can_cast(narrow, wide))


def _unchanged_operand(op: axes.ElementwiseOp) -> SSAValue | None:
    """The value whose elements are the op's."""
    function = op.function
    match function, op.inputs:
        case "cast" | "stop_gradient", [x] if type_of(x).dtype == op.type.dtype:
            return x
        case "cast", [x] if inner := applied(x, "cast"):
            is_back = type_of(inner[0]).dtype == op.type.dtype
            return inner[0] if is_back and _holds_all(type_of(x).dtype, op.type.dtype) else None
        case "neg" | "not", [x] if inner := applied(x, function):
            return inner[0]
        case "abs" | "relu" | "sign" | "floor" | "ceil" | "round", [x] if applied(x, function):
            return x
        case "max" | "min" | "and" | "or" | "where", [*_, x, y] if x is y:
            return x
        case "where", [condition, x, y] if (chosen := splat(condition)) is not None:
            return x if chosen else y
        case _, [x, y] if _is_neutral(y, function):
            return x
        case _, [x, y] if op.commutes and _is_neutral(x, function):
            return y
    return None


class RemoveIdentity(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ElementwiseOp, rewriter: PatternRewriter) -> None:
        if (x := _unchanged_operand(op)) is not None and op.needs_no_check:
            replace(op, x, rewriter)


class ExpandSmallPower(RewritePattern):
    """pow(x, 2)  becomes  x * x, and likewise for 3: exporters write layer norm and GELU with them."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ElementwiseOp, rewriter: PatternRewriter) -> None:
        if op.function != "pow" or (count := splat(op.inputs[1])) is None or count not in (2, 3):
            return
        if op.needs_no_check and op.type.dtype not in HALVES:  # Each product would be rounded to 16 bits.
            build, power = AxesBuilder(rewriter.insert), op.inputs[0]
            for _ in range(int(count) - 1):
                power = build.apply("mul", power, op.inputs[0])
            replace(op, power, rewriter)


class AlignOperands(RewritePattern):
    """`b + a` after `a + b` becomes `a + b`, for `cse` to find."""

    def __init__(self) -> None:
        self._seen: set[tuple[object, ...]] = set()

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ElementwiseOp, rewriter: PatternRewriter) -> None:
        if op.commutes and (op.name, *op.operands[::-1]) in self._seen:
            op.operands = op.operands[::-1]
            rewriter.notify_op_modified(op)
        self._seen.add((op.name, *op.operands))


PATTERNS = [RemoveIdentity(), ExpandSmallPower()]

"""Canonicalization patterns for elementwise ops that do nothing, or that have a simpler spelling.

`needs_no_check` means that an op implies no run-time shape check, which a rewrite would lose. `splat` gives
the one number that fills a constant, or None. `operands_of(x, f)` is empty unless the function f computes x.
"""

import numpy as np
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.tensor_axes import AxesBuilder, type_of
from ngraph.support.dtypes import BOOL, HALVES, DType, extremes
from ngraph.transforms.axes.analysis.constants import splat
from ngraph.transforms.axes.editing import operands_of, replace_op


def _is_right_identity(value: SSAValue, function: str) -> bool:
    """Tell whether `function(x, value)` is x, bit for bit. Adding 0.0 is not: it turns -0.0 into 0.0."""
    number = splat(value)
    if number is None:
        return False
    lowest, highest = extremes(number.dtype)
    identities = {
        "add": -0.0,
        "sub": 0,
        "mul": 1,
        "div": 1,
        "pow": 1,
        "max": lowest,
        "min": highest,
        "or": 0,
        "xor": 0,
    }
    # On integers `and` is bitwise, so 1 is its identity only for bools.
    if number.dtype == BOOL:
        identities["and"] = True
    if function not in identities:
        return False
    return number.tobytes() == np.array(identities[function], number.dtype).tobytes()


def _is_lossless_cast(source: DType, target: DType) -> bool:
    return source == BOOL or (target.itemsize > source.itemsize and np.can_cast(source, target))


def _equivalent_value(op: axes.ElementwiseOp) -> SSAValue | None:
    """Return an existing value that has the same elements as the op's result, or None."""
    function = op.function
    match function, op.inputs:
        # This pass runs only after `differentiate`, so a `stop_gradient` has done its work.
        case "cast" | "stop_gradient", [x] if type_of(x).dtype == op.type.dtype:
            return x
        # A round trip through a type that holds every value changes nothing.
        case "cast", [x] if operands_of(x, "cast"):
            (original,) = operands_of(x, "cast")
            is_round_trip = type_of(original).dtype == op.type.dtype
            if is_round_trip and _is_lossless_cast(op.type.dtype, type_of(x).dtype):
                return original
        # These functions are their own inverses.
        case "neg" | "not", [x] if operands_of(x, function):
            return operands_of(x, function)[0]
        # These functions are idempotent.
        case "abs" | "relu" | "sign" | "floor" | "ceil" | "round", [x] if operands_of(x, function):
            return x
        case "max" | "min" | "and" | "or" | "where", [*_, x, y] if x is y:
            return x
        case "where", [condition, x, y] if splat(condition) is not None:
            return x if splat(condition) else y
        case _, [x, y] if _is_right_identity(y, function):
            return x
        case _, [x, y] if op.commutes and _is_right_identity(x, function):
            return y
    return None


class RemoveIdentity(RewritePattern):
    """Removes an elementwise op whose result already exists, as in `x * 1` or `-(-x)`."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ElementwiseOp, rewriter: PatternRewriter) -> None:
        equivalent = _equivalent_value(op)
        if equivalent is not None and op.needs_no_check:
            replace_op(op, equivalent, rewriter)


class ExpandSmallPower(RewritePattern):
    """Multiplies out `pow(x, 2)` and `pow(x, 3)`, with which exporters write layer norm and GELU."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ElementwiseOp, rewriter: PatternRewriter) -> None:
        if op.function != "pow":
            return
        exponent = splat(op.inputs[1])
        if exponent is None or exponent not in (2, 3) or not op.needs_no_check:
            return
        if op.type.dtype in HALVES:  # Each product would be rounded to 16 bits.
            return
        x = AxesBuilder(rewriter.insert).expr(op.inputs[0])
        power = x * x if exponent == 2 else x * x * x
        replace_op(op, power.value, rewriter)


class AlignCommutativeOperands(RewritePattern):
    """Rewrites `b + a` to `a + b` if that came earlier, so that `cse` can merge the two."""

    def __init__(self) -> None:
        self._seen: set[tuple[object, ...]] = set()

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ElementwiseOp, rewriter: PatternRewriter) -> None:
        swapped = op.operands[::-1]
        if op.commutes and (op.name, *swapped) in self._seen:
            op.operands = swapped
            rewriter.notify_op_modified(op)
        self._seen.add((op.name, *op.operands))


PATTERNS = [RemoveIdentity(), ExpandSmallPower()]

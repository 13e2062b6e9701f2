"""Reassociates arithmetic to bring its constants together, so that they fold. Axes level in and out.

    ((x * 2 + 1) * 3 - 4) / 2   becomes   x * 3 + -0.5
    (x + 1) + (y + 2)           becomes   (x + y) + (1 + 2)

Floats then round differently, so `strict` skips this pass. Float constants are regrouped only if they are
inline, where it can be seen that they neither overflow, underflow, cancel nor absorb one another.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import scalars
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.tensor_axes import AxesBuilder, type_of
from ngraph.support.dtypes import F32, F64
from ngraph.transforms.axes.analysis.constants import (
    Constants,
    combine_without_growing,
    inline_elements,
    splat,
)
from ngraph.transforms.axes.analysis.magnitudes import MAX_BIAS, can_add_safely, is_moderate, is_small_bias
from ngraph.transforms.axes.editing import is_float, operands_of, replace_op
from ngraph.transforms.axes.patterns.constant_folding import FoldSmallConstants, FoldSplats
from ngraph.transforms.rewriting import AXES, Pass, rewrite

MAX_CHAIN = 3
"""The most ops of an affine chain that one rewrite replaces."""
MAX_TREE_DEPTH = 4
"""The most levels of an expression tree that are searched for a constant."""


def _exact_ops(module: ModuleOp) -> set[Operation]:
    """Return the ops whose rounding must not change, because they feed a rounding-sensitive op."""
    exact: set[Operation] = set()
    for op in module.walk(reverse=True):
        if _is_rounding_sensitive(op) or (op in exact and _propagates_exactness(op)):
            exact.update(x.owner for x in op.operands if isinstance(x.owner, Operation))
    return exact


def _is_rounding_sensitive(op: Operation) -> bool:
    """Tell whether the last bit of an operand can change an op's result by a whole step, or to a NaN."""
    if not isinstance(op, axes.ElementwiseOp):
        return isinstance(op, axes.QuantizeOp)
    # `mod` jumps, and the other three give NaN if rounding takes an operand just below zero. An op whose
    # result is not a float, such as a comparison or a cast to an integer, jumps too.
    if op.function in ("mod", "sqrt", "log", "pow") or not is_float(op.result):
        return True
    # A function with no derivative, such as floor, is piecewise constant.
    return not any(scalars.FUNCTIONS[op.function].derivatives)


def _propagates_exactness(op: Operation) -> bool:
    """Tell whether an op passes on its operands' last bits. A long sum buries them in its own rounding."""
    if isinstance(op, axes.ReduceOp | axes.PoolOp):
        return op.kind.data in ("max", "min")
    return isinstance(op, axes.ElementwiseOp | axes.ViewOp | axes.ConcatOp | axes.GatherOp)


class Affine(NamedTuple):
    """The function `x * scale / divisor + bias`, where all three are numbers."""

    scale: float = 1
    divisor: float = 1
    bias: float = 0

    def then(self, outer: Affine) -> Affine | None:
        """Return the function that applies this one and then `outer`, or None if it would lose accuracy."""
        scale = self.scale * outer.scale
        divisor = self.divisor * outer.divisor
        if not is_moderate(np.array([self.scale, self.divisor, outer.scale, outer.divisor, scale, divisor])):
            return None
        scaled_bias = self.bias * outer.scale / outer.divisor
        # A large bias may cancel an offset in x exactly. Scaled first, both would be rounded before that.
        if abs(scaled_bias) > MAX_BIAS and abs(scaled_bias) != abs(self.bias):
            return None
        if not can_add_safely(scaled_bias, outer.bias):
            return None
        return Affine(scale, divisor, scaled_bias + outer.bias)

    def emit(self, x: SSAValue, build: AxesBuilder) -> SSAValue:
        """Build the function of x, in `op_count` elementwise ops."""
        y = build.expr(x)
        if self._is_subtraction:
            return (self.bias - y).value
        if self.scale != self.divisor:
            # A division stays a division, since 49 * (1 / 49) is not 1.
            is_division = abs(self.scale) == 1 and abs(self.divisor) != 1
            y = y / (self.divisor * self.scale) if is_division else y * (self.scale / self.divisor)
        if self.bias != 0:
            y = y + self.bias
        return y.value

    @property
    def op_count(self) -> int:
        if self._is_subtraction:
            return 1
        count = 0
        if self.scale != self.divisor:
            count += 1
        if self.bias != 0:
            count += 1
        return count

    @property
    def _is_subtraction(self) -> bool:
        """Whether the function is `bias - x`."""
        return self.scale == -self.divisor and self.bias != 0


def _match_affine(op: object) -> tuple[SSAValue, Affine] | None:
    """Return `(x, f)` if an op negates x, or combines it with a scalar constant, as the affine function f."""
    if not isinstance(op, axes.ElementwiseOp) or op.type.dtype not in (F32, F64):
        return None
    if op.function == "neg":
        return op.inputs[0], Affine(scale=-1)
    if op.function not in ("add", "sub", "mul", "div"):
        return None
    for x, other in (op.inputs, op.inputs[::-1]):
        number = splat(other)
        if number is None or type_of(other).names or not op.needs_no_check:
            continue
        constant = float(number)
        is_constant_first = other is op.inputs[0]
        match op.function:
            case "add":
                return x, Affine(bias=constant)
            case "mul":
                return x, Affine(scale=constant)
            case "sub" if is_constant_first:
                return x, Affine(scale=-1, bias=constant)
            case "sub":
                return x, Affine(bias=-constant)
            case "div" if not is_constant_first:
                return x, Affine(divisor=constant)
        return None
    return None


@dataclass
class ShortenAffineChain(RewritePattern):
    """Replaces the last few ops of a chain of affine functions with their composition, if that is shorter."""

    exact: set[Operation]
    """The ops whose rounding must not change."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ElementwiseOp, rewriter: PatternRewriter) -> None:
        last = _match_affine(op)
        if last is None or op in self.exact:
            return
        x, chain = last
        for chain_length in range(2, MAX_CHAIN + 1):
            previous = _match_affine(x.owner)
            if previous is None or not x.has_one_use():
                return
            x, step = previous
            composed = step.then(chain)
            if composed is None:
                return
            chain = composed
            if chain.op_count < chain_length:
                replace_op(op, chain.emit(x, AxesBuilder(rewriter.insert)), rewriter)
                return


class _Terms(NamedTuple):
    """The operands of a tree of one associative function: one constant, and the rest."""

    constant: SSAValue
    others: list[SSAValue]
    """The other operand of each op on the path from the constant up to the root."""


def _combine(function: str, values: Sequence[SSAValue], build: AxesBuilder) -> SSAValue:
    """Build `function(function(values[0], values[1]), values[2])` and so on."""
    result, *rest = values
    for value in rest:
        result = build.apply(function, result, value)
    return result


@dataclass
class CombineTreeConstants(RewritePattern):
    """Rewrites `f(f(x, a), f(y, b))` to `f(f(x, y), f(a, b))`, where a and b are constant.

    f is any associative and commutative function. Each constant may lie deeper in a tree of f, or be an
    operand of the root itself.
    """

    exact: set[Operation]
    """The ops whose rounding must not change."""
    constants: Constants

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ElementwiseOp, rewriter: PatternRewriter) -> None:
        function = op.function
        if not scalars.FUNCTIONS[function].is_associative or op.result in self.constants:
            return
        left = self._find_constant(op.inputs[0], function, MAX_TREE_DEPTH)
        right = self._find_constant(op.inputs[1], function, MAX_TREE_DEPTH)
        if left is None or right is None:
            return
        if not self._may_combine(op, left.constant, right.constant) or not op.needs_no_check:
            return
        build = AxesBuilder(rewriter.insert)
        subtrees = [_combine(function, side.others, build) for side in (left, right) if side.others]
        rest = _combine(function, subtrees, build)
        constant = build.apply(function, left.constant, right.constant)
        replace_op(op, build.apply(function, rest, constant), rewriter)

    def _find_constant(self, value: SSAValue, function: str, depth: int) -> _Terms | None:
        """Search the single-use tree of `function` ops behind a value for a constant, rightmost first."""
        if value in self.constants:
            return _Terms(value, [])
        if depth == 0 or not value.has_one_use():
            return None
        operands = operands_of(value, function)
        if not operands:
            return None
        for x, other in (operands[::-1], operands):
            found = self._find_constant(x, function, depth - 1)
            if found is not None:
                return _Terms(found.constant, [*found.others, other])
        return None

    def _may_combine(self, op: axes.ElementwiseOp, a: SSAValue, b: SSAValue) -> bool:
        """Tell whether applying the op's function to two constants first is both cheap and accurate."""
        if not combine_without_growing(a, b):
            return False
        if op.function not in ("add", "mul") or not is_float(op.result):  # Nothing is rounded.
            return True
        if op in self.exact or op.type.dtype not in (F32, F64):
            return False
        a_elements = inline_elements(a)
        b_elements = inline_elements(b)
        if a_elements is None or b_elements is None:
            return False
        x = a_elements.aligned(op.type.names).astype(F64)
        y = b_elements.aligned(op.type.names).astype(F64)
        if op.function == "mul":
            return is_moderate(x) and is_moderate(y) and is_moderate(x * y)
        return is_small_bias(x) and is_small_bias(y) and can_add_safely(x, y)


@dataclass(frozen=True)
class GatherConstants(Pass):
    """The `gather-constants` pass."""

    name = "gather-constants"
    level = AXES

    def run(self, module: ModuleOp) -> None:
        exact = _exact_ops(module)
        patterns = [
            ShortenAffineChain(exact),
            CombineTreeConstants(exact, Constants(module)),
            FoldSplats(),
            FoldSmallConstants(),
        ]
        rewrite(module, patterns)

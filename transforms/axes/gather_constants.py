"""Brings the constants of an expression together, so that they combine ahead of time. Axes level in and out.

    ((x * 2 + 1) * 3 - 4) / 2   becomes   x * 3 + -0.5
    (x + 1) + (y + 2)           becomes   (x + y) + (1 + 2)

Floats then round differently, so `strict` skips this pass. Their constants are regrouped only if they are
inline, where it can be seen that they neither overflow, underflow, cancel nor swallow one another.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import scalars
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.tensor_axes import AxesBuilder, type_of
from ngraph.support.dtypes import F32, F64, Array, kind_of
from ngraph.transforms.axes.analysis.constants import (
    MODERATE,
    SPREAD,
    Constants,
    combine_in_place,
    elements,
    is_moderate,
    is_small_bias,
    splat,
)
from ngraph.transforms.axes.editing import applied, replace
from ngraph.transforms.axes.fold_constants import FoldSmall, FoldSplats
from ngraph.transforms.rewriting import AXES, Pass, rewrite

DEPTH = 4
"""How far into a tree of one function its constants are looked for."""


def _add_well(a: Array | float, b: Array | float) -> bool:
    """`1 - p + 1e-9` must stay above zero, and `x + 1e7 - 1e7` is a way to round."""
    small, large = np.minimum(np.abs(a), np.abs(b)), np.maximum(np.abs(a), np.abs(b))
    is_alike = (small == 0) | (large <= SPREAD * np.minimum(small, np.abs(np.add(a, b))))
    return bool(np.all(is_alike & (large <= MODERATE)))


def _exact_ops(module: ModuleOp) -> set[Operation]:
    """The arithmetic ahead of a floor, a root or the like, where one bit can make a whole step or a NaN."""
    found: set[Operation] = set()
    for op in module.walk(reverse=True):
        if isinstance(op, axes.ElementwiseOp):
            steps = (
                op.function in ("mod", "sqrt", "log", "pow")
                or kind_of(op.type.dtype) != "f"
                or not any(scalars.FUNCTIONS[op.function].derivatives)
            )
        else:
            steps = False
        if steps or (op in found and _passes_bits_on(op)):
            found.update(x.owner for x in op.operands if isinstance(x.owner, Operation))
    return found


def _passes_bits_on(op: Operation) -> bool:
    if isinstance(op, axes.ReduceOp | axes.PoolOp):
        return op.kind.data in ("max", "min")
    return isinstance(op, axes.ElementwiseOp | axes.ViewOp | axes.ConcatOp | axes.GatherOp)


class Affine(NamedTuple):
    """`x * scale / divisor + bias`"""

    scale: float = 1
    divisor: float = 1
    bias: float = 0

    @staticmethod
    def match(op: object) -> tuple[SSAValue, Affine] | None:
        """x, and what an op does to it with one number."""
        if not isinstance(op, axes.ElementwiseOp) or op.type.dtype not in (F32, F64):
            return None
        if op.function == "neg":
            return op.inputs[0], Affine(-1)
        if op.function not in ("add", "sub", "mul", "div"):
            return None
        for x, other in (op.inputs, op.inputs[::-1]):
            if (number := splat(other)) is not None and not type_of(other).names and op.needs_no_check:
                c, is_first = float(number), other is op.inputs[0]
                forms = {"add": Affine(bias=c), "mul": Affine(c)}
                forms |= (
                    {"sub": Affine(-1, bias=c)}
                    if is_first
                    else {"sub": Affine(bias=-c), "div": Affine(divisor=c)}
                )
                return (x, forms[op.function]) if op.function in forms else None
        return None

    def then(self, other: Affine) -> Affine | None:
        scale, divisor = self.scale * other.scale, self.divisor * other.divisor
        if not is_moderate(np.array([self.scale, self.divisor, other.scale, other.divisor, scale, divisor])):
            return None
        bias = self.bias * other.scale / other.divisor
        if abs(bias) > SPREAD and abs(bias) != abs(self.bias):  # It would be rounded before it cancels.
            return None
        return Affine(scale, divisor, bias + other.bias) if _add_well(bias, other.bias) else None

    def apply(self, x: SSAValue, build: AxesBuilder) -> SSAValue:
        if self._subtracts:
            return build.apply("sub", self.bias, x)
        if self.scale != self.divisor:
            # A division stays one, since 49 * (1 / 49) is not 1.
            divides = abs(self.scale) == 1 != abs(self.divisor)
            x = (
                build.apply("div", x, self.divisor * self.scale)
                if divides
                else build.apply("mul", x, self.scale / self.divisor)
            )
        return build.apply("add", x, self.bias) if self.bias else x

    @property
    def _subtracts(self) -> bool:
        return self.scale == -self.divisor and self.bias != 0

    @property
    def ops(self) -> int:
        return 1 if self._subtracts else int(self.scale != self.divisor) + int(self.bias != 0)


@dataclass
class ShortenChain(RewritePattern):
    """Takes the last two or three steps of a chain, if one scale and one bias do the same in fewer."""

    exact: set[Operation]

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ElementwiseOp, rewriter: PatternRewriter) -> None:
        if op in self.exact or (last := Affine.match(op)) is None:
            return
        x, whole = last
        for count in (2, 3):
            earlier = Affine.match(x.owner) if x.has_one_use() else None
            if earlier is None or (both := earlier[1].then(whole)) is None:
                return
            x, whole = earlier[0], both
            if whole.ops < count:
                replace(op, whole.apply(x, AxesBuilder(rewriter.insert)), rewriter)
                return


Rebuild = Callable[[AxesBuilder], SSAValue]


@dataclass
class GatherAcross(RewritePattern):
    """Two constants in a tree of one associative and commutative function meet at its root."""

    exact: set[Operation]
    constants: Constants

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ElementwiseOp, rewriter: PatternRewriter) -> None:
        if not scalars.FUNCTIONS[op.function].associates or op.result in self.constants:
            return
        left, right = (next(self._peel(x, op.function, DEPTH), None) for x in op.inputs)
        if (
            left is None
            or right is None
            or not self._may_combine(op, left[0], right[0])
            or not op.needs_no_check
        ):
            return
        build = AxesBuilder(rewriter.insert)
        rest = [rebuild(build) for _, rebuild in (left, right) if rebuild]
        x = build.apply(op.function, *rest) if len(rest) == 2 else rest[0]
        replace(op, build.apply(op.function, x, build.apply(op.function, left[0], right[0])), rewriter)

    def _peel(self, value: SSAValue, function: str, depth: int) -> Iterator[tuple[SSAValue, Rebuild | None]]:
        """A constant in the tree behind a value, with the way to build what is left, if anything is."""
        if value in self.constants:
            yield value, None
        elif depth and value.has_one_use() and (operands := applied(value, function)):
            for x, other in (operands[::-1], operands):
                for constant, rest in self._peel(x, function, depth - 1):
                    yield constant, _beside(function, rest, other)

    def _may_combine(self, op: axes.ElementwiseOp, a: SSAValue, b: SSAValue) -> bool:
        if not combine_in_place(a, b):
            return False
        if op.function not in ("add", "mul") or kind_of(op.type.dtype) != "f":
            return True
        known = [values for x in (a, b) if (values := elements(x)) is not None]
        if len(known) < 2 or op in self.exact or op.type.dtype not in (F32, F64):
            return False
        x, y = (values.aligned(op.type.names).astype(F64) for values in known)
        if op.function == "mul":
            return is_moderate(x) and is_moderate(y) and is_moderate(x * y)
        return is_small_bias(x) and is_small_bias(y) and _add_well(x, y)


def _beside(function: str, rest: Rebuild | None, other: SSAValue) -> Rebuild:
    return lambda build: build.apply(function, rest(build), other) if rest else other


@dataclass(frozen=True)
class GatherConstants(Pass):
    name = "gather-constants"
    level = AXES

    def run(self, module: ModuleOp) -> None:
        exact = _exact_ops(module)
        rewrite(
            module, [ShortenChain(exact), GatherAcross(exact, Constants(module)), FoldSplats(), FoldSmall()]
        )

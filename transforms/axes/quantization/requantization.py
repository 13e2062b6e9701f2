"""Takes the scales out of products of dequantized tensors, and folds them. Axes level in and out.

    dot(dequantize(a, sa), dequantize(w, sw))    becomes    cast(dot(a, w) in i32) * (sa * sw)
    quantize(relu(y * m + b), s)                 becomes    quantize(relu(y * (m / s) + b / s), 1)

If a scale varies along the sum, each block of the sum is an integer product of its own, and those are scaled
and added. The integer sums are exact, so results round differently, and `strict` skips this pass.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.symbolic.lengths import product
from ngraph.dialects.tensor_axes import AxesBuilder, type_of
from ngraph.dialects.tensor_axes.base import union
from ngraph.dialects.tensor_axes.halves import rebuild
from ngraph.dialects.walking import ops_of
from ngraph.support.dtypes import F32, I32, Array
from ngraph.transforms.axes.analysis.constants import Constants, splat
from ngraph.transforms.axes.analysis.products import summed_axes
from ngraph.transforms.axes.editing import clone_with, replace_op
from ngraph.transforms.axes.quantization.matching import (
    dequantized_bytes,
    is_ordinary_factor,
    is_ordinary_scale,
)
from ngraph.transforms.rewriting import AXES, Pass, rewrite

MAX_EXACT_TERMS = (2**31 - 1) // 255**2
"""The most products of two differences of bytes whose sum always fits in an i32."""
MIN_BLOCK_TERMS = 16
"""The fewest terms in a block that repay scaling its sum."""
MAX_DEPTH = 12
"""The most ops that may lie between a `quantize` and the scales that absorb its own."""


@dataclass
class FactorOutScales(RewritePattern):
    """Rewrites a product of dequantized activations and weights to one of integers, which is then scaled."""

    constants: Constants

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.DotOp | axes.ConvOp, rewriter: PatternRewriter) -> None:
        factors = dequantized_bytes(op)
        # Without weights, packing an operand in each call would cost more than the integers save.
        if factors is None or op.type.dtype != F32 or not any(x.x in self.constants for x in factors):
            return
        varying = {name for x in factors for each in (x.scale, x.zero_point) for name in type_of(each).names}
        blocks = [name for name in summed_axes(op) if name in varying]
        inner = [name for name in summed_axes(op) if name not in varying]
        lengths = union(op.input_types)
        terms = product(lengths[name] for name in inner)
        if not isinstance(terms, int) or terms > MAX_EXACT_TERMS or (blocks and terms < MIN_BLOCK_TERMS):
            return
        if isinstance(op, axes.ConvOp) and (blocks or any(w.along in varying for w in op.windows.data)):
            return

        build = AxesBuilder(rewriter.insert)
        one = build.scalar(1, I32)
        left, right = (build.dequantize(x.x, one, x.zero_point) for x in factors)
        sums = build.dot(left, right, inner) if blocks else rebuild(build, op, [left, right], I32)
        scale = build.apply("mul", *(x.scale for x in factors))
        scaled = build.apply("mul", build.cast(sums, F32), scale)
        replace_op(op, build.reduce("sum", scaled, blocks), rewriter)


@dataclass
class FoldQuantizerScale(RewritePattern):
    """Folds the division of a `quantize` into the constant scales that its operand was computed with."""

    constants: Constants

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.QuantizeOp, rewriter: PatternRewriter) -> None:
        if type_of(op.scale).names or splat(op.scale) == 1 or not is_ordinary_scale(op.scale, self.constants):
            return
        build = AxesBuilder(rewriter.insert)
        if divide := self._plan(op.x, op, build, MAX_DEPTH):
            replace_op(op, build.quantize(divide(), build.scalar(1, F32), op.zero_point), rewriter)

    def _plan(
        self, value: SSAValue, quantizer: axes.QuantizeOp, build: AxesBuilder, depth: int
    ) -> Callable[[], SSAValue] | None:
        """Return a function that builds `value / scale` with no division in the call, or None if none can."""
        op = value.owner

        def divided(x: SSAValue) -> SSAValue:
            return build.apply("div", x, quantizer.scale, order=type_of(x).names)

        if value in self.constants:
            return lambda: divided(value)
        if isinstance(op, axes.DequantizeOp) and is_ordinary_factor(op.scale, self.constants):
            return lambda: clone_with(op, {op.scale: divided(op.scale)}, build)
        # Another user would still need the undivided value.
        if depth == 0 or not value.has_one_use() or op.parent is not quantizer.parent:
            return None
        match op:
            case axes.ElementwiseOp(function="mul") if operands := self.constants.match_constant_operand(op):
                x, factor = operands
                is_from_codes = _is_cast_sum(x) or self._plan(x, quantizer, build, depth - 1)
                if is_from_codes and is_ordinary_factor(factor, self.constants):
                    return lambda: clone_with(op, {factor: divided(factor)}, build)
            case (
                axes.ElementwiseOp(function="add" | "sub" | "relu" | "max" | "min")
                | axes.ViewOp(ONLY_MOVES=True)
            ):
                plans = {x: self._plan(x, quantizer, build, depth - 1) for x in op.operands}
                if all(plans.values()):
                    return lambda: clone_with(op, {x: plan() for x, plan in plans.items() if plan}, build)
        return None


def _is_cast_sum(value: SSAValue) -> bool:
    """Tell whether a float is an integer product, as `FactorOutScales` leaves it."""
    cast = value.owner
    return isinstance(cast, axes.CastOp) and isinstance(cast.inputs[0].owner, axes.DotOp | axes.ConvOp)


@dataclass(frozen=True)
class Requantize(Pass):
    """The `requantize` pass."""

    name = "requantize"
    level = AXES
    weights: Mapping[str, Array] | None = field(default=None, repr=False)
    """The weights' elements, if they are known. A scale that is extreme or not positive is not folded."""

    def run(self, module: ModuleOp) -> None:
        if not ops_of(axes.DequantizeOp, module):
            return
        constants = Constants(module, self.weights)
        rewrite(module, [FactorOutScales(constants), FoldQuantizerScale(constants)], repeat=False)

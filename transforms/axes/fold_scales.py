"""Folds a constant scale into the weights of the convolution or dot before it, and combines the biases.

    (conv(x, w) + b - mean) * gain + shift   becomes   conv(x, w * gain) + ((b - mean) * gain + shift)

This is batch-norm folding, for any scale. Axes level in and out. The products are new ops, so a weight that
is shared stays as it is, and `hoist-constants` has them computed once. Results round differently, so `strict`
skips this pass.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.symbolic.lengths import symbols
from ngraph.dialects.tensor_axes import AxesBuilder, type_of
from ngraph.support.dtypes import F32, F64, HALVES, Array
from ngraph.transforms.axes.analysis.constants import Constants, combine_without_growing
from ngraph.transforms.axes.analysis.exactness import values_feeding_discontinuities
from ngraph.transforms.axes.analysis.magnitudes import is_moderate, is_small_bias
from ngraph.transforms.axes.editing import clone_with, non_unit_axes, rename_present_axes, replace_op, squeeze
from ngraph.transforms.rewriting import AXES, Pass, rewrite

MAX_DEPTH = 16
"""The most ops that may lie between a scale and its contraction."""

Fold = Callable[[SSAValue], SSAValue]
"""A function that takes a scale, and rebuilds some value with that scale folded into its weights."""


class _ScaleBeforeView(NamedTuple):
    """What a scale on a view's result turns into when it is applied to the view's operand instead."""

    axis_names: set[str]
    convert: Callable[[SSAValue], SSAValue]
    """A function that builds the scale for the operand from the scale for the result."""


def _is_moderate_or_zero(factors: Array) -> bool:
    return is_moderate(factors[factors != 0])


def _is_widened_half(weights: SSAValue) -> bool:
    """Tell whether weights are stored in 16 bits, however few they are."""
    while isinstance(weights.owner, axes.ViewOp):
        weights = weights.owner.x
    return isinstance(weights.owner, axes.CastOp) and weights.owner.input_types[0].dtype in HALVES


@dataclass
class _FoldPlanner:
    """Searches backwards from a scaled value for weights that can absorb the scale.

    The search builds nothing. It returns a `Fold`, which builds the new ops if it is called.
    """

    function: str
    """How the scale is applied: "mul" or "div"."""
    constants: Constants
    build: AxesBuilder
    block: Block | None
    """The scale's block. The new ops go there, so the search must not pull work into a loop or a branch."""

    def plan(self, value: SSAValue, scale_axes: set[str], depth: int = MAX_DEPTH) -> Fold | None:
        """Return a way to fold a scale with the given axes into the weights behind a value, or None."""
        op = value.owner
        # Another user would still need the unscaled value, so the contraction would run twice.
        if depth == 0 or not value.has_one_use() or op.parent is not self.block:
            return None
        match op:
            case axes.DotOp() | axes.ConvOp():
                return self._into_weights(op, scale_axes)
            case axes.ElementwiseOp(function="add" | "sub"):
                return self._through_bias(op, scale_axes, depth - 1)
            case axes.ConcatOp():
                return self._through_concat(op, scale_axes, depth - 1)
            case axes.ViewOp():
                return self._through_view(op, scale_axes, depth - 1)
        return None

    def _into_weights(self, op: axes.DotOp | axes.ConvOp, scale_axes: set[str]) -> Fold | None:
        """Plan `dot(x, w) * s` as `dot(x, w * s)`. Either operand of a dot may be the weights."""
        candidates = [op.y, op.x] if isinstance(op, axes.DotOp) else [op.filter]
        weights = next((w for w in candidates if self._can_absorb(w, scale_axes)), None)
        if weights is None:
            return None

        def fold(scale: SSAValue) -> SSAValue:
            scaled_weights = self.build.apply(self.function, weights, scale)
            return clone_with(op, {weights: scaled_weights}, self.build)

        return fold

    def _can_absorb(self, weights: SSAValue, scale_axes: set[str]) -> bool:
        has_axes = scale_axes <= set(type_of(weights).names)
        # Once scaled, narrow weights could no longer be read as such.
        is_narrow = _is_widened_half(weights) or self.constants.is_decoded(weights)
        return weights in self.constants and has_axes and not is_narrow

    def _through_bias(self, op: axes.ElementwiseOp, scale_axes: set[str], depth: int) -> Fold | None:
        """Plan `(y + b) * s` as `y * s + b * s`, unless `b * s` would be larger than both b and s."""
        operands = self.constants.match_constant_operand(op)
        if operands is None:
            return None
        unbiased, bias = operands
        bias_axes = non_unit_axes(bias)
        if not (scale_axes <= bias_axes or bias_axes <= scale_axes):
            return None
        fold_unbiased = self.plan(unbiased, scale_axes, depth)
        if fold_unbiased is None:
            return None

        def fold(scale: SSAValue) -> SSAValue:
            scaled = fold_unbiased(scale)
            scaled_bias = self.build.apply(self.function, bias, scale)
            return self.build.apply(op.function, scaled, scaled_bias)

        return fold

    def _through_concat(self, op: axes.ConcatOp, scale_axes: set[str], depth: int) -> Fold | None:
        """Plan `concat(a, b) * s` as `concat(a * s, b * s)`, if s is the same for every piece."""
        if op.along.data in scale_axes:
            return None
        piece_folds: dict[SSAValue, Fold] = {}
        for piece in op.inputs:
            fold_piece = self.plan(piece, scale_axes, depth)
            if fold_piece is None:
                return None
            piece_folds[piece] = fold_piece

        def fold(scale: SSAValue) -> SSAValue:
            scaled_pieces = {piece: fold_piece(scale) for piece, fold_piece in piece_folds.items()}
            return clone_with(op, scaled_pieces, self.build)

        return fold

    def _through_view(self, op: axes.ViewOp, scale_axes: set[str], depth: int) -> Fold | None:
        """Plan `view(y) * s` as `view(y * t)`, where t is s with the view undone."""
        moved = self._move_before_view(op, scale_axes)
        if moved is None:
            return None
        fold_operand = self.plan(op.x, moved.axis_names, depth)
        if fold_operand is None:
            return None

        def fold(scale: SSAValue) -> SSAValue:
            scaled = fold_operand(moved.convert(scale))
            return clone_with(op, {op.x: scaled}, self.build)

        return fold

    def _move_before_view(self, op: axes.ViewOp, scale_axes: set[str]) -> _ScaleBeforeView | None:
        """Return how a scale with the given axes moves to a view's operand, or None if it cannot."""
        match op:
            case axes.RenameOp():
                inverse = {new: old for old, new in op.mapping.items()}
                rename = partial(rename_present_axes, mapping=inverse, build=self.build)
                return _ScaleBeforeView({inverse[name] for name in scale_axes}, rename)
            case axes.MergeOp() if op.axis.data in scale_axes:
                return self._move_before_merge(op, scale_axes)
            case axes.SplitOp() if not scale_axes.isdisjoint(op.parts.data):
                return self._move_before_split(op, scale_axes)
            case axes.PadOp() if not op.adds_zeros:  # Any other fill would have to be scaled too.
                return None
        # The keys of the index map are the operand's axes that the view re-indexes.
        untouched_axes = set(op.source.names) - op.index_map().keys()
        if scale_axes <= untouched_axes:
            return _ScaleBeforeView(scale_axes, lambda scale: scale)
        return None

    def _move_before_merge(self, op: axes.MergeOp, scale_axes: set[str]) -> _ScaleBeforeView | None:
        """Split the scale's merged axis into the parts that the merge took, if their lengths are static."""
        if symbols(op.part_lengths):
            return None
        merged = op.axis.data
        all_parts = zip(op.parts.data, op.part_lengths, strict=True)
        # Axes of length 1 are left out, as they are from `scale_axes`, so the weights need not have them.
        parts = {name: length for name, length in all_parts if length != 1}
        axis_names = (scale_axes - {merged}) | parts.keys()
        return _ScaleBeforeView(axis_names, lambda scale: self.build.split(scale, merged, parts))

    def _move_before_split(self, op: axes.SplitOp, scale_axes: set[str]) -> _ScaleBeforeView | None:
        """Broadcast the scale to all the parts of a split and merge them, if their lengths are static."""
        if symbols(op.part_lengths):
            return None
        parts = dict(zip(op.parts.data, op.part_lengths, strict=True))

        def merge_parts(scale: SSAValue) -> SSAValue:
            expanded = self.build.broadcast(scale, type_of(scale).lengths | parts)
            return self.build.merge(expanded, op.parts.data, op.axis.data)

        return _ScaleBeforeView((scale_axes - parts.keys()) | {op.axis.data}, merge_parts)


@dataclass
class FoldScale(RewritePattern):
    """Folds a multiplication or a division by a constant into the weights of an earlier contraction."""

    constants: Constants
    exact: set[SSAValue]
    """The values whose rounding must not change, because they feed a discontinuity."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ElementwiseOp, rewriter: PatternRewriter) -> None:
        if op.function not in ("mul", "div") or op.type.dtype not in (F32, F64) or op.result in self.exact:
            return
        operands = self.constants.match_constant_operand(op)
        if operands is None:
            return
        unscaled, scale = operands
        build = AxesBuilder(rewriter.insert)
        planner = _FoldPlanner(op.function, self.constants, build, op.parent)
        fold = planner.plan(unscaled, non_unit_axes(scale))
        # A factor of zero is harmless, but a divisor of zero would make the weights infinite.
        is_safe = is_moderate if op.function == "div" else _is_moderate_or_zero
        if fold is not None and self.constants.satisfies(scale, is_safe):
            replace_op(op, fold(squeeze(scale, build)), rewriter)


class _Biased(NamedTuple):
    """A match of `operand + bias` or `operand - bias`, where the bias is constant."""

    operand: SSAValue
    function: str
    bias: SSAValue


def _comes_from_contraction(value: SSAValue) -> bool:
    """Tell whether a dot or a convolution computes a value, looking through views and concats."""
    producer = value.owner
    while isinstance(producer, axes.ViewOp | axes.ConcatOp):
        producer = producer.operands[0].owner
    return isinstance(producer, axes.DotOp | axes.ConvOp)


@dataclass
class CombineBiases(RewritePattern):
    """Rewrites `(y + a) + b` to `y + (a + b)` for constant biases, and likewise with subtractions.

    y must come from a contraction, whose own rounding error hides the change.
    """

    constants: Constants
    exact: set[SSAValue]
    """The values whose rounding must not change, because they feed a discontinuity."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ElementwiseOp, rewriter: PatternRewriter) -> None:
        if op.result in self.exact:
            return
        outer = self._match_bias(op.result)
        if outer is None or not outer.operand.has_one_use():
            return
        if not non_unit_axes(outer.bias):  # A scalar may be an epsilon, which the other bias would absorb.
            return
        inner = self._match_bias(outer.operand)
        if inner is None or not combine_without_growing(inner.bias, outer.bias):
            return
        if not _comes_from_contraction(inner.operand):
            return
        if not all(self.constants.satisfies(bias, is_small_bias) for bias in (inner.bias, outer.bias)):
            return

        bias = AxesBuilder(rewriter.insert).expr(inner.bias)
        if inner.function == "sub":
            bias = -bias
        bias = bias + outer.bias if outer.function == "add" else bias - outer.bias
        replace_op(op, (inner.operand + bias).value, rewriter)

    def _match_bias(self, value: SSAValue) -> _Biased | None:
        op = value.owner
        if not isinstance(op, axes.ElementwiseOp):
            return None
        if op.function not in ("add", "sub") or op.type.dtype not in (F32, F64):
            return None
        operands = self.constants.match_constant_operand(op)
        if operands is None:
            return None
        operand, bias = operands
        return _Biased(operand, op.function, bias)


@dataclass(frozen=True)
class FoldScales(Pass):
    """The `fold-scales` pass."""

    name = "fold-scales"
    level = AXES
    weights: Mapping[str, Array] | None = field(default=None, repr=False)
    """The weights' elements, if they are known. A scale that is extreme or not finite is then not folded."""

    def run(self, module: ModuleOp) -> None:
        constants = Constants(module, self.weights)
        exact = values_feeding_discontinuities(module)
        rewrite(module, [FoldScale(constants, exact), CombineBiases(constants, exact)], repeat=False)

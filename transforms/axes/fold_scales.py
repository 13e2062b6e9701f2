"""Folds a constant scale into the weights of the convolution or dot before it, and gathers the biases.

    (conv(x, w) + b - mean) * gain + shift   becomes   conv(x, w * gain) + ((b - mean) * gain + shift)

Axes level in and out. The products are new ops, so a weight that is shared stays as it is, and
`hoist-constants` has them computed once. Results round differently, so `strict` skips this pass.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.symbolic.lengths import symbols
from ngraph.dialects.tensor_axes import AxesBuilder, type_of
from ngraph.support.dtypes import F32, F64, HALVES, Array
from ngraph.transforms.axes.analysis.constants import (
    Constants,
    combine_in_place,
    is_moderate,
    is_small_bias,
)
from ngraph.transforms.axes.analysis.exactness import ahead_of_discontinuities
from ngraph.transforms.axes.editing import copy, long_axes, rename_those_of, replace, squeezed
from ngraph.transforms.rewriting import AXES, Pass, rewrite

Scaled = Callable[[SSAValue], SSAValue]
"""Builds a value again with a scale taken in."""
DEPTH = 16
"""How many ops may lie between a scale and its contraction."""


def _is_moderate_or_zero(factors: Array) -> bool:
    return is_moderate(factors[factors != 0])


def _is_widened(w: SSAValue) -> bool:
    """Return whether weights are stored in 16 bits. Scaled, they could no longer be read as such."""
    while isinstance(w.owner, axes.ViewOp):
        w = w.owner.x
    return isinstance(w.owner, axes.CastOp) and w.owner.input_types[0].dtype in HALVES


@dataclass
class _Folding:
    function: str
    constants: Constants
    build: AxesBuilder
    block: Block | None
    """The scale's. What is built again goes there, so it must not come from outside a loop or a branch."""

    def into(self, y: SSAValue, along: set[str], depth: int = DEPTH) -> Scaled | None:
        """For a scale with the axes `along`, if weights behind y can take it and only y would notice."""
        op, build = y.owner, self.build
        if not depth or not y.has_one_use() or op.parent is not self.block:
            return None
        match op:
            case axes.DotOp() | axes.ConvOp():
                for position in (1, 0)[: 1 + isinstance(op, axes.DotOp)]:
                    w = op.operands[position]
                    if w in self.constants and along <= set(type_of(w).names) and not _is_widened(w):
                        return lambda s: copy(op, {w: build.apply(self.function, w, s)}, build)
            case axes.ElementwiseOp(function="add" | "sub") if parts := self.constants.beside(op):
                x, bias = parts
                if (along <= long_axes(bias) or long_axes(bias) <= along) and (
                    unbiased := self.into(x, along, depth - 1)
                ):
                    return lambda s: build.apply(
                        op.function, unbiased(s), build.apply(self.function, bias, s)
                    )
            case axes.ConcatOp() if op.along.data not in along:
                pieces = {x: piece for x in op.inputs if (piece := self.into(x, along, depth - 1))}
                if len(pieces) == len(op.inputs):
                    return lambda s: copy(op, {x: piece(s) for x, piece in pieces.items()}, build)
            case axes.ViewOp() if moved := self._ahead_of(op, along):
                names, move = moved
                if inner := self.into(op.x, names, depth - 1):
                    return lambda s: copy(op, {op.x: inner(move(s))}, build)
        return None

    def _ahead_of(self, op: axes.ViewOp, along: set[str]) -> tuple[set[str], Scaled] | None:
        """The axes that a scale has ahead of a view, and the way to give it those."""
        build = self.build
        match op:
            case axes.RenameOp():
                back = {new: old for old, new in op.mapping.items()}
                return {back[name] for name in along}, partial(rename_those_of, mapping=back, build=build)
            case axes.MergeOp() if op.axis.data in along:
                if symbols(op.part_lengths):
                    return None
                parts = {name: n for name, n in zip(op.parts.data, op.part_lengths, strict=True) if n != 1}
                return along - {op.axis.data} | parts.keys(), lambda s: build.split(s, op.axis.data, parts)
            case axes.SplitOp() if not along.isdisjoint(op.parts.data):
                if symbols(op.part_lengths):
                    return None
                parts = dict(zip(op.parts.data, op.part_lengths, strict=True))
                return along - parts.keys() | {op.axis.data}, lambda s: build.merge(
                    build.broadcast(s, type_of(s).lengths | parts), op.parts.data, op.axis.data
                )
            case axes.PadOp() if not op.adds_zeros:
                return None
        return (along, lambda s: s) if along <= set(op.source.names) - op.moved().keys() else None


@dataclass
class FoldScale(RewritePattern):
    constants: Constants
    exact: set[SSAValue]

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ElementwiseOp, rewriter: PatternRewriter) -> None:
        if op.function not in ("mul", "div") or op.type.dtype not in (F32, F64):
            return
        if op.result in self.exact or (parts := self.constants.beside(op)) is None:
            return
        y, scale = parts
        build = AxesBuilder(rewriter.insert)
        scaled = _Folding(op.function, self.constants, build, op.parent).into(y, long_axes(scale))
        is_safe = is_moderate if op.function == "div" else _is_moderate_or_zero
        if scaled and self.constants.satisfies(scale, is_safe):
            replace(op, scaled(squeezed(scale, build)), rewriter)


@dataclass
class GatherBiases(RewritePattern):
    """After a contraction, whose own rounding hides theirs. A scalar stays apart: it may be an epsilon."""

    constants: Constants
    exact: set[SSAValue]

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ElementwiseOp, rewriter: PatternRewriter) -> None:
        if op.result in self.exact:
            return
        outer = self._biased(op.result)
        inner = self._biased(outer[0]) if outer and outer[0].has_one_use() else None
        if not outer or not inner or not long_axes(outer[2]) or not combine_in_place(inner[2], outer[2]):
            return
        source = (y := inner[0]).owner
        while isinstance(source, axes.ViewOp | axes.ConcatOp):
            source = source.operands[0].owner
        if isinstance(source, axes.DotOp | axes.ConvOp) and all(
            self.constants.satisfies(bias, is_small_bias) for bias in (inner[2], outer[2])
        ):
            build = AxesBuilder(rewriter.insert)
            first = inner[2] if inner[1] == "add" else build.apply("neg", inner[2])
            replace(op, build.apply("add", y, build.apply(outer[1], first, outer[2])), rewriter)

    def _biased(self, value: SSAValue) -> tuple[SSAValue, str, SSAValue] | None:
        op = value.owner
        if (
            isinstance(op, axes.ElementwiseOp)
            and op.function in ("add", "sub")
            and op.type.dtype in (F32, F64)
        ):
            parts = self.constants.beside(op)
            return parts and (parts[0], op.function, parts[1])
        return None


@dataclass(frozen=True)
class FoldScales(Pass):
    name = "fold-scales"
    level = AXES
    weights: Mapping[str, Array] | None = field(default=None, repr=False)
    """Where they are known, a scale among them that is extreme or not finite stays apart."""

    def run(self, module: ModuleOp) -> None:
        constants = Constants(module, self.weights)
        exact = ahead_of_discontinuities(module)
        rewrite(module, [FoldScale(constants, exact), GatherBiases(constants, exact)], repeat=False)

"""Moves conversions across ops that only select elements, so that those work on codes. Axes level in and out.

    pool max (dequantize q)              becomes    dequantize (pool max q)
    quantize (concat a, b)               becomes    concat (quantize a), (quantize b)
    quantize (dequantize q, s, z), s, z  becomes    q

A `dequantize` sinks towards the product that reads it, and a `quantize` rises towards the product that it
follows. No result changes.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.tensor_axes import AxesBuilder, type_of
from ngraph.dialects.tensor_axes.halves import rebuild
from ngraph.dialects.walking import ops_of
from ngraph.support.dtypes import Array
from ngraph.transforms.axes.analysis.constants import Constants
from ngraph.transforms.axes.editing import rename_present_axes, replace_op
from ngraph.transforms.axes.quantization.matching import is_ordinary_scale
from ngraph.transforms.rewriting import AXES, Pass, rewrite


def _through_view(view: axes.ViewOp, parameter: SSAValue, build: AxesBuilder) -> SSAValue:
    """Return a scale or a zero point for a view's result, given the one for its operand."""
    if isinstance(view, axes.RenameOp):
        return rename_present_axes(parameter, view.mapping, build)
    if view.index_map().keys().isdisjoint(type_of(parameter).names):
        return parameter
    match view:
        case axes.SplitOp():
            return build.split(
                parameter, view.axis.data, dict(zip(view.parts.data, view.part_lengths, strict=True))
            )
        case axes.SliceOp():
            return build.slice(parameter, view.along.data, view.start.data, view.count, view.step.data)
    assert isinstance(view, axes.MergeOp)
    parts = dict(zip(view.parts.data, view.part_lengths, strict=True))
    whole = build.broadcast(parameter, type_of(parameter).lengths | parts)
    return build.merge(whole, view.parts.data, view.axis.data)


def _would_repeat(view: axes.ViewOp, parameter: SSAValue) -> bool:
    """Tell whether a view merges an axis of a parameter with one that it lacks, as within a block."""
    if not isinstance(view, axes.MergeOp):
        return False
    names = type_of(parameter).names
    long_parts = [name for name in view.parts.data if view.source.lengths[name] != 1]
    return any(name in names for name in view.parts.data) and not all(name in names for name in long_parts)


class SinkThroughView(RewritePattern):
    """Rewrites `view(dequantize(q))` to `dequantize(view(q))`."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ViewOp, rewriter: PatternRewriter) -> None:
        source = op.x.owner
        if not isinstance(source, axes.DequantizeOp) or isinstance(op, axes.PadOp | axes.BroadcastOp):
            return
        parameters = source.scale, source.zero_point
        if source.type.lengths != type_of(source.x).lengths or any(_would_repeat(op, x) for x in parameters):
            return
        if not source.needs_no_check:
            return
        build = AxesBuilder(rewriter.insert)
        codes = rebuild(build, op, [source.x], type_of(source.x).dtype)
        replace_op(op, build.dequantize(codes, *(_through_view(op, x, build) for x in parameters)), rewriter)


@dataclass
class SinkThroughPool(RewritePattern):
    """Rewrites a max or a min pool of dequantized codes to a pool of the codes."""

    constants: Constants

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.PoolOp, rewriter: PatternRewriter) -> None:
        source = op.x.owner
        if not isinstance(source, axes.DequantizeOp) or op.kind.data not in ("max", "min"):
            return
        varying = {*type_of(source.scale).names, *type_of(source.zero_point).names}
        if any(window.along in varying or _may_be_all_padding(window) for window in op.windows.data):
            return
        if not source.needs_no_check or not is_ordinary_scale(source.scale, self.constants):
            return
        build = AxesBuilder(rewriter.insert)
        codes = rebuild(build, op, [source.x], type_of(source.x).dtype)
        replace_op(op, build.dequantize(codes, source.scale, source.zero_point), rewriter)


def _may_be_all_padding(window: axes.Window) -> bool:
    """Tell whether some position of a window may have no element. Its max is then -inf, which has no code."""
    paddings = [window.before, window.after]
    taps = window.taps.length
    if not any(paddings):
        return False
    is_narrow = isinstance(taps, int) and all(isinstance(each, int) and each < taps for each in paddings)
    return not is_narrow or window.dilation != 1


class HoistQuantize(RewritePattern):
    """Moves a `quantize` that has one scale above the reshape or the concat that only it reads."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.QuantizeOp, rewriter: PatternRewriter) -> None:
        source = op.x.owner
        kinds = axes.RenameOp | axes.ReorderOp | axes.SplitOp | axes.MergeOp | axes.ConcatOp
        if not isinstance(source, kinds) or not op.x.has_one_use() or source.parent is not op.parent:
            return
        if type_of(op.scale).names or type_of(op.zero_point).names:
            return
        build = AxesBuilder(rewriter.insert)
        pieces = [build.quantize(x, op.scale, op.zero_point) for x in source.operands]
        replace_op(op, rebuild(build, source, pieces, op.type.dtype), rewriter)


@dataclass
class CancelConversions(RewritePattern):
    """Rewrites `quantize(dequantize(q))` to q, if the two have the same scale and zero point."""

    constants: Constants

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.QuantizeOp, rewriter: PatternRewriter) -> None:
        source = op.x.owner
        if not isinstance(source, axes.DequantizeOp) or not (op.needs_no_check and source.needs_no_check):
            return
        is_inverse = self._are_equal(op.scale, source.scale) and self._are_equal(
            op.zero_point, source.zero_point
        )
        if is_inverse and is_ordinary_scale(op.scale, self.constants):
            replace_op(op, source.x, rewriter)

    def _are_equal(self, a: SSAValue, b: SSAValue) -> bool:
        if a is b:
            return True
        if a.type != b.type or a not in self.constants or b not in self.constants:
            return False
        first = self.constants.values(a)
        second = self.constants.values(b)
        return first is not None and second is not None and np.array_equal(first, second)


@dataclass(frozen=True)
class PropagateQuantization(Pass):
    """The `propagate-quantization` pass."""

    name = "propagate-quantization"
    level = AXES
    weights: Mapping[str, Array] | None = field(default=None, repr=False)
    """The weights' elements, if they are known."""

    def run(self, module: ModuleOp) -> None:
        if not ops_of(axes.QuantizationOp, module):
            return
        constants = Constants(module, self.weights)
        patterns = [
            SinkThroughView(),
            SinkThroughPool(constants),
            CancelConversions(constants),
            HoistQuantize(),
        ]
        rewrite(module, patterns)

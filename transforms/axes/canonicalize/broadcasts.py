"""Moving broadcasts towards the results, so that no op does one thing many times over.

That is also where an exporter's axes of length 1 meet the ops that drop them.
"""

from collections.abc import Collection

from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.tensor_axes import AxesBuilder, type_of
from ngraph.dialects.tensor_axes.base import without
from ngraph.transforms.axes.editing import rename_those_of, replace


def _repeated(x: SSAValue) -> set[str]:
    """The axes along which a broadcast, or a constant of one number, only repeats."""
    match x.owner:
        case axes.BroadcastOp() as op if op.needs_no_check:
            return set(op.type.names) - set(op.source.names)
        case axes.ConstantOp() as op if op.is_splat and op.type.names and op.needs_no_check:
            return set(op.type.names)
    return set()


def _not_repeated(x: SSAValue, names: Collection[str], build: AxesBuilder) -> SSAValue:
    kept = without(type_of(x).lengths, list(names))
    if len(kept) == len(type_of(x).names):
        return x
    if isinstance(op := x.owner, axes.ConstantOp):
        return build.full(op.array, axes.TensorType.of(kept, op.type.dtype))
    assert isinstance(op, axes.BroadcastOp)
    return build.broadcast(op.x, kept)


class SinkBroadcast(RewritePattern):
    """f(broadcast(x), y)  becomes  broadcast(f(x, y)), along the axes that nothing else needs."""

    @op_type_rewrite_pattern
    def match_and_rewrite(
        self, op: axes.ElementwiseOp | axes.ReduceOp | axes.DotOp | axes.SlidingOp, rewriter: PatternRewriter
    ) -> None:
        repeated = [_repeated(x) for x in op.operands]
        if not any(repeated):
            return
        varying = {
            name
            for type, same in zip(op.input_types, repeated, strict=True)
            for name in set(type.names) - same
        }
        sliding = [w.along for w in op.windows.data] if isinstance(op, axes.SlidingOp) else []
        free = [name for name in op.type.names if name not in varying and name not in sliding]
        if not isinstance(op, axes.ElementwiseOp):  # Which alone broadcasts its operands itself.
            repeated = [same.intersection(free) for same in repeated]
        if any(repeated) and op.needs_no_check:
            build = AxesBuilder(rewriter.insert)
            operands = [_not_repeated(x, same, build) for x, same in zip(op.operands, repeated, strict=True)]
            result = axes.TensorType.of(without(op.type.lengths, free), op.type.dtype)
            replace(op, build.make(type(op), operands, result, **op.properties), rewriter)


class AddAxisByBroadcast(RewritePattern):
    """merge(x, [] into A)  becomes  broadcast(x)"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.MergeOp, rewriter: PatternRewriter) -> None:
        if not op.parts.data and op.needs_no_check:
            replace(op, op.x, rewriter)


class AbsorbBroadcast(RewritePattern):
    """A view of a broadcast is a broadcast, if it only renames, or moves the axes that were added."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.ViewOp, rewriter: PatternRewriter) -> None:
        inner = op.x.owner
        if not isinstance(inner, axes.BroadcastOp) or isinstance(op, axes.PadOp):
            return
        if not (inner.needs_no_check and op.needs_no_check):
            return
        if isinstance(op, axes.RenameOp):
            replace(op, rename_those_of(inner.x, op.mapping, AxesBuilder(rewriter.insert)), rewriter)
        elif op.moved().keys().isdisjoint(inner.source.names):
            replace(op, inner.x, rewriter)


PATTERNS = [AddAxisByBroadcast(), AbsorbBroadcast(), SinkBroadcast()]

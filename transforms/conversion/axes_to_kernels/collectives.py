"""Lowering collectives to what is posted and what is collected."""

from itertools import count

from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint

from ngraph.dialects import kernels
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import RouteAttr


class SharesFirst(RewritePattern):
    """A gather's axis goes outermost, so that each rank's share is one stretch of memory."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.RankGatherOp, rewriter: PatternRewriter) -> None:
        build, along, whole = axes.AxesBuilder(rewriter.insert), op.along.data, axes.type_of(op.outputs[0])
        if whole.names[0] != along:
            x = build.reorder(op.inputs[0], sorted(whole.names, key=lambda name: name != along))
            y = build.rank_gather(x, along, whole.lengths[along], op.group.data)
            rewriter.replace(op, [], [build.reorder(y, whole.names)])


class KeepAtHome(RewritePattern):
    """A rank that only posts makes its own result."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.CollectiveOp, rewriter: PatternRewriter) -> None:
        if not op.collects:
            rewriter.replace_all_uses_with(op.outputs[0], op.at_home(axes.AxesBuilder(rewriter.insert)))


class LowerCollective(RewritePattern):
    """A sum is collected only ahead of its first use, so that it goes on while other kernels run."""

    def __init__(self) -> None:
        self._channels = count()

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.CollectiveOp, rewriter: PatternRewriter) -> None:
        route = {"route": RouteAttr(op.route._replace(channel=next(self._channels)))}
        if op.posts:
            rewriter.insert(kernels.PostOp.create(operands=op.operands, properties=route))
        if not op.collects:
            rewriter.erase(op)
            return
        assert op.parent is not None
        users = {op.parent.find_ancestor_op_in_block(use.operation) for y in op.results for use in y.uses}
        place: Operation = op
        while isinstance(op, axes.AllReduceOp) and place not in users and place.next_op:
            place = place.next_op
        collect = kernels.CollectOp.create(
            result_types=[kernels.TensorType(axes.type_of(y).data) for y in op.results], properties=route
        )
        rewriter.replace(op, [], rewriter.insert(collect, InsertPoint.before(place)).results)

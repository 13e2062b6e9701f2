"""Lowers each collective to a `kernels.post`, which hands over its operands, and a `kernels.collect`.

                                                       kernels.post all_reduce [0, 1] channel 0 (%x)
    %y = axes.all_reduce %x among [0, 1]    becomes    ...other kernels...
                                                       %y = kernels.collect all_reduce [0, 1] channel 0

A rank that only sends has no collect, and one that only receives has no post. An op's `posts` and
`collects` say which of the two this rank does.
"""

from itertools import count

from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint

from ngraph.dialects import kernels
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import RouteAttr
from ngraph.transforms.conversion.axes_to_kernels.primitives import row_major_type


class GatherAlongOutermostAxis(RewritePattern):
    """Transposes around an all-gather to put its axis first, so that each shard is contiguous in memory."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.RankGatherOp, rewriter: PatternRewriter) -> None:
        along = op.along.data
        result_type = axes.type_of(op.outputs[0])
        if result_type.names[0] == along:
            return
        build = axes.AxesBuilder(rewriter.insert)
        other_axes = [name for name in result_type.names if name != along]
        shard = build.reorder(op.inputs[0], [along, *other_axes])
        gathered = build.rank_gather(shard, along, result_type.lengths[along], op.group.data)
        rewriter.replace(op, [], [build.reorder(gathered, result_type.names)])


class ComputeSenderResultLocally(RewritePattern):
    """Replaces the result of a collective from which this rank receives nothing with a local value.

    The root of a broadcast uses its own operand, and a send's token is a constant.
    """

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.CollectiveOp, rewriter: PatternRewriter) -> None:
        if not op.collects:
            local_result = op.local_result(axes.AxesBuilder(rewriter.insert))
            rewriter.replace_all_uses_with(op.outputs[0], local_result)


def _first_user(op: Operation) -> Operation:
    """Return the first op of the block that uses an op's results, even in a region, or else the last op."""
    block = op.parent
    assert block is not None
    users: set[Operation | None] = set()
    for result in op.results:
        users.update(block.find_ancestor_op_in_block(use.operation) for use in result.uses)
    current = op
    while current not in users and current.next_op is not None:
        current = current.next_op
    return current


class LowerCollective(RewritePattern):
    """Replaces a collective with a post and a collect, which a channel number of their own pairs up.

    An all-reduce is collected just before its first use, so that it overlaps with the kernels in between.
    """

    def __init__(self) -> None:
        self._channels = count()

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: axes.CollectiveOp, rewriter: PatternRewriter) -> None:
        route = op.route._replace(channel=next(self._channels))
        properties = {"route": RouteAttr(route)}
        if op.posts:
            rewriter.insert(kernels.PostOp.create(operands=op.operands, properties=properties))
        if not op.collects:
            rewriter.erase(op)
            return
        result_types = [row_major_type(axes.type_of(y)) for y in op.results]
        collect = kernels.CollectOp.create(result_types=result_types, properties=properties)
        anchor = _first_user(op) if isinstance(op, axes.AllReduceOp) else op
        rewriter.insert(collect, InsertPoint.before(anchor))
        rewriter.replace(op, [], collect.results)

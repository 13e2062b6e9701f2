"""Fuses the reductions of a row with the steps that normalise it, so that the row stays in cache.

    m[N] = max x[N, K]                        kernel [N] {
    e[N, K] = exp(x[N, K] - m[N])               m = stage [K] max x[N, K]
    s[N] = sum e[N, K]             becomes      s = stage [K] sum (y[N, K] = exp(x[N, K] - m))
    y[N, K] = e[N, K] / s[N]                    stage [K] y[N, K] = y[N, K] / s
                                              }

That makes one kernel of a softmax or a layer norm. The input and the output are at the layout level. The pass
works best after `fuse-kernels`, which leaves only these steps apart.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.pattern_rewriter import PatternRewriter, op_type_rewrite_pattern

from ngraph.dialects import kernels
from ngraph.dialects.symbolic.lengths import Length, substitute, variable
from ngraph.support.dtypes import HALVES
from ngraph.transforms.kernels.analysis.axes import non_unit_axes, unit_axes_at_zero
from ngraph.transforms.kernels.analysis.constants import Constants
from ngraph.transforms.kernels.editing import simplify_kernel
from ngraph.transforms.kernels.fusion.inlining import Producer, ReadGroup, end_of
from ngraph.transforms.kernels.fusion.row_patterns import ComputePerRow, RowFusionPattern
from ngraph.transforms.rewriting import LAYOUT, Pass, rewrite

MAX_RECOMPUTED_COST = 6
"""The cost up to which a producer is computed again in each stage that needs it."""
MAX_RECOMPUTED_COST_FOR_HALVES = 32
"""The same limit if the result is of 16 bits. That cannot hold an f32, so the alternative is not to fuse."""


class InlineIntoStages(RowFusionPattern):
    """Inline an elementwise producer that several stages of its consumer read.

    A cheap one is recomputed in each stage. A costly one is computed in the first stage, which stashes it in
    the consumer's result for the later stages to read back.
    """

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        # A producer with stages is a reduction, which is left to `ComputePerRow`.
        if op.stages():
            return
        # The consumer that is found holds every use of the producer, which can therefore be erased at the
        # end.
        pair = self.find_pair(op)
        if pair is None:
            return
        producer, consumer = pair
        # Each group holds the reads of one element in one block, which one inlined copy can serve.
        groups = producer.read_groups(consumer)
        first_reads = [group[0] for group in groups]
        if not all(isinstance(read.parent_op(), kernels.StageOp) for read in first_reads):
            return
        if not all(producer.adds_no_work(read.trip_count()) for read in first_reads):
            return

        is_half = all(kernels.dtype_of(result) in HALVES for result in consumer.results)
        max_cost = MAX_RECOMPUTED_COST_FOR_HALVES if is_half else MAX_RECOMPUTED_COST
        if len(groups) == 1 or producer.cost <= max_cost:
            for group in groups:
                producer.inline(group, rewriter)
        else:
            stash_indices = _stash_indices(consumer, first_reads)
            if stash_indices is None:
                return
            _inline_and_stash(producer, groups, stash_indices, rewriter)
        simplify_kernel(consumer, rewriter)
        rewriter.erase(op)


def _stage_of(read: kernels.ReadOp) -> kernels.StageOp:
    stage = read.parent_op()
    assert isinstance(stage, kernels.StageOp)
    return stage


def _stash_indices(kernel: kernels.KernelOp, reads: list[kernels.ReadOp]) -> list[list[Length]] | None:
    """Return, for each read, the element of the kernel's result in which its value can be stashed.

    That is the element which the last stage overwrites just after it reads the value. None means that there
    is no such element: the reads must be in different stages that walk the same row, and the last of those
    stages must hold the kernel's only write.
    """
    write, *other_writes = kernel.writes()
    stages = [_stage_of(read) for read in reads]
    last_stage = stages[-1]
    if other_writes or write.parent_op() is not last_stage or len(set(stages)) != len(stages):
        return None
    if kernels.dtype_of(write.tensor) != kernels.dtype_of(reads[0].tensor):
        return None

    last_axes = non_unit_axes(last_stage)
    indices = []
    for read, stage in zip(reads, stages, strict=True):
        axes = non_unit_axes(stage)
        if stage.parent_op() is not kernel or list(axes.values()) != list(last_axes.values()):
            return None
        renaming = unit_axes_at_zero(last_stage)
        for last_axis, axis in zip(last_axes, axes, strict=True):
            renaming[last_axis] = variable(axis)
        if tuple(substitute(index, renaming) for index in reads[-1].at.data) != read.at.data:
            return None
        indices.append([substitute(index, renaming) for index in write.at.data])
    return indices


def _inline_and_stash(
    producer: Producer, groups: list[ReadGroup], stash_indices: list[list[Length]], rewriter: PatternRewriter
) -> None:
    """Compute a producer for the first group of reads, and have the others read it from the result."""
    first_stage = _stage_of(groups[0][0])
    out = first_stage.kernel.body.block.args[0]
    value = producer.inline(groups[0], rewriter)
    rewriter.insert(kernels.WriteOp.of(value, out, stash_indices[0]), end_of(first_stage.body.block))
    for group, indices in zip(groups[1:], stash_indices[1:], strict=True):
        for read in group:
            rewriter.replace(read, kernels.ReadOp.of(out, indices))


@dataclass(frozen=True)
class FuseRows(Pass):
    """The `fuse-rows` pass."""

    name = "fuse-rows"
    level = LAYOUT

    def run(self, module: ModuleOp) -> None:
        constants = Constants(module)
        rewrite(module, [ComputePerRow(constants), InlineIntoStages(constants)], repeat=False, reverse=True)

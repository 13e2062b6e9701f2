"""The rewrite patterns of producer-consumer fusion that several passes use."""

from dataclasses import dataclass

from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import Rewriter

from ngraph.dialects import kernels
from ngraph.dialects.symbolic.lengths import size_hint, symbols
from ngraph.support.dtypes import I32
from ngraph.transforms.kernels.analysis.axes import axes_in
from ngraph.transforms.kernels.analysis.constants import Constants
from ngraph.transforms.kernels.analysis.contractions import Contraction
from ngraph.transforms.kernels.fusion.inlining import Producer, ProgramOrder, clone_ops

MAX_VIEW_OPS = 24
"""The limit on a view's ops, since it is cloned into every reader."""
MIN_PARALLEL_POINTS = 256
"""The number of a kernel's own points that is enough to share between threads."""
MAX_SERIAL_ELEMENTS = 2**15
"""The size up to which an elementwise kernel is not worth waking threads for."""
MAX_SCATTER_UPDATE_COST = 16
"""The most that a producer may cost inside a scatter: enough for two gathers and a weight, but not exp."""
MAX_HELD_BYTES = 2**20
"""The size up to which a reduction's inputs may stay alive for the sake of its epilogue."""
MAX_PASSED_REDUCTIONS = 4
"""The reductions that one may move past whatever it keeps alive: enough for a residual block's main path."""


def is_view(kernel: kernels.KernelOp) -> bool:
    """Tell whether a kernel does no arithmetic, as a transpose, a slice, a pad or a fill does."""
    ops = kernel.body_ops()
    computes = any(isinstance(op, kernels.ApplyOp | kernels.StageOp | kernels.LookupOp) for op in ops)
    return not computes and len(ops) <= MAX_VIEW_OPS


@dataclass
class FusionPattern(RewritePattern):
    """The base class of the patterns that match a producer and fuse it into one consumer."""

    constants: Constants
    order: ProgramOrder | None = None
    """The program's order, if a producer with several users may be fused too.

    It then moves into the first user, which writes it as one more result.
    """

    def find_pair(self, op: kernels.KernelOp) -> tuple[Producer, kernels.KernelOp] | None:
        """Return `op` as a producer, with the consumer that it may be fused into, or None."""
        producer = Producer.match(op)
        if producer is None:
            return None
        consumer = producer.first_consumer(self.order) if self.order else producer.sole_consumer()
        if consumer is None:
            return None
        if (op in self.constants) != (consumer in self.constants):
            return None  # A constant is better computed once, ahead of the call.
        reads = [read for read in producer.readers() if read.kernel is consumer]
        if not all(producer.keeps_indices_small(read) for read in reads):
            return None
        return producer, consumer


@dataclass
class InlineElementwise(FusionPattern):
    """Inline an elementwise producer into its consumer, if no element is then computed more than once."""

    into_concats: bool = False
    """Whether to inline into a concat, or any other kernel whose stages only write."""
    into_scatters: bool = False
    """Whether to inline a cheap update even if fewer threads then share it, as a scatter is memory-bound."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        # Reductions are left to `AttachEpilogue`, and views to `InlineView`.
        if op.stages() or is_view(op):
            return
        pair = self.find_pair(op)
        if pair is None:
            return
        producer, consumer = pair
        groups = producer.read_groups(consumer)
        # Each group of reads gets its own copy of the producer. The last is inlined by `move`, which also
        # erases the producer, and has the consumer write the result for any other users.
        *earlier_groups, last_group = groups

        if _stages_only_write(consumer) and not self._may_enter_stage(producer, last_group[0]):
            return
        if not producer.adds_no_work(sum(group[0].trip_count() for group in groups)):
            return
        has_other_users = producer.sole_consumer() is None
        if has_other_users:
            if not producer.can_move(last_group, last_group[0].ranges()):
                return
            if not _keeps_parallelism(op, consumer):
                return

        for group in earlier_groups:
            producer.inline(group, rewriter)
        producer.move(last_group, rewriter)

    def _may_enter_stage(self, producer: Producer, read: kernels.ReadOp) -> bool:
        """Tell whether a producer may be inlined at a read in a concat or a scatter."""
        if self.into_scatters and producer.cost <= MAX_SCATTER_UPDATE_COST and _is_scatter_update(read):
            return True
        return self.into_concats and _keeps_parallelism(producer.kernel, read.kernel)


def _stages_only_write(kernel: kernels.KernelOp) -> bool:
    """Tell whether a kernel has stages and none is a reduction, as in a concat or a scatter."""
    stages = kernel.stages()
    return bool(stages) and not any(stage.results for stage in stages)


def _is_scatter_update(read: kernels.ReadOp) -> bool:
    """Tell whether a read fetches the updates of a scatter, which is a lookup in a serial stage."""
    lookup = read.parent_op()
    if not isinstance(lookup, kernels.LookupOp):
        return False
    stage = lookup.parent_op()
    return isinstance(stage, kernels.StageOp) and bool(stage.serial)


def _keeps_parallelism(producer: kernels.KernelOp, consumer: kernels.KernelOp) -> bool:
    """Tell whether a producer's work could still be shared between threads inside a consumer.

    Threads share only a kernel's own points, and a reduction or a concat may have few.
    """
    dynamic_dimensions = set(symbols([producer.volume]))
    if dynamic_dimensions:
        return dynamic_dimensions <= set(symbols([consumer.volume]))
    is_consumer_parallel = size_hint(consumer.volume) >= MIN_PARALLEL_POINTS
    return is_consumer_parallel or size_hint(producer.volume) <= MAX_SERIAL_ELEMENTS


class AttachEpilogue(FusionPattern):
    """Inline a reduction or a contraction into its elementwise consumer, which becomes its epilogue."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        if not op.stages():
            return
        pair = self.find_pair(op)
        if pair is None:
            return
        producer, consumer = pair
        if consumer.stages() or self._would_keep_inputs_alive(op, consumer):
            return
        reads, *other_groups = producer.read_groups(consumer)
        # The reduction must be read at one place, outside any guard, so that it becomes one top-level stage.
        if other_groups or reads[0].parent_op() is not consumer:
            return
        if not producer.adds_no_work(consumer.volume):
            return
        # A consumer's axis that drove two of the producer's could be both a row and a column.
        driving_axes = axes_in(producer.point(reads[0].at.data).values())
        if len(driving_axes) != len(set(driving_axes)):
            return
        if producer.can_move(reads, consumer.lengths):
            producer.move(reads, rewriter)

    def _would_keep_inputs_alive(self, op: kernels.KernelOp, consumer: kernels.KernelOp) -> bool:
        """Tell whether moving a reduction to a distant consumer would hold on to far more than its result.

        A weight's gradient is such a reduction, and its consumer is the update at the end of the step.
        """
        temporaries = [x for x in op.inputs() if isinstance(x.owner, Operation) and x not in self.constants]
        held = sum(size_hint(kernels.type_of(x).nbytes) for x in temporaries)
        if held <= max(MAX_HELD_BYTES, size_hint(kernels.type_of(op.results[0]).nbytes)):
            return False
        passed = 0
        later = op.next_op
        while later is not None and later is not consumer and passed <= MAX_PASSED_REDUCTIONS:
            passed += isinstance(later, kernels.KernelOp) and bool(later.stages())
            later = later.next_op
        return passed > MAX_PASSED_REDUCTIONS


class NestBlockSums(FusionPattern):
    """Inline a product of bytes into the sum that scales its blocks, so that no block's sum is stored."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        contraction = Contraction.match(op)
        pair = self.find_pair(op) if contraction and contraction.dtype == I32 else None
        if pair is None:
            return
        producer, consumer = pair
        (read, *other_reads) = producer.readers()
        if other_reads or consumer.stages() != [read.parent_op()]:
            return
        if not producer.adds_no_work(read.trip_count()):
            return
        # Only the fused kernel can show whether it is still a contraction, so a copy is fused first.
        trial = consumer.clone()
        trial_read = next(each for each in trial.reads() if each.tensor is read.tensor)
        clones = clone_ops(op, producer.computing_ops(), producer.point(read.at.data), trial_read)
        Rewriter.replace_op(trial_read, [], [clones[producer.write.value]])
        nested = Contraction.match(trial)
        is_over_blocks = nested and nested.outer_stage.lengths.keys() <= nested.left.axes & nested.right.axes
        trial.drop_all_references()
        if is_over_blocks:
            producer.move([read], rewriter)


class DeduplicateReads(RewritePattern):
    """Replace a read of an input with an earlier read of the same element in the same block."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        first_reads: dict[object, kernels.ReadOp] = {}
        written = {write.tensor for write in op.writes()}
        for read in op.reads():
            first = first_reads.setdefault((read.parent, read.tensor, read.at), read)
            if first is not read and read.tensor not in written:
                rewriter.replace(read, [], first.results)

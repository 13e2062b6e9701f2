"""The rewrite patterns that `fuse-rows` and `fuse-results` share, for reductions along a row."""

from xdsl.pattern_rewriter import PatternRewriter, op_type_rewrite_pattern

from ngraph.dialects import kernels
from ngraph.dialects.attributes import Axis
from ngraph.dialects.symbolic.lengths import product, size_hint
from ngraph.transforms.kernels.analysis.axes import axes_in
from ngraph.transforms.kernels.analysis.contractions import Contraction
from ngraph.transforms.kernels.builder import BodyBuilder
from ngraph.transforms.kernels.editing import detach_ops
from ngraph.transforms.kernels.fusion.inlining import Producer, is_unconditional
from ngraph.transforms.kernels.fusion.patterns import FusionPattern

MAX_ROW = 2**16
"""The longest row to fuse. A longer one leaves the cache anyway, and is better shared between threads."""
MAX_STRIDED_ROW = 256
"""The longest row to fuse along an outer axis. That takes a softmax over channels, but not a batch norm."""


class RowFusionPattern(FusionPattern):
    """The base class of the row patterns, which leave constants, contractions and conditional reads alone."""

    def find_pair(self, op: kernels.KernelOp) -> tuple[Producer, kernels.KernelOp] | None:
        pair = super().find_pair(op)
        if pair is None:
            return None
        producer, consumer = pair
        if op in self.constants or Contraction.match(op) or Contraction.match(consumer):
            return None
        reads = [read for group in producer.read_groups(consumer) for read in group]
        return pair if all(is_unconditional(read) for read in reads) else None


class ComputePerRow(RowFusionPattern):
    """Inline a producer whose value is the same along each row of its consumer, at the start of the row.

    kernel [N, K] { y[N, K] = x[N, K] - m[N] }   becomes   kernel [N] { m = ...; stage [K] { ... - m } }
    """

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        pair = self.find_pair(op)
        if pair is None:
            return
        producer, consumer = pair
        reads = [read for group in producer.read_groups(consumer) for read in group]
        # One value is computed for each row, so all the reads must be of the same element.
        if len({read.at for read in reads}) != 1:
            return
        if any(size_hint(stage.volume) > MAX_ROW for stage in op.stages()):
            return
        row_selectors = set(axes_in(reads[0].at.data))
        # An index that uses a stage's axis varies within the row, and so has no value at its start.
        if not row_selectors <= consumer.lengths.keys():
            return

        # Only a reduction splits an elementwise consumer into rows. A consumer with stages has its rows
        # already.
        if op.stages() and not consumer.stages():
            outer_axes, row_axes = _split_into_rows(consumer, row_selectors)
        else:
            outer_axes = list(consumer.axes.data)
            row_axes = []
        if not producer.adds_no_work(product(axis.length for axis in outer_axes)):
            return
        if not producer.can_move(reads, dict(outer_axes)):
            return

        if row_axes:
            _nest_body(consumer, outer_axes, row_axes)
        producer.move(reads, rewriter, before=consumer.body.block.first_op)


def _split_into_rows(kernel: kernels.KernelOp, row_selectors: set[str]) -> tuple[list[Axis], list[Axis]]:
    """Return an elementwise kernel's axes up to the last that selects a row, and the axes after that.

    The selecting axes are first moved outermost, if the rows are short enough to be walked with a stride.
    """
    axes = list(kernel.axes.data)
    selecting = [axis for axis in axes if axis.name in row_selectors]
    others = [axis for axis in axes if axis.name not in row_selectors]
    if not selecting or size_hint(product(axis.length for axis in others)) <= MAX_STRIDED_ROW:
        return selecting, others
    depth = axes.index(selecting[-1]) + 1
    return axes[:depth], axes[depth:]


def _nest_body(kernel: kernels.KernelOp, outer_axes: list[Axis], inner_axes: list[Axis]) -> None:
    """Leave a kernel with only `outer_axes`, and move its whole body into a stage over `inner_axes`."""
    ops = detach_ops(kernel.body.block)
    kernel.set_axes(dict(outer_axes))
    stage = BodyBuilder(kernel.body.block).stage(dict(inner_axes))
    stage.block.add_ops(ops)
    stage.end()

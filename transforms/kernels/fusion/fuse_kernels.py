"""Computes producers inside their consumers, wherever that adds no work. Layout level in and out.

    view, fill     into every reader, as an index map
    elementwise    into its one consumer: an elementwise kernel, a reduction, an epilogue or a scatter
    reduction      into its one elementwise consumer, which becomes its epilogue

A kernel ends up with at most one contraction, which stays a sum of products of two plain reads.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import kernels
from ngraph.dialects.symbolic.lengths import is_symbol, names, product, size_hint, substitute, symbols
from ngraph.support.targets import find_target
from ngraph.transforms.kernels.analysis.constants import Constants
from ngraph.transforms.kernels.analysis.contractions import Contraction, Operand
from ngraph.transforms.kernels.editing import reindex
from ngraph.transforms.kernels.fusion.inlining import Producer, Timeline, tidy
from ngraph.transforms.rewriting import LAYOUT, Pass, rewrite

LONG_RUN = 16
"""A contraction tests its bounds once for each run of its innermost axis. Shorter runs want a padded copy."""
FEW_TAPS = 9
MAX_VIEW_OPS = 24
MANY_POINTS = 256
MAX_SERIAL = 2**15
"""Elements that are not worth waking threads for."""
CHEAP_UPDATE = 16
"""Enough for two gathers and a weight, but not for a function that needs its vector lanes."""


def is_view(kernel: kernels.KernelOp) -> bool:
    """Whether it computes nothing: it reads one element, or makes one from nothing."""
    ops = kernel.body_ops()
    computes = any(isinstance(op, kernels.ApplyOp | kernels.StageOp | kernels.LookupOp) for op in ops)
    return not computes and len(ops) <= MAX_VIEW_OPS


def _suits_contraction(view: Producer, read: kernels.ReadOp) -> bool:
    """Whether an operand that is used many times can still be streamed once it is read through the view."""
    kernel = read.kernel
    contraction = Contraction.match(kernel)
    operands = (contraction.left, contraction.right) if contraction else ()
    operand = next((x for x in operands if x.read is read), None)
    if contraction is None or operand is None or view.kernel.volume == 1:
        return True
    if size_hint(product(length for name, length in kernel.axes.data if name not in operand.axes)) <= 2:
        return True
    source = Operand.match(view.write.value)
    if source is None:
        return False
    point = view.point(read.at.data)
    guarded = operand.guarded_axes.union(
        *(names(substitute(bound.position, point)) for bound in source.bounds)
    )
    runs = [length for name, length in contraction.stage.axes.data if name not in guarded]
    taps, positions = (
        size_hint(product(length for name, length in loop.axes.data if name in guarded))
        for loop in (contraction.stage, kernel)
    )
    if source.bounds and taps > max(
        positions, FEW_TAPS
    ):  # A filter's gradient, whose runs are the positions.
        return False
    return not source.bounds or any(isinstance(run, int) and run >= LONG_RUN for run in runs)


@dataclass
class InlineView(RewritePattern):
    only_into_views: bool

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        view = Producer.match(op)
        if view is None or not is_view(op):
            return
        for read in view.readers():
            consumer = read.kernel
            if (
                not consumer.block
                and view.stays_small_at(read)
                and (is_view(consumer) if self.only_into_views else _suits_contraction(view, read))
            ):
                view.inline([read], rewriter)
                if not self.only_into_views:
                    tidy(consumer, rewriter)
        view.erase_if_unused(rewriter)


@dataclass
class Fusing(RewritePattern):
    constants: Constants
    timeline: Timeline | None = None
    """InputKey, a producer that several ops use can move into the first, which then has one more result."""

    def pair(self, op: kernels.KernelOp) -> tuple[Producer, kernels.KernelOp] | None:
        producer = Producer.match(op)
        consumer = producer.consumer(self.timeline) if producer else None
        if producer is None or consumer is None or (op in self.constants) != (consumer in self.constants):
            return None  # A constant is better made once, ahead of time.
        reads = (read for read in producer.readers() if read.kernel is consumer)
        return (producer, consumer) if all(map(producer.stays_small_at, reads)) else None


@dataclass
class InlineElementwise(Fusing):
    into_pieces: bool = False
    """Also into the stages of a concat."""
    into_scatters: bool = False
    """Also a cheap update, even if fewer threads then share it: a scatter mostly waits for memory."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        if op.stages() or is_view(op) or (pair := self.pair(op)) is None:
            return
        producer, consumer = pair
        *others, reads = sites = producer.sites(consumer)
        is_concat = {bool(stage.results) for stage in consumer.stages()} == {False}
        is_update = self.into_scatters and producer.cost <= CHEAP_UPDATE and _is_update(reads[0])
        if is_concat and not (is_update or (self.into_pieces and _keeps_its_threads(op, consumer))):
            return
        if not producer.is_no_more_work(sum(site[0].trips() for site in sites)):
            return
        if producer.consumer() is None and not (
            producer.can_move(reads, reads[0].ranges()) and _keeps_its_threads(op, consumer)
        ):
            return
        for site in others:
            producer.inline(site, rewriter)
        producer.move(reads, rewriter)


def _is_update(read: kernels.ReadOp) -> bool:
    """Whether a scatter reads it in step with its indices."""
    lookup = read.parent_op()
    stage = lookup.parent_op() if isinstance(lookup, kernels.LookupOp) else None
    return isinstance(stage, kernels.StageOp) and bool(stage.serial)


def _keeps_its_threads(producer: kernels.KernelOp, consumer: kernels.KernelOp) -> bool:
    """Threads share only a kernel's own axes, of which a reduction or a concat may have few."""
    if symbols([producer.volume]):
        return set(symbols([producer.volume])) <= set(symbols([consumer.volume]))
    return size_hint(consumer.volume) >= MANY_POINTS or size_hint(producer.volume) <= MAX_SERIAL


class AttachEpilogue(Fusing):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        if not op.stages() or (pair := self.pair(op)) is None or pair[1].stages():
            return
        producer, consumer = pair
        reads, *other_sites = producer.sites(consumer)
        if (
            other_sites
            or reads[0].parent_op() is not consumer
            or not producer.is_no_more_work(consumer.volume)
        ):
            return
        # An axis that moved two of the producer's would tangle its rows with its columns.
        moves = [
            name
            for index in producer.point(reads[0].at.data).values()
            for name in names(index)
            if not is_symbol(name)
        ]
        if len(moves) == len(set(moves)) and producer.can_move(reads, consumer.lengths):
            producer.move(reads, rewriter)


class ShareReads(RewritePattern):
    """Two reads of one input element, in one block, are one."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        first: dict[object, kernels.ReadOp] = {}
        written = {write.tensor for write in op.writes()}
        for read in op.reads():
            earlier = first.setdefault((read.parent, read.tensor, read.at), read)
            if earlier is not read and read.tensor not in written:
                rewriter.replace(read, [], earlier.results)


class Simplify(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        if not op.block:
            reindex(op, {})
            tidy(op, rewriter)


@dataclass(frozen=True)
class FuseKernels(Pass):
    name = "fuse-kernels"
    level = LAYOUT
    target: str = "host"

    def run(self, module: ModuleOp) -> None:
        # Chains of views are composed first, since half of a chain can look worse than the whole.
        rewrite(module, [InlineView(only_into_views=True)], repeat=False)
        rewrite(module, [Simplify()], repeat=False)
        # From the last kernel to the first, so that a diamond's branches have met before its source is seen.
        constants = Constants(module)
        patterns = [
            InlineView(only_into_views=False),
            InlineElementwise(constants),
            AttachEpilogue(constants),
        ]
        rewrite(module, patterns, repeat=False, reverse=True)
        # Only now into a concat, or an op would end up there that could have been an epilogue.
        # A GPU's scatter may be left with one thread of many thousands, so there it takes on no more.
        is_cpu = not find_target(self.target).multiprocessors
        late = InlineElementwise(constants, into_pieces=True, into_scatters=is_cpu)
        rewrite(module, [late], repeat=False, reverse=True)
        rewrite(module, [ShareReads()], repeat=False)

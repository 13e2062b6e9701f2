"""Fuses producers into their consumers, wherever that adds no work.

    t[H, N] = x[N, H]                                    kernel [N, K] {
    d[N, K] = sum [H] t[H, N] * w[H, K]     becomes        d = sum [H] x[N, H] * w[H, K]
    y[N, K] = relu(d[N, K])                                y[N, K] = relu(d)
                                                         }

- A view or a fill goes into every reader, as an index map.
- An elementwise kernel goes into its one consumer: an elementwise kernel, a reduction or a scatter.
- A reduction goes into its one elementwise consumer, which becomes its epilogue.
- A product of bytes goes into the sum that scales and adds up its blocks.

A kernel ends up with at most one contraction, which stays a sum of products of two plain reads. The input and
the output are at the layout level.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import kernels
from ngraph.dialects.symbolic.lengths import names
from ngraph.dialects.symbolic.ranges import count_calls, simplify
from ngraph.support.targets import find_target
from ngraph.transforms.kernels.analysis.axes import volume_hint
from ngraph.transforms.kernels.analysis.constants import Constants
from ngraph.transforms.kernels.analysis.contractions import Contraction, Operand
from ngraph.transforms.kernels.editing import simplify_indices, simplify_kernel
from ngraph.transforms.kernels.fusion.inlining import Producer
from ngraph.transforms.kernels.fusion.patterns import (
    AttachEpilogue,
    DeduplicateReads,
    InlineElementwise,
    NestBlockSums,
    is_view,
)
from ngraph.transforms.rewriting import LAYOUT, Pass, rewrite

FEW_REUSES = 2
"""The number of uses of each element up to which an operand is not worth a copy, whatever its view."""
MIN_UNGUARDED_RUN = 16
"""The fewest terms between a contraction's bounds checks. With fewer, a padded copy is faster."""
FEW_TAPS = 9
"""The number of taps up to which a contraction counts as a forward convolution, however small its image."""


def _suits_contraction(view: Producer, read: kernels.ReadOp, is_cpu: bool) -> bool:
    """Tell whether inlining a view at a read leaves the reader's contraction, if it has one, efficient."""
    contraction = Contraction.match(read.kernel)
    # A view of one element is a scalar, which has no layout to spoil.
    if contraction is None or view.kernel.volume == 1:
        return True
    if is_cpu and read is contraction.left.read and contraction.has_windows:
        if contraction.small_groups and Operand.match(view.write.value):
            return True  # It will not be tiled.
        if _shuffles_channels(view, read, contraction):
            return False
    for operand in (contraction.left, contraction.right):
        if operand.read is read:
            return _suits_operand(view, operand, contraction.stage)
    return True  # The read is in the epilogue.


def _shuffles_channels(view: Producer, read: kernels.ReadOp, contraction: Contraction) -> bool:
    """Tell whether a view would cut a depthwise convolution's channels apart, and its vectors with them."""
    source = Operand.match(view.write.value)
    if source is None:
        return False
    ranges = read.ranges()
    indices = [simplify(index, ranges) for index in source.indices_at(view.point(read.at.data))]
    channels = contraction.axis_groups().batch
    return any(count_calls(index) > 1 and not names(index).isdisjoint(channels) for index in indices)


def _suits_operand(view: Producer, operand: Operand, stage: kernels.StageOp) -> bool:
    """Tell whether a microkernel could still stream an operand that is read through a view."""
    kernel = stage.kernel
    reuses = volume_hint(kernel, [name for name in kernel.lengths if name not in operand.axes])
    if reuses <= FEW_REUSES:
        return True
    # The view must be one read, perhaps padded, or the reader would stop matching as a
    # contraction.
    source = Operand.match(view.write.value)
    if source is None or (source.bounds and operand.bounds and source.fill != operand.fill):
        return False
    if not source.bounds:
        return True

    # The view is a pad, whose bounds the microkernel must test whenever one of these axes steps.
    guarded_axes = set(operand.guarded_axes)
    for bound in source.bounds_at(view.point(operand.read.at.data)):
        guarded_axes |= names(bound.position)
    taps = volume_hint(stage, guarded_axes & stage.lengths.keys())
    positions = volume_hint(kernel, guarded_axes & kernel.lengths.keys())
    if taps > max(positions, FEW_TAPS):
        return False  # This is a filter's gradient, which sums along the very axes that are guarded.
    runs = [length for name, length in stage.axes.data if name not in guarded_axes]
    return any(isinstance(run, int) and run >= MIN_UNGUARDED_RUN for run in runs)


@dataclass
class InlineView(RewritePattern):
    """Inline a view into each of its readers that can take it, and erase it if none is left."""

    only_into_views: bool
    is_cpu: bool = False

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        # A `Producer` is a kernel that can be inlined, and a view is a small kernel that does no arithmetic.
        view = Producer.match(op)
        if view is None or not is_view(op):
            return
        for read in view.readers():
            consumer = read.kernel
            # A kernel has `block` sizes once it is scheduled, and is then left alone.
            if consumer.block or not view.keeps_indices_small(read):
                continue
            if self.only_into_views:
                if is_view(consumer):
                    view.inline([read], rewriter)
            elif _suits_contraction(view, read, self.is_cpu):
                view.inline([read], rewriter)
                simplify_kernel(consumer, rewriter)
        view.erase_if_unused(rewriter)


class SimplifyKernel(RewritePattern):
    """Simplify the indices, axes and guards of a kernel that has no schedule yet."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        if not op.block:
            simplify_indices(op)
            simplify_kernel(op, rewriter)


@dataclass(frozen=True)
class FuseKernels(Pass):
    """The `fuse-kernels` pass."""

    name = "fuse-kernels"
    level = LAYOUT
    target: str = "host"

    def run(self, module: ModuleOp) -> None:
        is_cpu = not find_target(self.target).multiprocessors
        # Chains of views are composed first, since half of a chain can look worse than the whole.
        rewrite(module, [InlineView(only_into_views=True)], repeat=False)
        rewrite(module, [SimplifyKernel()], repeat=False)

        # The walk goes backwards, so that a diamond's branches are fused before its source is visited.
        constants = Constants(module)
        patterns = [
            InlineView(only_into_views=False, is_cpu=is_cpu),
            InlineElementwise(constants),
            AttachEpilogue(constants),
            NestBlockSums(constants),
        ]
        rewrite(module, patterns, repeat=False, reverse=True)

        # Concats come last, or they would take in ops that could have been epilogues.
        # A GPU may run a scatter on one thread of many thousands, so there a scatter gets no extra work.
        into_stages = InlineElementwise(constants, into_concats=True, into_scatters=is_cpu)
        rewrite(module, [into_stages], repeat=False, reverse=True)
        rewrite(module, [DeduplicateReads()], repeat=False)

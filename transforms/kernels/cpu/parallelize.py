"""Divides each kernel that has enough work into tasks for the thread pool.

    kernel [N:4096, F:64] vector 32   becomes   kernel [N:4096, F:64] block [223, 64] vector 32 parallel

A task is a block of the kernel's own axes, so no sum is shared between threads, and its size never depends on
the number of threads. Results are therefore the same bits on any number of threads. The input and the output
are at the layout level.
"""

import math
from dataclasses import dataclass
from itertools import chain, repeat

from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import kernels
from ngraph.dialects.attributes import IndicesAttr
from ngraph.dialects.symbolic.lengths import product, size_hint, symbols
from ngraph.dialects.walking import ops_of
from ngraph.support.targets import Target, find_cpu
from ngraph.transforms.kernels.analysis.costs import CostModel
from ngraph.transforms.rewriting import LAYOUT, Pass, rewrite

TASK_INSTRUCTIONS = 8_000
"""The work in one task: about a microsecond, against the tens of nanoseconds that it takes to claim it."""
MIN_PARALLEL_INSTRUCTIONS = 4 * TASK_INSTRUCTIONS
"""The least work for which it pays to wake other threads."""


@dataclass
class ParallelizeKernel(RewritePattern):
    """Mark a kernel as parallel if it is large or of dynamic size, and give it blocks if it has none."""

    target: Target

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        # A kernel of one point has nothing to divide.
        if not op.axes.data:
            return
        work = _estimate_instructions(op, self.target)
        is_dynamic = bool(symbols(loop.volume for loop in ops_of(kernels.Loop, op)))
        if work < MIN_PARALLEL_INSTRUCTIONS and not is_dynamic:
            return
        # Contractions and attention got their blocks when they were tiled or fused.
        if not op.block:
            work_per_point = max(work, 1) / max(size_hint(op.volume), 1)
            op.block = IndicesAttr(_block_sizes(op, work_per_point))
        op.parallel = UnitAttr()
        rewriter.notify_op_modified(op)


def _estimate_instructions(kernel: kernels.KernelOp, target: Target) -> float:
    model = CostModel(kernel, target)
    if not kernel.tile:
        return model.scheduled_cost(kernel)
    # A microkernel runs one multiply-add for each register of products.
    products = kernel.volume * product(stage.volume for stage in kernel.stages())
    return size_hint(products) / model.register_lanes


def _block_sizes(kernel: kernels.KernelOp, work_per_point: float) -> tuple[int, ...]:
    """Return a block size for each axis, growing the block from the innermost axis until it fills a task."""
    sizes: list[int] = []
    work = work_per_point  # This is the work in a block of the axes that have been sized so far.
    # The innermost axis must be cut into whole vectors, and the next into whole strips.
    granules = chain([kernel.width, kernel.strip_length], repeat(1))
    for (_, length), granule in zip(reversed(kernel.axes.data), granules, strict=False):
        size = math.ceil(TASK_INSTRUCTIONS / work / granule) * granule
        if isinstance(length, int) and length < 2 * size:
            size = max(length, 1)  # An axis too short for two whole blocks is not cut.
        sizes.append(size)
        work *= max(min(size, size_hint(length)), 1)
    return tuple(reversed(sizes))


@dataclass(frozen=True)
class Parallelize(Pass):
    """The `parallelize` pass."""

    name = "parallelize"
    level = LAYOUT
    target: str = "host"

    def run(self, module: ModuleOp) -> None:
        rewrite(module, [ParallelizeKernel(find_cpu(self.target))], repeat=False)

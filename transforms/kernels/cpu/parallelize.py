"""Divides each kernel that is worth it into tasks for the thread pool. Layout level in and out.

Tasks are blocks of the kernel's own axes, so no sum is shared between threads, and their size never
depends on the thread count. So results are the same bits on any number of threads.
"""

import math
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import kernels
from ngraph.dialects.attributes import IndicesAttr
from ngraph.dialects.symbolic.lengths import product, size_hint, symbols
from ngraph.support.targets import Target, find_cpu
from ngraph.transforms.kernels.analysis.costs import CostModel
from ngraph.transforms.rewriting import LAYOUT, Pass, rewrite

TASK = 8_000
"""Instructions in a task: about a microsecond, beside tens of nanoseconds to claim it."""
WORTH_WAKING = 4 * TASK


@dataclass
class DivideKernel(RewritePattern):
    target: Target

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        model = CostModel(op, self.target)
        if op.tile:
            work = (
                size_hint(op.volume * product(stage.volume for stage in op.stages())) / model.register_lanes
            )
        else:
            work = model.as_scheduled(op)
        may_grow = symbols(loop.volume for loop in (op, *op.stages()))
        if not op.axes.data or (work < WORTH_WAKING and not may_grow):
            return
        if not op.block:
            op.block = IndicesAttr(_blocks(op, max(work, 1) / max(size_hint(op.volume), 1)))
        op.parallel = UnitAttr()
        rewriter.notify_op_modified(op)


def _blocks(kernel: kernels.KernelOp, work: float) -> tuple[int, ...]:
    """From the innermost axis outwards, take points until a block holds a task's worth of work."""
    sizes: list[int] = []
    for _, length in reversed(kernel.axes.data):
        unit = 1 if sizes else kernel.width
        size = math.ceil(TASK / work / unit) * unit
        if isinstance(length, int) and length < 2 * size:
            size = max(length, 1)
        sizes.append(size)
        work *= max(min(size, size_hint(length)), 1)
    return tuple(reversed(sizes))


@dataclass(frozen=True)
class Parallelize(Pass):
    name = "parallelize"
    level = LAYOUT
    target: str = "host"

    def run(self, module: ModuleOp) -> None:
        rewrite(module, [DivideKernel(find_cpu(self.target))], repeat=False)

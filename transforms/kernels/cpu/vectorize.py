"""Chooses which axis of each kernel runs in vector lanes, and how wide. Layout level in and out.

Either one of the kernel's own axes, so that its stages run on whole vectors (pooling, depthwise
convolution), or one axis of each stage (sums along a row). A width of several registers keeps
independent sums in flight. The chosen axis is moved last. A tiled contraction's epilogue runs along
its columns.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import kernels
from ngraph.dialects.attributes import LengthAttr
from ngraph.dialects.walking import ops_of
from ngraph.support.targets import Target, find_cpu
from ngraph.transforms.kernels.analysis.costs import CostModel, Lanes
from ngraph.transforms.rewriting import LAYOUT, Pass, rewrite

CODE_SIZE_BIAS = 0.03
"""Each further register of width must gain this share, since it costs compile time."""


def _parts_scatters(loop: kernels.Loop, axis: str) -> bool:
    """Whether each lane would scatter by a row of indices of its own. Rows go quicker one at a time."""
    lookups = (op for stage in ops_of(kernels.StageOp, loop) if stage.serial for op in stage.body.ops)
    reads = (x.owner for op in lookups if isinstance(op, kernels.LookupOp) for x in op.positions)
    return any(isinstance(read, kernels.ReadOp) and read.distance(axis) > 1 for read in reads)


def _best_lanes(loop: kernels.Loop, model: CostModel) -> Lanes | None:
    """The cheapest vector for a loop, if one beats the schedule that its body has now."""
    best, lowest = None, model.loop(loop, None)
    is_unrolled = any(isinstance(op, kernels.MixOp) for op in loop.body.ops)
    for axis in (axis for axis in reversed(loop.lengths) if not _parts_scatters(loop, axis)):
        for registers in (1, 2, 4)[: 2 if is_unrolled else 3]:
            lanes = model.lanes(axis, registers * model.register_lanes)
            if (cost := model.loop(loop, lanes) * (1 + CODE_SIZE_BIAS * registers)) < lowest:
                best, lowest = lanes, cost
    return best


@dataclass
class VectorizeKernel(RewritePattern):
    target: Target

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        model = CostModel(op, self.target)
        if op.tile:
            op.vector = LengthAttr(min(op.tile_sizes[1], 2 * model.register_lanes))
        elif not op.block:
            loops: list[kernels.Loop] = [*(stage for stage in reversed(op.stages()) if not stage.serial), op]
            for loop in loops:  # Inner ones first, so that each is judged against the best inside it.
                if lanes := _best_lanes(loop, model):
                    for inner in loop.walk():
                        inner.properties.pop("vector", None)
                    lengths = loop.lengths
                    lengths[lanes.axis] = lengths.pop(lanes.axis)
                    loop.set_axes(lengths)
                    loop.vector = LengthAttr(lanes.width)
        rewriter.notify_op_modified(op)


@dataclass(frozen=True)
class Vectorize(Pass):
    name = "vectorize"
    level = LAYOUT
    target: str = "host"

    def run(self, module: ModuleOp) -> None:
        rewrite(module, [VectorizeKernel(find_cpu(self.target))], repeat=False)

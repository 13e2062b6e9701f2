"""Chooses which axis of each kernel runs in vector lanes, and how wide the vectors are.

    kernel [K:64] { stage [N:512] sum x[N, K] }    becomes    kernel [K:64] vector 32 { stage [N:512] ... }
    kernel [N:512] { stage [K:64] sum x[N, K] }    becomes    kernel [N:512] { stage [K:64] vector 32 ... }

The axis is either one of the kernel's own, so that its stages work on whole vectors (pooling, depthwise
convolution), or one of each stage (sums along a row). The chosen axis is moved last. A vector of several
registers keeps independent sums in flight. A tiled contraction's epilogue runs along its columns.

The input and the output are at the layout level.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import kernels
from ngraph.dialects.attributes import LengthAttr
from ngraph.dialects.walking import ops_of
from ngraph.support.targets import Target, find_cpu
from ngraph.transforms.kernels.analysis.costs import CostModel, Lanes, epilogue_width
from ngraph.transforms.kernels.editing import reorder_axes
from ngraph.transforms.rewriting import LAYOUT, Pass, rewrite

REGISTERS_PER_VECTOR = (1, 2, 4)
"""The vector widths to try, in machine registers."""
REGISTERS_PER_MIX_VECTOR = (1, 2)
"""The widths to try around a `kernels.mix`, which is unrolled into much code."""
CODE_SIZE_BIAS = 0.03
"""The share of a loop's cost that each register of width must save, since wider code compiles more slowly."""


def _gives_each_lane_its_own_indices(loop: kernels.Loop, axis: str) -> bool:
    """Tell whether vectorizing an axis would make each lane scatter by a different row of indices.

    Such rows are faster one at a time. A scatter is a `kernels.lookup` in a serial stage, and a stride above
    1 in the read of its positions means that neighbouring lanes are in different rows.
    """
    for stage in ops_of(kernels.StageOp, loop):
        if not stage.serial:
            continue
        lookups = [op for op in stage.body.ops if isinstance(op, kernels.LookupOp)]
        sources = [position.owner for lookup in lookups for position in lookup.positions]
        if any(isinstance(source, kernels.ReadOp) and source.stride_hint(axis) > 1 for source in sources):
            return True
    return False


def _best_lanes(loop: kernels.Loop, model: CostModel) -> Lanes | None:
    """Return the cheapest way to vectorize a loop, or None if none beats its stages' present schedules."""
    has_mix = any(isinstance(op, kernels.MixOp) for op in loop.body.ops)
    widths = REGISTERS_PER_MIX_VECTOR if has_mix else REGISTERS_PER_VECTOR
    best = None
    best_cost = model.serial_cost(loop)
    for axis in reversed(loop.lengths):
        if _gives_each_lane_its_own_indices(loop, axis):
            continue
        for registers in widths:
            lanes = model.lanes(axis, registers * model.register_lanes)
            cost = model.vector_cost(loop, lanes) * (1 + CODE_SIZE_BIAS * registers)
            if cost < best_cost:
                best = lanes
                best_cost = cost
    return best


def _set_vector(loop: kernels.Loop, lanes: Lanes) -> None:
    """Vectorize a loop, and undo the vectorization of those inside it, since vector loops do not nest."""
    for inner in loop.walk():
        inner.properties.pop("vector", None)
    other_axes = [name for name in loop.lengths if name != lanes.axis]
    reorder_axes(loop, [*other_axes, lanes.axis])
    loop.vector = LengthAttr(lanes.width)


@dataclass
class VectorizeKernel(RewritePattern):
    """Give a kernel, or its stages, the vector schedule that the cost model prefers."""

    target: Target

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        model = CostModel(op, self.target)
        if op.tile:
            op.vector = LengthAttr(epilogue_width(op, model.register_lanes))
        elif not op.block:  # A kernel with blocks, such as flash attention, is already scheduled.
            # Inner loops go first, so that each loop is compared with the best schedule of those inside it.
            # A serial stage is left out, since its iterations may depend on each other.
            stages = [stage for stage in reversed(op.stages()) if not stage.serial]
            for loop in (*stages, op):
                if lanes := _best_lanes(loop, model):
                    _set_vector(loop, lanes)
        rewriter.notify_op_modified(op)


@dataclass(frozen=True)
class Vectorize(Pass):
    """The `vectorize` pass."""

    name = "vectorize"
    level = LAYOUT
    target: str = "host"

    def run(self, module: ModuleOp) -> None:
        rewrite(module, [VectorizeKernel(find_cpu(self.target))], repeat=False)

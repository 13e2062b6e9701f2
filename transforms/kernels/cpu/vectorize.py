"""Chooses which axis of each kernel runs in vector lanes, and how wide the vectors are.

    kernel [K:64] { stage [N:512] sum x[N, K] }    becomes    kernel [K:64] vector 64 { stage [N:512] ... }
    kernel [N:512] { stage [K:64] sum x[N, K] }    becomes    kernel [N:512] { stage [K:64] vector 32 ... }

The axis is either one of the kernel's own, so that its stages work on whole vectors (pooling, depthwise
convolution), or one of each stage (sums along a row). The chosen axis is moved last. A vector of several
registers keeps independent sums in flight. A tiled contraction's epilogue runs along its columns.

A kernel that reads across the direction in which it writes may take two axes in squares, and `transposes`
them in registers. A sliding window is unrolled along the axis that it slides on, so that neighbours share
loads.

The input and the output are at the layout level.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import kernels
from ngraph.dialects.attributes import LengthAttr
from ngraph.dialects.symbolic.lengths import ceildiv, size_hint, stride
from ngraph.dialects.walking import ops_of
from ngraph.support.targets import Target, find_cpu
from ngraph.transforms.kernels.analysis.batches import without_batches
from ngraph.transforms.kernels.analysis.costs import (
    CostModel,
    Lanes,
    epilogue_width,
    is_fraction_of_vector,
    walks_down_columns,
)
from ngraph.transforms.kernels.analysis.register_blocks import (
    MAX_UNROLLED_TAPS,
    sliding_tap,
    transposed_reads,
    window_of,
)
from ngraph.transforms.kernels.editing import merge_axes, reorder_axes
from ngraph.transforms.rewriting import LAYOUT, Pass, rewrite

REGISTERS_PER_VECTOR = (1, 2, 4)
"""The vector widths to try, in machine registers."""
REGISTERS_PER_COLUMN_VECTOR = (1, 2, 4, 8)
"""The widths to try around a stage that takes one vector from each row, and so should take a long one."""
REGISTERS_PER_MIX_VECTOR = (1, 2)
"""The widths to try around a `kernels.mix`, which is unrolled into much code."""
MAX_STRIP = 8
"""The most positions at which a window is computed together."""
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
    axes = without_batches(loop, loop.lengths) if isinstance(loop, kernels.KernelOp) else list(loop.lengths)
    for axis in reversed(axes):
        if _gives_each_lane_its_own_indices(loop, axis):
            continue
        is_column = any(walks_down_columns(stage, axis) for stage in ops_of(kernels.StageOp, loop))
        for registers in REGISTERS_PER_COLUMN_VECTOR if is_column and not has_mix else widths:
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


def _try_squares(kernel: kernels.KernelOp, model: CostModel) -> None:
    """Have a kernel transpose its reads in registers, if that beats its present schedule."""
    if kernel.stages():
        return
    axes = without_batches(kernel, kernel.lengths)
    columns = [x for x in axes if any(stride(write.offset, x) == 1 for write in kernel.writes())]
    pairs = [(row, column) for column in columns for row in axes if transposed_reads(kernel, row, column)]
    best = min(pairs, key=lambda pair: model.transposing_cost(kernel, *pair), default=None)
    if best and model.transposing_cost(kernel, *best) < model.scheduled_cost(kernel):
        reorder_axes(kernel, [*(name for name in kernel.lengths if name not in best), *best])
        kernel.vector = LengthAttr(model.register_lanes)
        kernel.transposes = UnitAttr()


def _try_short_axis_in_lanes(kernel: kernels.KernelOp, model: CostModel) -> None:
    """Fill the lanes with a short axis and the next one together, if that beats the present schedule.

    Repeating each pixel is then a shuffle of what is read, and the writes are whole vectors.
    """
    writes = kernel.writes()
    if len(writes) != 1 or kernel.stages():
        return
    by_stride = {stride(writes[0].offset, name): name for name in kernel.lengths}
    inner = by_stride.get(1)
    if inner is None or not is_fraction_of_vector(kernel.lengths[inner], model.register_lanes):
        return
    outer = by_stride.get(kernel.lengths[inner])
    if outer is None:
        return
    trial = kernel.clone()
    merge_axes(trial, outer, inner)
    trial.vector = trial.transposes = None
    lanes = _best_lanes(trial, model)
    is_better = lanes and model.vector_cost(trial, lanes) < model.scheduled_cost(kernel)
    trial.drop_all_references()
    if lanes and is_better:
        merge_axes(kernel, outer, inner)
        kernel.transposes = None
        _set_vector(kernel, lanes)


def _try_strips(kernel: kernels.KernelOp, model: CostModel, target: Target) -> None:
    """Unroll a vectorized window along the axis that it slides on, as far as the registers allow."""
    stage = window_of(kernel)
    if stage is None or not kernel.vector:
        return
    *outer_axes, lane_axis = kernel.lengths
    row = next((name for name in reversed(outer_axes) if sliding_tap(stage, name)), None)
    if row is None or kernel.lengths[row] in (0, 1):
        return
    tap = sliding_tap(stage, row)
    assert tap is not None
    taps = size_hint(stage.lengths[tap])
    # Beside its totals, a strip holds a weight and an input for each tap.
    operands = 2 * taps if taps <= MAX_UNROLLED_TAPS else 2
    is_wide = 2 * (MAX_STRIP + operands) <= target.vector_registers
    is_wide &= kernel.lengths[lane_axis] % (2 * model.register_lanes) == 0
    kernel.vector = LengthAttr(min(kernel.width, model.register_lanes * (1 + is_wide)))
    length = kernel.lengths[row]
    kernel.unroll = LengthAttr(
        ceildiv(length, ceildiv(length, MAX_STRIP)) if isinstance(length, int) else MAX_STRIP - 1
    )
    reorder_axes(kernel, [*(name for name in outer_axes if name != row), row, lane_axis])
    reorder_axes(stage, sorted(stage.lengths, key=lambda name: name == tap))


@dataclass
class VectorizeKernel(RewritePattern):
    """Give a kernel, or its stages, the vector schedule that the cost model prefers."""

    target: Target

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        model = CostModel(op, self.target)
        if op.tile:
            op.vector = LengthAttr(epilogue_width(op, model.register_lanes))
        elif not op.block and not op.sort:  # Flash attention has blocks, and a sort has vectors of its own.
            # Inner loops go first, so that each loop is compared with the best schedule of those inside it.
            # A serial stage is left out, since its iterations may depend on each other.
            stages = [stage for stage in reversed(op.stages()) if not stage.serial]
            for loop in (*stages, op):
                if lanes := _best_lanes(loop, model):
                    _set_vector(loop, lanes)
            _try_squares(op, model)
            _try_short_axis_in_lanes(op, model)
            _try_strips(op, model, self.target)
        rewriter.notify_op_modified(op)


@dataclass(frozen=True)
class Vectorize(Pass):
    """The `vectorize` pass."""

    name = "vectorize"
    level = LAYOUT
    target: str = "host"

    def run(self, module: ModuleOp) -> None:
        rewrite(module, [VectorizeKernel(find_cpu(self.target))], repeat=False)

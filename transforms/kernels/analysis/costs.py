"""A cost model that estimates how many instructions a kernel runs under a vector schedule.

The estimates are rough. They serve only to compare schedules, and to choose the size of a task.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from xdsl.ir import Operation, SSAValue

from ngraph.dialects import kernels, scalars
from ngraph.dialects.symbolic.lengths import Length, ceildiv, names, size_hint, stride
from ngraph.dialects.symbolic.ranges import lane_offsets
from ngraph.support.dtypes import F32, F64
from ngraph.support.targets import Target
from ngraph.transforms.kernels.analysis.axes import volume_hint
from ngraph.transforms.kernels.analysis.register_blocks import transposed_reads

LATENCY = 10
"""The instructions that could have run while one operation waits for the result of the one before."""
POLYNOMIAL_COSTS = range(16, 64)
"""The costs that mark a function as a polynomial, such as `exp`, in which each step waits for the last."""
LOOP_OVERHEAD = 2
"""The increment and the branch of one iteration."""
BOUNDS_CHECK = 4
"""The comparisons and the branch of a guard or a lookup."""
PER_MIXED_VALUE = 5
"""The arithmetic that a mix, a softmax or a sort does on each value of its body.

A mix is a small, unrolled linear transform, such as Winograd's.
"""
PER_GATHERED_LANE = 2
"""The cost for each lane of a vector read that is not contiguous."""
PER_SCATTERED_LANE = 3
"""The cost for each lane of a vector write that is not contiguous."""
PER_TRANSPOSED_VECTOR = 8
"""The shuffles and the spills for each vector of a read that is transposed in registers."""
MAX_NEARBY_VECTORS = 4
"""The most vectors over which a CPU's access may be spread, and still be done by shuffles."""
MANY_ROWS = 64
"""The length from which a stage that walks down a column of vectors finds no row in the cache."""
PER_DISTANT_ROW = 30
"""The wait for each row of such a column, however wide its vector is."""
MASKED_ITERATION = 1.5
"""The cost of a loop's last, partial vector, in whole iterations."""


def op_cost(op: kernels.BodyOp) -> int:
    """Return the instructions that an op takes for one register of elements, not counting its body."""
    if isinstance(op, kernels.ApplyOp):
        # A bitcast only reinterprets a register.
        return 0 if op.function.data == "bitcast" else scalars.FUNCTIONS[op.function.data].cost
    if isinstance(op, kernels.GuardOp | kernels.LookupOp):
        return BOUNDS_CHECK
    if isinstance(op, kernels.AccessOp | kernels.IndexOp | kernels.PickOp):
        return 1
    return 0


def non_contiguous_lane_cost(access: kernels.AccessOp) -> int:
    """Return the cost for each lane of an access that is a gather or a scatter."""
    return PER_GATHERED_LANE if isinstance(access, kernels.ReadOp) else PER_SCATTERED_LANE


def are_nearby(offsets: Sequence[int]) -> bool:
    """Tell whether the elements of some lanes lie close enough for one wide access and a shuffle."""
    return max(offsets) - min(offsets) < MAX_NEARBY_VECTORS * len(offsets)


def shuffled_cost(offset: Length, axis: str, width: int) -> int | None:
    """Return a CPU's cost for each register of an access, or None if it must be a gather or a scatter."""
    if stride(offset, axis) == 1:
        return 1
    offsets = lane_offsets(offset, axis, width)
    if offsets is None or not are_nearby(offsets):
        return None
    return 1 if offsets == tuple(range(width)) else 2 * ((max(offsets) - min(offsets)) // width + 1)


def walks_down_columns(loop: kernels.Loop, lane_axis: str) -> bool:
    """Tell whether a loop inside a vectorized one takes one vector from each of many rows in turn."""
    if lane_axis in loop.lengths or size_hint(loop.volume) < MANY_ROWS:
        return False
    accesses = [op for op in kernels.ops_within(loop) if isinstance(op, kernels.AccessOp)]
    steps = [
        op.stride_hint(name) for op in accesses if stride(op.offset, lane_axis) == 1 for name in loop.lengths
    ]
    return any(step >= MANY_ROWS for step in steps)


def is_fraction_of_vector(length: Length, lanes: int) -> bool:
    """Tell whether a vector would hold an axis a whole number of times, and at least twice."""
    return isinstance(length, int) and 1 < length < lanes and lanes % length == 0


def epilogue_width(kernel: kernels.KernelOp, register_lanes: int) -> int:
    """Return the vector width of a tiled kernel's epilogue: a row of the tile, but at most two registers."""
    _, tile_columns = kernel.tile_sizes
    return min(tile_columns, 2 * register_lanes)


@dataclass
class Lanes:
    """A vectorization of one axis, with a divergence analysis of the ops that it has visited so far."""

    axis: str
    width: int
    """The elements in one vector."""
    registers: int
    """The machine registers that one vector takes."""
    shuffles: bool = False
    """Whether nearby elements are moved by shuffles, as on a CPU."""
    transposed: Collection[Operation] = ()
    """The reads that are transposed in registers."""
    varying_values: set[SSAValue] = field(default_factory=set)
    """The values that differ from lane to lane."""
    varying_lookups: set[str] = field(default_factory=set)
    """The axes that a `kernels.lookup` binds to a different position in each lane."""

    def visit(self, op: kernels.BodyOp) -> int:
        """Record whether an op varies between lanes, and return its cost. Visit ops in program order."""
        used_axes = {name for index in op.indices() for name in names(index)}
        uses_varying_lookup = not used_axes.isdisjoint(self.varying_lookups)
        has_varying_operand = not self.varying_values.isdisjoint(op.operands)
        # An op with a body is assumed to vary, since its body has not been visited yet.
        varies = uses_varying_lookup or has_varying_operand or self.axis in used_axes or bool(op.regions)
        cost = op_cost(op)
        if not varies:
            return cost

        self.varying_values.update(op.results)
        if isinstance(op, kernels.LookupOp) and has_varying_operand:
            self.varying_lookups.update(op.lengths)

        # An access that is not contiguous across the lanes is a gather or a scatter.
        if isinstance(op, kernels.AccessOp) and (uses_varying_lookup or stride(op.offset, self.axis) != 1):
            if op in self.transposed:
                return PER_TRANSPOSED_VECTOR
            can_shuffle = self.shuffles and not uses_varying_lookup
            shuffled = shuffled_cost(op.offset, self.axis, self.width) if can_shuffle else None
            return shuffled * self.registers if shuffled else self.width * non_contiguous_lane_cost(op)
        if isinstance(op, kernels.GuardOp | kernels.LookupOp) and self.axis not in used_axes:
            return cost  # One test serves the whole vector.
        if self.registers == 1 and cost in POLYNOMIAL_COSTS:
            return cost + LATENCY  # There is no second register whose work could hide the waits.
        return cost * self.registers


class CostModel:
    """The cost of one kernel's loops on one target."""

    def __init__(self, kernel: kernels.KernelOp, target: Target) -> None:
        dtypes = {kernels.dtype_of(result) for op in kernel.body_ops() for result in op.results}
        # Narrow types get as many lanes as f32, and 64-bit indices beside f32 values do not halve the lanes.
        is_64_bit = F32 not in dtypes and any(dtype.itemsize >= F64.itemsize for dtype in dtypes)
        self.register_lanes = target.lanes(F64 if is_64_bit else F32)
        self.is_for_cpu = not target.multiprocessors

    def lanes(self, axis: str, width: int) -> Lanes:
        """Return a fresh vectorization of an axis at a width."""
        return Lanes(axis, width, max(width // self.register_lanes, 1), shuffles=self.is_for_cpu)

    def scheduled_cost(self, loop: kernels.Loop) -> float:
        """Return the cost of a loop with the vector schedule that it has now."""
        if not loop.vector:
            return self.serial_cost(loop)
        if isinstance(loop, kernels.KernelOp) and loop.transposes:
            row, column = list(loop.lengths)[-2:]
            return self.transposing_cost(loop, row, column)
        return self.vector_cost(loop, self.lanes(loop.axes.data[-1].name, loop.width))

    def transposing_cost(self, kernel: kernels.KernelOp, row: str, column: str) -> float:
        """Return the cost of a kernel that takes two of its axes in squares."""
        lanes = self.lanes(column, self.register_lanes)
        lanes.transposed = {each for op in transposed_reads(kernel, row, column) for each in op.walk()}
        rows = max(size_hint(kernel.lengths[row]), 1)
        return self.vector_cost(kernel, lanes) * ceildiv(rows, lanes.width) * lanes.width / rows

    def serial_cost(self, loop: kernels.Loop, outer_lanes: Lanes | None = None) -> float:
        """Return the cost of a loop that takes one point at a time, perhaps inside a vectorized loop."""
        return size_hint(loop.volume) * self._iteration_cost(loop, outer_lanes)

    def vector_cost(self, loop: kernels.Loop, lanes: Lanes) -> float:
        """Return the cost of a loop that is vectorized along one of its own axes."""
        length = loop.lengths[lanes.axis]
        whole_vectors, remainder = divmod(size_hint(length), lanes.width)
        iterations: float = whole_vectors
        if remainder or not isinstance(length, int):
            iterations += MASKED_ITERATION
        repeats = volume_hint(loop, [name for name in loop.lengths if name != lanes.axis])
        cost = repeats * iterations * self._iteration_cost(loop, lanes)
        if _is_reduction(loop):
            cost += LATENCY + lanes.width // 2  # The lanes are combined into one total at the end.
        return cost

    def _iteration_cost(self, loop: kernels.Loop, lanes: Lanes | None) -> float:
        cost = self._body_cost(loop, lanes) + LOOP_OVERHEAD
        if lanes and self.is_for_cpu and walks_down_columns(loop, lanes.axis):
            cost += PER_DISTANT_ROW
        if _is_reduction(loop):
            # Each register has an accumulator to update, which waits for the previous iteration's update.
            return max(cost + _registers(lanes), LATENCY)
        return cost

    def _body_cost(self, owner: kernels.Loop | kernels.BodyOp, lanes: Lanes | None) -> float:
        """Return the cost of running an op's body once. A fallback's body is so rare that it is free."""
        total = 0.0
        for op in owner.regions[0].ops:
            assert isinstance(op, kernels.BodyOp)
            total += lanes.visit(op) if lanes else op_cost(op)
            if isinstance(op, kernels.StageOp):
                # Vector loops do not nest, so a stage keeps its own schedule only outside one.
                total += self.serial_cost(op, lanes) if lanes else self.scheduled_cost(op)
            elif isinstance(op, kernels.MixOp | kernels.SoftmaxOp | kernels.SortOp):
                per_value = self._body_cost(op, lanes) + PER_MIXED_VALUE * _registers(lanes)
                total += size_hint(op.volume) * per_value
            elif op.regions and not isinstance(op, kernels.FallbackOp):
                total += self._body_cost(op, lanes)
        return total


def _is_reduction(loop: kernels.Loop) -> bool:
    return isinstance(loop, kernels.StageOp) and bool(loop.results)


def _registers(lanes: Lanes | None) -> int:
    return lanes.registers if lanes else 1

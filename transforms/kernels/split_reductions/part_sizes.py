"""The cost models of split-K, which decide whether to split a reduction and how many terms a part takes."""

import math
from typing import NamedTuple

from ngraph.dialects import kernels
from ngraph.dialects.symbolic.lengths import Length, size_hint, symbols
from ngraph.support.targets import Target
from ngraph.transforms.kernels.analysis.axes import volume_hint
from ngraph.transforms.kernels.analysis.constants import Constants
from ngraph.transforms.kernels.analysis.contractions import Contraction
from ngraph.transforms.kernels.gpu.tile_sizes import MEDIUM_SIDE, is_worth_tiling

MIN_PARTS = 4
"""The fewest parts that repay a second kernel."""

CPU_FEW_POINTS = 256
"""The number of a kernel's points up to which there are too few to share between threads."""
CPU_TASK_TERMS = 2**15
"""The terms, over all of a kernel's points, that make one part worth a task."""
CPU_MIN_PART = 320
"""The fewest terms in a part. A contraction's operands stay in cache at this depth."""
CPU_DEEP_RATIO = 4
"""How many times longer than both its sides a contraction's sum must be, to be split for the cache's sake."""
CPU_READS_PER_PARTIAL = 2
"""The fewest input elements for each partial sum, so that the partial sums add little memory traffic."""

GPU_THREADS_TO_FILL = 512
"""The threads that keep one multiprocessor busy."""
GPU_TARGET_OCCUPANCY = 2
"""How many times over the parts should fill the GPU."""
GPU_MIN_TILED_PART = 256
"""The fewest terms in a part of a tiled contraction."""
GPU_MAX_TILED_PART = 2**12
"""The most terms in such a part, which one accumulator adds one after another."""
GPU_GROUP_THREADS = 256
"""The threads that `map-threads` is expected to give a reduction that they can share."""
GPU_MIN_GROUP_PART = 8192
"""The fewest terms in a part that a thread group shares."""
GPU_MIN_THREAD_PART = 32
"""The fewest terms in a part that one thread reduces alone."""
GPU_FEW_POINTS = 8
"""The number of points below which a thread group shares a reduction, even one that is not contiguous."""
GPU_MIN_DYNAMIC_PART = 512
"""The fewest terms in a part of a reduction of dynamic length."""
GPU_IDLE_OCCUPANCY = 0.5
"""The occupancy below which a reduction of dynamic length is split."""


def cpu_part_size(stage: kernels.StageOp, constants: Constants) -> int | None:
    """Return how many terms each part of a reduction should take on a CPU, or None to leave it whole."""
    kernel = stage.kernel
    reads = [op for op in kernels.ops_within(stage) if isinstance(op, kernels.ReadOp)]
    # A kernel of dynamic size may have points enough, and its partial sums would grow with them.
    if symbols([kernel.volume]) or not reads:
        return None
    contraction = Contraction.match(kernel)
    if contraction and not contraction.is_plain:  # A part might cut through a group or a block.
        return None
    depth = size_hint(stage.volume)
    points = size_hint(kernel.volume)

    # A constant operand is packed ahead of the call, and streams well at any depth.
    reads_constant = any(read.tensor in constants for read in reads)
    if _is_deep_contraction(kernel) and not reads_constant:
        elements_read = sum(size_hint(kernels.type_of(read.tensor).size) for read in reads)
        # There will be `points * depth / size` partial sums, which this keeps few beside the elements read.
        wanted = CPU_READS_PER_PARTIAL * depth * points // max(elements_read, 1)
    elif points <= CPU_FEW_POINTS:
        wanted = CPU_TASK_TERMS // max(points, 1)
    else:
        return None
    size = max(wanted, CPU_MIN_PART)
    return size if depth >= MIN_PARTS * size else None


def _is_deep_contraction(kernel: kernels.KernelOp) -> bool:
    """Tell whether a kernel is a product that reuses an operand, and whose sum is far longer than its sides.

    A depthwise filter's gradient has one side of 1, but its taps all read the same elements.
    """
    contraction = Contraction.match(kernel)
    if contraction is None:
        return False
    groups = contraction.axis_groups()
    sides = [volume_hint(kernel, groups.rows), volume_hint(kernel, groups.columns)]
    reuses = min(sides) > 1 or (max(sides) > 1 and volume_hint(kernel, groups.batch) > 1)
    return reuses and size_hint(contraction.stage.volume) > CPU_DEEP_RATIO * max(sides)


class _GpuEstimate(NamedTuple):
    """What a reduction would do on a GPU if left whole, and the sizes of part that would suit it."""

    occupancy: float
    """The work that the kernel offers at once, as a share of what would fill the GPU."""
    min_part: int
    max_part: float = math.inf


def gpu_part_size(stage: kernels.StageOp, target: Target) -> int | None:
    """Return how many terms each part of a reduction should take on a GPU, or None to leave it whole."""
    kernel = stage.kernel
    contraction = Contraction.match(kernel)
    if contraction and is_worth_tiling(contraction):
        estimate = _estimate_tiled(contraction, target)
    else:
        estimate = _estimate_untiled(stage, target)

    depth = stage.volume
    # A dynamic length is split only if the GPU would be mostly idle, and the number of points is known.
    if not isinstance(depth, int):
        if estimate.occupancy >= GPU_IDLE_OCCUPANCY or symbols([kernel.volume]):
            return None
        return max(estimate.min_part, GPU_MIN_DYNAMIC_PART)

    size = estimate.max_part
    if 0 < estimate.occupancy < 1:
        # Cutting the sum into `depth / size` parts multiplies the occupancy by that number.
        size_to_fill = math.ceil(depth * estimate.occupancy / GPU_TARGET_OCCUPANCY)
        size = min(max(size_to_fill, estimate.min_part), estimate.max_part)
    return int(size) if depth >= MIN_PARTS * size else None


def _estimate_tiled(contraction: Contraction, target: Target) -> _GpuEstimate:
    """Estimate a contraction that will have one thread block for each tile of medium size."""
    kernel = contraction.stage.kernel
    if symbols([kernel.volume]):
        # The partial sums would grow with the dynamic dimension, and a large kernel needs no split.
        occupancy = 1.0
    else:
        batch, rows, columns = (volume_hint(kernel, axes) for axes in contraction.axis_groups())
        blocks = batch * math.ceil(rows / MEDIUM_SIDE) * math.ceil(columns / MEDIUM_SIDE)
        occupancy = blocks / target.multiprocessors
    return _GpuEstimate(occupancy, GPU_MIN_TILED_PART, GPU_MAX_TILED_PART)


def _estimate_untiled(stage: kernels.StageOp, target: Target) -> _GpuEstimate:
    """Estimate a reduction that will have either a thread group or a single thread for each point."""
    kernel = stage.kernel
    points = size_hint(kernel.volume)
    threads_to_fill = GPU_THREADS_TO_FILL * target.multiprocessors
    largest = max(kernel.reads(), key=lambda read: size_hint(kernels.type_of(read.tensor).size), default=None)
    is_contiguous = largest is None or any(largest.stride_hint(name) == 1 for name in stage.lengths)
    if is_contiguous or points < GPU_FEW_POINTS:
        return _GpuEstimate(points * GPU_GROUP_THREADS / threads_to_fill, GPU_MIN_GROUP_PART)
    return _GpuEstimate(points / threads_to_fill, GPU_MIN_THREAD_PART)


def round_part_size(length: Length, wanted: int) -> int:
    """Return a size near `wanted` that divides an axis, or else a power of two.

    Among the divisors within a factor of two, the one with the most factors of two wins, and then the least.
    Such a size fills whole vectors and tiles.
    """
    if isinstance(length, int):
        # The size is over half of `wanted`, except that 1, which divides anything, may stand in for 2.
        smallest = wanted // 2 + 1 if wanted > 2 else 1
        divisors = [size for size in range(smallest, 2 * wanted) if length % size == 0]
        if divisors:
            return max(divisors, key=lambda size: (_lowest_set_bit(size), -size))
    return floor_power_of_two(wanted)


def _lowest_set_bit(number: int) -> int:
    return number & -number


def floor_power_of_two(number: int) -> int:
    """Return the greatest power of two that is at most a positive number."""
    return 1 << (number.bit_length() - 1)

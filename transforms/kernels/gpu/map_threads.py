"""Maps each outlined kernel's work onto a GPU's threads.

    kernel [N:4096] { y[N] = -x[N] }          ->  kernel [N:4096] vector 4 threads 1 narrow { ... }
    kernel [N:64] { stage [K:512] sum ... }  ->  kernel [N:64] threads 32 { stage [K:512] vector 4 ... }

`threads` is the size of the thread group that works on each point of the kernel:

- With 1, a thread takes a point, or a vector of points, and runs its stages alone.
- With 32 or more, a warp or a block takes a point, and its threads share the iterations of each stage.
- A tiled contraction's group is the thread block that computes one tile.

The aim is that neighbouring threads touch neighbouring memory, so that their accesses coalesce. `narrow`
marks a kernel whose indices fit in 32 bits. The input and the output are at the layout level. The pass comes
after `merge-kernels`, since a kernel's alignment depends on all its launches.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects import func
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, ModuleOp, UnitAttr
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import kernels
from ngraph.dialects.attributes import IndicesAttr, LengthAttr
from ngraph.dialects.functions import UNALIGNED, is_entry
from ngraph.dialects.symbolic.lengths import Length, atoms_within, ceildiv, size_hint, terms, variable
from ngraph.dialects.symbolic.ranges import Ranges, bounds
from ngraph.support.targets import MAX_BLOCK_THREADS, WARP, WIDEST_ACCESS
from ngraph.transforms.kernels.analysis.contractions import Contraction
from ngraph.transforms.kernels.gpu.staging import (
    POSITION,
    Staging,
    block_threads,
    is_aligned_vector,
    step_depth,
    unaligned_buffers,
)
from ngraph.transforms.kernels.gpu.tile_sizes import MEDIUM_SIDE
from ngraph.transforms.rewriting import LAYOUT, Pass, rewrite

THREADS_TO_HIDE_LATENCY = 2**14
"""The number of threads that is enough to hide the latency of memory."""
MIN_SHARED_STAGE = 16
"""The fewest iterations of a stage that are worth sharing in a thread group."""
MAX_UNSHARED_STAGE = 128
"""The most iterations for one thread to run alone when there are few threads, if their accesses coalesce."""
MIN_COALESCED_POINTS = 8
"""The shortest last axis along which the accesses of neighbouring threads count as coalesced."""
BLOCK_GROUP = 256
"""The threads that share a reduction which is too long for a warp."""
MAX_WARP_STAGE = 1024
"""The most iterations of a reduction for one warp."""
MANY_WARPS = 4096
"""The number of points at which a warp for each keeps the GPU busy."""
MAX_WARP_STAGE_WITH_MANY = 4096
"""The most iterations of a reduction for one warp, if there are `MANY_WARPS` points."""
MIN_WARPS_FOR_DYNAMIC_STAGE = 256
"""The fewest points for which a stage of dynamic length gets a warp, and not a block."""
ROW_ELEMENTS_PER_THREAD = 16
"""Each thread's share of a row that is reduced and then normalised."""
VECTOR_WIDTHS = (8, 4, 2)
"""The numbers of elements that a thread may take at once, best first."""
MAX_LOADS_PER_THREAD = 10
"""The limit on a thread's loads in one step of a tile, as each holds an address and a value in registers."""
MAX_NARROW_INDEX = 2**29
"""The limit on a 32-bit index, which leaves room for the last block's threads that lie beyond the end."""


class MapKernel(RewritePattern):
    """Choose the thread group, the vector width and the index width of an outlined kernel."""

    def __init__(self, module: ModuleOp) -> None:
        self._launches: dict[str, list[kernels.LaunchOp]] = {}
        for op in module.walk():
            if isinstance(op, kernels.LaunchOp):
                self._launches.setdefault(op.callee.string_value(), []).append(op)

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        function = op.parent_op()
        # A kernel in an entry function is not outlined yet, and one with `threads` is already mapped.
        if not isinstance(function, func.FuncOp) or is_entry(function) or op.threads:
            return
        _mark_unaligned(function, self._launches.get(function.sym_name.data, []))
        unaligned = unaligned_buffers(function)

        contraction = Contraction.match(op) if op.tile else None
        if contraction:
            _shrink_tile_to_fit(contraction, unaligned)
            group_size = block_threads(op)
        else:
            group_size = _group_size(op)
            if group_size == 1:
                _vectorize(op, _max_kernel_width(op), unaligned)
            else:
                for stage in _parallel_stages(op):
                    # The width is limited so that every thread of the group still gets a vector.
                    _vectorize(stage, size_hint(stage.volume) // group_size, unaligned)
        op.threads = LengthAttr(group_size)
        op.narrow = UnitAttr() if _fits_32_bit_indices(op) else None
        rewriter.notify_op_modified(op)


def _mark_unaligned(function: func.FuncOp, launches: Sequence[kernels.LaunchOp]) -> None:
    """Mark the arguments that some launch may pass at an address which is not a multiple of 16 bytes.

    Every allocation is aligned, but the slot for one step of a loop's stacked result need not be.
    """
    positions = set()
    for launch in launches:
        for position, tensor in enumerate(launch.tensors):
            is_slot = isinstance(tensor.owner, kernels.SlotOp)
            # The slots lie end to end, so all are aligned only if the size of one is a multiple of 16 bytes.
            if is_slot and kernels.type_of(tensor).nbytes % WIDEST_ACCESS != 0:
                positions.add(position)
    if positions:
        function.arg_attrs = ArrayAttr(
            DictionaryAttr({UNALIGNED: UnitAttr()} if arg.index in positions else {}) for arg in function.args
        )


def _shrink_tile_to_fit(contraction: Contraction, unaligned: Sequence[SSAValue]) -> None:
    """Make a tile smaller if its operands come in so many narrow loads that registers would spill."""
    kernel = contraction.stage.kernel
    operands = (contraction.left, contraction.right)
    loads = 0
    for operand, axis, side in zip(operands, kernel.axes.data[-2:], kernel.tile_sizes, strict=True):
        # `staging.width` is the elements in each load of this operand into shared memory, and `step_depth` is
        # the terms of the sum that are loaded in one step.
        staging = Staging.of(operand, axis, contraction.stage, unaligned)
        loads += side * step_depth(kernel) // staging.width
    if loads > MAX_LOADS_PER_THREAD * block_threads(kernel):
        kernel.tile = IndicesAttr(tuple(min(side, MEDIUM_SIDE) for side in kernel.tile_sizes))


def _parallel_stages(kernel: kernels.KernelOp) -> list[kernels.StageOp]:
    """Return the top-level stages whose iterations a thread group can share."""
    return [op for op in kernel.body.ops if isinstance(op, kernels.StageOp) and not op.serial]


def _group_size(kernel: kernels.KernelOp) -> int:
    """Return how many threads should work on each point of an untiled kernel."""
    stages = _parallel_stages(kernel)
    if not stages:
        return 1
    longest = max(stages, key=lambda stage: size_hint(stage.volume))
    iterations = size_hint(longest.volume)
    points = size_hint(kernel.volume)
    if iterations < MIN_SHARED_STAGE:
        return 1
    if not isinstance(longest.volume, int):
        return WARP if points >= MIN_WARPS_FOR_DYNAMIC_STAGE else BLOCK_GROUP

    suits_single_threads = points >= THREADS_TO_HIDE_LATENCY or iterations <= MAX_UNSHARED_STAGE
    if suits_single_threads and _coalesces_across_points(kernel, longest):
        return 1

    has_reduction = any(stage.results for stage in stages)
    has_writing_stage = not all(stage.results for stage in stages)
    if has_reduction and has_writing_stage:
        # Each row is read again to normalise it, so the rows in flight must be few enough to stay in cache.
        threads = _next_power_of_two(ceildiv(iterations, ROW_ELEMENTS_PER_THREAD))
        return min(max(threads, WARP), MAX_BLOCK_THREADS)

    max_for_warp = MAX_WARP_STAGE_WITH_MANY if points >= MANY_WARPS else MAX_WARP_STAGE
    return WARP if iterations <= max_for_warp else BLOCK_GROUP


def _next_power_of_two(number: int) -> int:
    return 1 << (number - 1).bit_length()


def _coalesces_across_points(kernel: kernels.KernelOp, stage: kernels.StageOp) -> bool:
    """Tell whether threads that run a stage at neighbouring points touch neighbouring memory."""
    if not kernel.axes.data:
        return False
    axis, length = kernel.axes.data[-1]
    if size_hint(length) < MIN_COALESCED_POINTS:
        return False
    accesses = [op for op in kernels.ops_within(stage) if isinstance(op, kernels.AccessOp)]
    return all(access.stride_hint(axis) <= 1 for access in accesses)


def _max_kernel_width(kernel: kernels.KernelOp) -> int:
    """Return how many of a kernel's points each thread may take, so that enough threads are left."""
    # A kernel of dynamic size is assumed to have points to spare.
    if not isinstance(kernel.volume, int):
        return max(VECTOR_WIDTHS)
    min_threads = THREADS_TO_HIDE_LATENCY if kernel.stages() else WARP
    return kernel.volume // min_threads


def _vectorize(loop: kernels.Loop, max_width: int, unaligned: Sequence[SSAValue]) -> None:
    """Give each thread the longest run of a loop's last axis that some access can move in one instruction."""
    if not loop.axes.data:
        return
    axis, length = loop.axes.data[-1]
    accesses = [
        op
        for op in kernels.ops_within(loop)
        if isinstance(op, kernels.AccessOp) and op.tensor not in unaligned
    ]
    for width in VECTOR_WIDTHS:
        if width > min(max_width, size_hint(length)):
            continue
        # `POSITION` counts the elements along the direction to be vectorized, which here is just `axis`.
        for access in accesses:
            vector_bytes = width * kernels.dtype_of(access.tensor).itemsize
            if vector_bytes <= WIDEST_ACCESS and is_aligned_vector(access, {axis: variable(POSITION)}, width):
                loop.vector = LengthAttr(width)
                return


def _fits_32_bit_indices(kernel: kernels.KernelOp) -> bool:
    """Tell whether all of a kernel's index arithmetic provably fits in 32 bits."""
    # A looked-up position must be range-checked at its full width, and a dynamic dimension has no bound.
    if kernel.can_fail or kernels.symbols_in(kernel):
        return False
    if any(size_hint(loop.volume) >= MAX_NARROW_INDEX for loop in (kernel, *kernel.stages())):
        return False
    return all(_is_small(index, op.ranges()) for op in kernel.body_ops() for index in op.indices())


def _is_small(index: Length, ranges: Ranges) -> bool:
    """Tell whether an index, its subexpressions and their coefficients all stay below `MAX_NARROW_INDEX`."""
    subexpressions = [arg for atom in atoms_within(index) for arg in atom.args]
    for expression in (index, *subexpressions):
        extremes = bounds(expression, ranges)
        if extremes is None:
            return False
        coefficients = [coefficient for _, coefficient in terms(expression)]
        if any(abs(size_hint(number)) >= MAX_NARROW_INDEX for number in (*extremes, *coefficients)):
            return False
    return True


@dataclass(frozen=True)
class MapThreads(Pass):
    """The `map-threads` pass."""

    name = "map-threads"
    level = LAYOUT

    def run(self, module: ModuleOp) -> None:
        rewrite(module, [MapKernel(module)], repeat=False)

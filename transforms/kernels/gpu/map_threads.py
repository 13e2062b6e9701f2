"""Shares each outlined kernel's work among a GPU's threads. Layout level in and out.

    team 1       a thread takes a point, or a vector of them, and runs its stages alone
    team 32...   a warp or a block takes a point, and its threads share the steps of each stage

Either way, neighbouring threads should meet neighbouring memory. A tiled contraction's team is the block
that `tile-blocks` sized. It comes after `merge-kernels`, since it weighs every launch of a kernel.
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
from ngraph.dialects.symbolic.ranges import bounds
from ngraph.support.targets import MAX_BLOCK_THREADS, WARP, WIDEST_ACCESS
from ngraph.transforms.kernels.analysis.contractions import Contraction
from ngraph.transforms.kernels.gpu.staging import (
    Staging,
    block_threads,
    is_one_access,
    step_depth,
    unaligned_buffers,
)
from ngraph.transforms.rewriting import LAYOUT, Pass, rewrite

MANY_POINTS = 2**14
"""Enough threads to hide the latency of memory."""
SHORT_STAGE = 16
ROW_SHARE = 16
"""Elements for each thread, of a row that is reduced and then normalised."""
MAX_VECTOR = 8
MAX_LOADS = 10
"""In one step of a tile, for each thread, which keeps an address and a value in registers for each."""
NARROW = 2**29
"""Leaves room in 32 bits for the threads of a last block that lie beyond the end."""


class MapKernel(RewritePattern):
    def __init__(self, module: ModuleOp) -> None:
        self._launches: dict[str, list[kernels.LaunchOp]] = {}
        for op in module.walk():
            if isinstance(op, kernels.LaunchOp):
                self._launches.setdefault(op.callee.string_value(), []).append(op)

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        function = op.parent_op()
        if not isinstance(function, func.FuncOp) or is_entry(function) or op.team:
            return
        _mark_unaligned(function, self._launches.get(function.sym_name.data, []))
        unaligned = unaligned_buffers(function)
        if op.tile and (contraction := Contraction.match(op)):
            team = _fit_tile(contraction, unaligned)
        else:
            team = _team(op)
            stages = [
                stage for stage in op.body.ops if isinstance(stage, kernels.StageOp) and not stage.serial
            ]
            for loop in stages if team > 1 else [op]:
                _vectorize(loop, team, unaligned)
        op.team = LengthAttr(team)
        op.narrow = UnitAttr() if _is_narrow(op) else None
        rewriter.notify_op_modified(op)


def _mark_unaligned(function: func.FuncOp, launches: Sequence[kernels.LaunchOp]) -> None:
    """All memory starts at a multiple of 16 bytes, but a step of a stack need not."""
    odd = {
        position
        for launch in launches
        for position, x in enumerate(launch.tensors)
        if isinstance(x.owner, kernels.SlotOp) and kernels.type_of(x).nbytes % WIDEST_ACCESS != 0
    }
    if odd:
        function.arg_attrs = ArrayAttr(
            DictionaryAttr({UNALIGNED: UnitAttr()} if x.index in odd else {}) for x in function.args
        )


def _fit_tile(contraction: Contraction, unaligned: Sequence[SSAValue]) -> int:
    """A tile whose operands come in many small loads is made smaller, or registers would spill."""
    kernel, stage = contraction.stage.kernel, contraction.stage
    operands = zip((contraction.left, contraction.right), kernel.axes.data[-2:], strict=True)
    widths = [Staging.of(operand, own, stage, unaligned).width for operand, own in operands]
    vectors = sum(
        side * step_depth(kernel) // width for side, width in zip(kernel.tile_sizes, widths, strict=True)
    )
    if vectors > MAX_LOADS * block_threads(kernel):
        kernel.tile = IndicesAttr(tuple(min(side, 64) for side in kernel.tile_sizes))
    return block_threads(kernel)


def _team(kernel: kernels.KernelOp) -> int:
    stages = [op for op in kernel.body.ops if isinstance(op, kernels.StageOp) and not op.serial]
    longest = max(stages, key=lambda stage: size_hint(stage.volume), default=None)
    if longest is None or (steps := size_hint(longest.volume)) < SHORT_STAGE:
        return 1
    points = size_hint(kernel.volume)
    if kernel.axes.data and size_hint(kernel.axes.data[-1].length) >= 8 and isinstance(longest.volume, int):
        accesses = [op for op in kernels.ops_within(longest) if isinstance(op, kernels.AccessOp)]
        by_points = all(access.distance(kernel.axes.data[-1].name) <= 1 for access in accesses)
        if by_points and (points >= MANY_POINTS or steps <= 128):
            return 1
    if not isinstance(longest.volume, int):
        return WARP if points >= 256 else 256
    if sum(bool(stage.results) for stage in stages) not in (0, len(stages)):
        # A row is read again, so the rows in flight must be few enough to stay in cache.
        return min(max(1 << (ceildiv(steps, ROW_SHARE) - 1).bit_length(), WARP), MAX_BLOCK_THREADS)
    return WARP if steps <= (4096 if points >= 4096 else 1024) else 256


def _vectorize(loop: kernels.Loop, team: int, unaligned: Sequence[SSAValue]) -> None:
    """Each thread takes as many of the last axis as make one 16-byte access, if enough threads are left."""
    if not loop.axes.data:
        return
    accesses = [
        op
        for op in kernels.ops_within(loop)
        if isinstance(op, kernels.AccessOp) and op.tensor not in unaligned
    ]
    name, length = loop.axes.data[-1]
    if team > 1:
        spare = size_hint(loop.volume) // team
    else:
        spare = (
            MAX_VECTOR
            if not isinstance(loop.volume, int)
            else loop.volume // (MANY_POINTS if _has_stages(loop) else WARP)
        )
    width = MAX_VECTOR
    while width > 1:
        whole = [x for x in accesses if is_one_access(x, {name: variable("#")}, width)]
        fills = whole and width * min(kernels.dtype_of(x.tensor).itemsize for x in whole) <= WIDEST_ACCESS
        if fills and width <= min(spare, size_hint(length)):
            loop.vector = LengthAttr(width)
            return
        width //= 2


def _has_stages(loop: kernels.Loop) -> bool:
    return any(isinstance(op, kernels.StageOp) for op in kernels.ops_within(loop))


def _is_narrow(kernel: kernels.KernelOp) -> bool:
    """An index that is looked up must be tested at its full width."""
    if kernel.can_fail or kernels.symbols_in(kernel):
        return False

    def is_small(value: Length, op: kernels.BodyOp) -> bool:
        parts = [value, *(arg for atom in atoms_within(value) for arg in atom.args)]
        limits = [bounds(part, op.ranges()) for part in parts]
        is_bounded = all(
            ends is not None and max(abs(size_hint(end)) for end in ends) < NARROW for ends in limits
        )
        return is_bounded and all(
            abs(coefficient) < NARROW for part in parts for _, coefficient in terms(part)
        )

    has_few_steps = all(size_hint(loop.volume) < NARROW for loop in (kernel, *kernel.stages()))
    return has_few_steps and all(is_small(index, op) for op in kernel.body_ops() for index in op.indices())


@dataclass(frozen=True)
class MapThreads(Pass):
    name = "map-threads"
    level = LAYOUT

    def run(self, module: ModuleOp) -> None:
        rewrite(module, [MapKernel(module)], repeat=False)

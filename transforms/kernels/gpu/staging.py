"""Decides how a thread block stages a tiled contraction's operands in shared memory, and shares the tile.

`map-threads` uses this to size the block, and `kernels-to-loops` to generate its loads.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

from xdsl.dialects import func
from xdsl.ir import SSAValue

from ngraph.dialects import kernels
from ngraph.dialects.attributes import Axis
from ngraph.dialects.functions import UNALIGNED
from ngraph.dialects.symbolic.lengths import Length, names, size_hint, substitute, variable
from ngraph.dialects.symbolic.ranges import delinearize, simplify
from ngraph.support.targets import WARP, WIDEST_ACCESS
from ngraph.transforms.kernels.analysis.contractions import Operand
from ngraph.transforms.kernels.gpu.tile_sizes import LARGE_SIDE

POSITION = "#"
"""The name of the variable that counts the elements along a `Direction`."""
_VECTOR = "#vector"
_LANE = "#lane"

Direction = Mapping[str, Length]
"""A way to walk through an operand: the values of some iteration axes, in terms of `POSITION`."""

TENSOR_CORE_WARPS = 4
"""The warps in a block that uses tensor cores, each of which computes a quarter of the tile."""


def unaligned_buffers(function: func.FuncOp) -> list[SSAValue]:
    """Return the arguments of a kernel's function that `map-threads` has marked as unaligned."""
    all_attributes = function.arg_attrs or ()
    pairs = zip(function.args, all_attributes, strict=False)
    return [arg for arg, attributes in pairs if UNALIGNED in attributes.data]


def _in_vector(index: Length, direction: Direction, width: int) -> Length:
    """Return an index in terms of a vector's number and a lane, when a direction is cut into vectors."""
    position = {POSITION: variable(_VECTOR) * width + variable(_LANE)}
    axes = {name: substitute(value, position) for name, value in direction.items()}
    return simplify(substitute(index, axes), {_LANE: width})


def is_aligned_vector(access: kernels.AccessOp, direction: Direction, width: int) -> bool:
    """Tell whether each vector along a direction is contiguous, and starts at a multiple of its width."""
    first_offset = _in_vector(access.offset, direction, width) - variable(_LANE)
    return _LANE not in names(first_offset) and first_offset % width == 0


def sum_axes(stage: kernels.StageOp, position: Length) -> dict[str, Length]:
    """Return the values of a stage's axes at a row-major position among all its terms."""
    indices = delinearize(position, list(stage.lengths.values()))
    return dict(zip(stage.lengths, indices, strict=True))


class Staging(NamedTuple):
    """The pattern in which a block's threads load one operand from global memory."""

    along_sum: bool
    """Whether neighbouring threads load neighbouring terms of the sum, rather than rows or columns."""
    width: int
    """The elements in each load."""

    @staticmethod
    def of(operand: Operand, own: Axis, stage: kernels.StageOp, unaligned: Collection[SSAValue]) -> Staging:
        """Return the widest staging that an operand allows. `own` is its row axis or its column axis."""
        read = operand.read
        along_sum = sum_axes(stage, variable(POSITION))
        along_own = {own.name: variable(POSITION)}

        width = 1 if read.tensor in unaligned else WIDEST_ACCESS // kernels.dtype_of(read.tensor).itemsize
        while width > 1:
            if _can_load_vectors(operand, along_sum, stage.volume, width):
                return Staging(along_sum=True, width=width)
            if _can_load_vectors(operand, along_own, own.length, width):
                return Staging(along_sum=False, width=width)
            width //= 2

        # Single elements coalesce best in the direction of the smaller stride.
        is_sum_denser = _first_stride(read, along_sum) <= _first_stride(read, along_own)
        return Staging(along_sum=is_sum_denser, width=1)


def _can_load_vectors(operand: Operand, direction: Direction, length: Length, width: int) -> bool:
    """Tell whether a direction divides into aligned vectors, each wholly in or wholly out of bounds."""
    if length % width != 0 or not is_aligned_vector(operand.read, direction, width):
        return False
    positions = [_in_vector(bound.position, direction, width) for bound in operand.bounds]
    return not any(_LANE in names(position) for position in positions)


def _first_stride(read: kernels.ReadOp, direction: Direction) -> int:
    """Return the distance between the first two elements in a direction.

    If they are the same element, return the huge `IRREGULAR_STRIDE`, so that the direction ranks last.
    """
    offset = substitute(read.offset, direction)
    origin = dict.fromkeys(read.ranges(), 0)
    first = substitute(offset, origin | {POSITION: 0})
    second = substitute(offset, origin | {POSITION: 1})
    return abs(size_hint(second - first)) or kernels.IRREGULAR_STRIDE


def step_depth(kernel: kernels.KernelOp) -> int:
    """Return how many terms of the sum are staged in each step, so that two steps fit in 48 KB."""
    # `mma` names the type that tensor cores multiply, if any. Both of their depths are 64 bytes of a row.
    if kernel.mma:
        return 16 if kernel.mma.data == "tf32" else 32
    return 8 if min(kernel.tile_sizes) == LARGE_SIDE else 16


def thread_tile(kernel: kernels.KernelOp) -> list[int]:
    """Return the rows and the columns of one thread's register tile, in a kernel without tensor cores."""
    return [8 if side == LARGE_SIDE else 4 for side in kernel.tile_sizes]


def block_threads(kernel: kernels.KernelOp) -> int:
    """Return the number of threads in the block that computes one tile."""
    if kernel.mma:
        return TENSOR_CORE_WARPS * WARP
    rows, columns = kernel.tile_sizes
    thread_rows, thread_columns = thread_tile(kernel)
    return (rows // thread_rows) * (columns // thread_columns)

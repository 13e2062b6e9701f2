"""How a block of threads brings a tiled contraction's operands into shared memory."""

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
from ngraph.support.targets import WIDEST_ACCESS
from ngraph.transforms.kernels.analysis.contractions import Operand


def unaligned_buffers(function: func.FuncOp) -> list[SSAValue]:
    return [
        arg
        for arg, marks in zip(function.args, function.arg_attrs or (), strict=False)
        if UNALIGNED in marks.data
    ]


def in_lanes(index: Length, axis: Mapping[str, Length], width: int) -> Length:
    """An index over a vector that starts at a multiple of its width. `axis` uses `#` for the position."""
    position = {"#": variable("#vector") * width + variable("#lane")}
    return simplify(
        substitute(index, {name: substitute(at, position) for name, at in axis.items()}), {"#lane": width}
    )


def is_one_access(access: kernels.AccessOp, axis: Mapping[str, Length], width: int) -> bool:
    """Whether such a vector's elements adjoin, from an offset that is a multiple of the width."""
    first = in_lanes(access.offset, axis, width) - variable("#lane")
    return "#lane" not in names(first) and first % width == 0


def sum_axes(stage: kernels.StageOp, position: Length) -> dict[str, Length]:
    """The axes of a sum, at a position among all its terms."""
    return dict(zip(stage.lengths, delinearize(position, list(stage.lengths.values())), strict=True))


class Staging(NamedTuple):
    along_sum: bool
    """Whether neighbouring threads load neighbouring terms of the sum, rather than rows or columns."""
    width: int
    """Elements in each load."""

    @staticmethod
    def of(operand: Operand, own: Axis, stage: kernels.StageOp, unaligned: Collection[SSAValue]) -> Staging:
        """`own` is the axis of its rows, or of its columns."""
        read = operand.read
        ways: dict[bool, tuple[dict[str, Length], Length]] = {
            True: (sum_axes(stage, variable("#")), stage.volume),
            False: ({own.name: variable("#")}, own.length),
        }
        width = 1 if read.tensor in unaligned else WIDEST_ACCESS // kernels.dtype_of(read.tensor).itemsize
        while width > 1:
            for along_sum, (axis, length) in ways.items():
                tested = (names(in_lanes(bound.position, axis, width)) for bound in operand.bounds)
                if (
                    length % width == 0
                    and is_one_access(read, axis, width)
                    and not any("#lane" in n for n in tested)
                ):
                    return Staging(along_sum, width)
            width //= 2

        def gap(along_sum: bool) -> int:
            moved = substitute(read.offset, ways[along_sum][0])
            first, second = (substitute(moved, dict.fromkeys(read.ranges(), 0) | {"#": at}) for at in (0, 1))
            return abs(size_hint(second - first)) or kernels.UNEVEN

        return Staging(min(ways, key=gap), 1)


def step_depth(kernel: kernels.KernelOp) -> int:
    """The terms of the sum that are staged at a time. Two steps' worth fit in 48 KB."""
    if kernel.mma:
        return 16 if kernel.mma.data == "tf32" else 32
    return 8 if min(kernel.tile_sizes) == 128 else 16


def thread_tile(kernel: kernels.KernelOp) -> list[int]:
    """The rows and the columns that one thread sums, where tensor cores do not."""
    return [8 if side == 128 else 4 for side in kernel.tile_sizes]


def block_threads(kernel: kernels.KernelOp) -> int:
    """With tensor cores, four warps each take a quarter of the tile."""
    (rows, columns), (own_rows, own_columns) = kernel.tile_sizes, thread_tile(kernel)
    return 128 if kernel.mma else rows // own_rows * (columns // own_columns)

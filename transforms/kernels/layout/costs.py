"""What each kernel pays for the layouts of its tensors, in rough instructions.

A kernel has its own choice to make, of the axis that will run in vector lanes. An access that moves one
element at a time along that axis is one instruction for a vector, and any other several for each lane.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ngraph.dialects import kernels
from ngraph.dialects.symbolic.lengths import Length, as_variable, names, product, size_hint, stride
from ngraph.dialects.symbolic.ranges import bounds, lane_step
from ngraph.support.targets import Target
from ngraph.transforms.kernels.analysis.attention import Attention
from ngraph.transforms.kernels.analysis.constants import is_invariant
from ngraph.transforms.kernels.analysis.contractions import Contraction
from ngraph.transforms.kernels.analysis.costs import PER_GATHERED_LANE, PER_SCATTERED_LANE, CostModel
from ngraph.transforms.kernels.layout.layouts import Layout

PACK_ABOVE_BYTES = 2**16
"""A smaller right operand stays in cache however it lies, so it is read in place if its columns adjoin."""
PACK_ABOVE_TILES = 3
"""So is one that no more tiles than this read, since packing it would read it as often."""
STRIDED_ROWS = 0.25
"""For each element of a left operand that is walked across its rows."""
LAUNCH = 500
RARELY = 1e-3
"""The share of a kernel's points that are expected to take a fallback."""


def streams_in_place(contraction: Contraction, offset: Length) -> bool:
    """Whether a right operand that lies at this offset needs no packing."""
    kernel, stage = contraction.stage.kernel, contraction.stage
    (column, columns), width = kernel.axes.data[-1], kernel.tile_sizes[1]
    steps = [stride(offset, name) for name in stage.lengths]
    if (
        contraction.right.bounds
        or columns % width != 0
        or None in steps
        or lane_step(offset, column, width) != 1
    ):
        return False
    rows = kernel.axes.data[-2].length
    is_seldom_read = size_hint(rows) <= PACK_ABOVE_TILES * kernel.tile_sizes[0] and not is_invariant(
        contraction.right.read
    )
    is_small = size_hint(stage.volume * columns) * contraction.dtype.itemsize <= PACK_ABOVE_BYTES
    return width in steps or is_small or is_seldom_read


def moved_by(access: kernels.AccessOp, axis: str) -> int | None:
    """The one axis of its tensor that an iteration axis moves an element at a time, if there is one."""
    moved = [i for i, index in enumerate(access.at.data) if axis in names(index)]
    return moved[0] if len(moved) == 1 and stride(access.at.data[moved[0]], axis) == 1 else None


def reach(access: kernels.AccessOp) -> list[tuple[int, Length]]:
    """On each axis of its tensor, the first position that it meets and how many: not all of a concat."""
    spans: list[tuple[int, Length]] = []
    for index, length in zip(access.at.data, kernels.type_of(access.tensor).shape, strict=True):
        match bounds(index, access.ranges()), length:
            case (int(low), int(high)), int(whole) if max(low, 0) <= min(high, whole - 1):
                spans.append((max(low, 0), min(high + 1, whole) - max(low, 0)))
            case _:
                spans.append((0, length))
    return spans


class Vector(NamedTuple):
    """A kernel's choice: one of its own axes, or else the axis at one position in each stage."""

    axis: str | None
    position: int = 0

    def axis_at(self, access: kernels.AccessOp) -> str | None:
        if self.axis:
            return self.axis
        stage = next((scope for scope in access.scopes() if isinstance(scope, kernels.StageOp)), None)
        long = _long_axes(stage) if stage and not stage.serial else []
        return long[min(self.position, len(long) - 1)] if long else None


def _long_axes(loop: kernels.Loop) -> list[str]:
    return [name for name, length in reversed(loop.axes.data) if length != 1]


class Demand:
    """That of a kernel without a tile."""

    def __init__(self, kernel: kernels.KernelOp, target: Target) -> None:
        self.kernel, self._model = kernel, CostModel(kernel, target)
        self.lanes = self.width = self._model.register_lanes
        depth = max((len(_long_axes(stage)) for stage in kernel.stages() if not stage.is_rare), default=0)
        self.vectors = [*map(Vector, _long_axes(kernel)), *(Vector(None, i) for i in range(depth))] or [
            Vector(None)
        ]

    def wishes(self, access: kernels.AccessOp) -> Iterator[Layout]:
        """The layouts that would suit an access."""
        for axis in dict.fromkeys(vector.axis_at(access) for vector in self.vectors):
            if axis and (moved := moved_by(access, axis)) is not None:
                yield Layout.with_last(len(access.at.data), [moved])

    def cost(self, access: kernels.AccessOp, vector: Vector, layout: Layout) -> float:
        axis = vector.axis_at(access)
        each = self._per_element(access, axis, layout.offset(access)) if axis else 1
        return size_hint(access.trips()) * each * (RARELY if access.is_rare else 1)

    def converted_cost(self, access: kernels.AccessOp, vector: Vector) -> tuple[int, float] | None:
        """The axis that a copy would put innermost for a read, and the cost of reading that."""
        axis = vector.axis_at(access)
        if not axis or not access.results or (moved := moved_by(access, axis)) is None:
            return None
        return moved, self.cost(access, vector, Layout.with_last(len(access.at.data), [moved]))

    def conversion_cost(self, access: kernels.AccessOp) -> float:
        return LAUNCH + size_hint(product(count for _, count in reach(access))) * (
            PER_GATHERED_LANE + 2 / self.lanes
        )

    def _per_element(self, access: kernels.AccessOp, axis: str, offset: Length) -> float:
        if lane_step(offset, axis, self.width) in (0, 1) and not self._is_looked_up(access, axis):
            return 1 / min(self.lanes, max(size_hint(access.ranges()[axis]), 1))
        return PER_GATHERED_LANE if access.results else PER_SCATTERED_LANE

    def _is_looked_up(self, access: kernels.AccessOp, axis: str) -> bool:
        """Whether its lanes each have an index of their own."""
        if not any(isinstance(scope, kernels.LookupOp) for scope in access.scopes()):
            return False
        lanes = self._model.lanes(axis, self.lanes)
        for op in self.kernel.body_ops():
            lanes.cost(op)
        return not lanes.looked_up.isdisjoint(name for index in access.at.data for name in names(index))


class _AttentionVector(Vector):
    def axis_at(self, access: kernels.AccessOp) -> str | None:
        attention = Attention.match(access.kernel)
        return attention.lanes_at(access) if attention else None


class AttentionDemand(Demand):
    def __init__(self, kernel: kernels.KernelOp, target: Target) -> None:
        super().__init__(kernel, target)
        self.vectors = [_AttentionVector(None)]


class TiledDemand(Demand):
    """Its lanes are its columns. The left operand is walked along the sum, and the right one is packed."""

    def __init__(self, contraction: Contraction, target: Target) -> None:
        super().__init__(contraction.stage.kernel, target)
        self.contraction, self.column = contraction, self.kernel.axes.data[-1]
        self.width = min(self.kernel.tile_sizes[1], 2 * self.lanes)
        self.vectors = [Vector(self.column.name)]

    def wishes(self, access: kernels.AccessOp) -> Iterator[Layout]:
        at, summed = access.at.data, self.contraction.stage.lengths
        if access is self.contraction.left.read:
            yield from (
                Layout.with_last(len(at), [i]) for axis in summed if (i := moved_by(access, axis)) is not None
            )
            return
        columns = [i for i, index in enumerate(at) if self.column.name in names(index)]
        yield Layout.with_last(len(at), columns)
        width = self.kernel.tile_sizes[1]
        if access is self.contraction.right.read and len(columns) == 1 and self.column.length != width:
            # Its writer can lay down the panels itself: channels in blocks, as wide as the target's tile.
            (axis,) = columns
            if as_variable(at[axis]) and kernels.type_of(access.tensor).shape[axis] % width == 0:
                depth = [i for i, index in enumerate(at) if not names(index).isdisjoint(summed)]
                yield Layout.with_last(len(at), [axis, *depth])._replace(blocked=axis, block=width)

    def cost(self, access: kernels.AccessOp, vector: Vector, layout: Layout) -> float:
        left, stage, offset = self.contraction.left, self.contraction.stage, layout.offset(access)
        size = size_hint(kernels.type_of(access.tensor).size)
        if access is left.read:
            walks = any(
                lane_step(offset, name, self.lanes) == 1
                for name in _long_axes(stage)
                if name not in left.guarded_axes
            )
            return 0 if walks else self.conversion_cost(access) if left.bounds else size * STRIDED_ROWS
        if access is not self.contraction.right.read:
            return super().cost(access, vector, layout)
        if streams_in_place(self.contraction, offset):
            return 0
        packed = size_hint(
            stage.volume
            * product(n for name, n in self.kernel.axes.data if name in self.contraction.right.axes)
        )
        return packed * (self._per_element(access, self.column.name, offset) + 1 / self.lanes)

    def converted_cost(self, access: kernels.AccessOp, vector: Vector) -> tuple[int, float] | None:
        return None if self.contraction.stage.is_ancestor(access) else super().converted_cost(access, vector)


class StagedDemand(TiledDemand):
    """That of a GPU's tile, whose threads can load either operand along the sum or across it."""

    def _ways(self, access: kernels.AccessOp) -> list[str]:
        row, column = list(self.kernel.lengths)[-2:]
        return [*_long_axes(self.contraction.stage), row if access is self.contraction.left.read else column]

    def wishes(self, access: kernels.AccessOp) -> Iterator[Layout]:
        yield from (layout for layout in super().wishes(access) if layout.blocked is None)

    def cost(self, access: kernels.AccessOp, vector: Vector, layout: Layout) -> float:
        if not self.contraction.stage.is_ancestor(access):
            return Demand.cost(self, access, vector, layout)
        adjoins = any(lane_step(layout.offset(access), name, 4) == 1 for name in self._ways(access))
        return 0 if adjoins else size_hint(kernels.type_of(access.tensor).size) * PER_GATHERED_LANE

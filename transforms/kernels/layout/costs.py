"""The cost model of layout assignment: what each kernel pays, in instructions, for its tensors' layouts.

The cost depends on which axis the kernel will run in vector lanes. An access with a stride of 1 along that
axis is one instruction for a whole vector. Any other is a gather or a scatter, with several for each lane.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from ngraph.dialects import kernels
from ngraph.dialects.diagnostics import error_at
from ngraph.dialects.symbolic.lengths import Length, as_variable, names, size_hint, stride
from ngraph.dialects.symbolic.ranges import lane_step
from ngraph.support.targets import Target
from ngraph.transforms.kernels.analysis.attention import Attention
from ngraph.transforms.kernels.analysis.axes import non_unit_axes, volume_of
from ngraph.transforms.kernels.analysis.batches import without_batches
from ngraph.transforms.kernels.analysis.constants import is_loop_invariant
from ngraph.transforms.kernels.analysis.contractions import Contraction
from ngraph.transforms.kernels.analysis.costs import (
    PER_GATHERED_LANE,
    PER_TRANSPOSED_VECTOR,
    CostModel,
    epilogue_width,
    non_contiguous_lane_cost,
    shuffled_cost,
)
from ngraph.transforms.kernels.layout.layouts import (
    Layout,
    accessed_spans,
    dimension_walked_by,
    dimensions_using,
    is_in_lookup,
)

MAX_UNPACKED_BYTES = 2**16
"""The size up to which a right operand stays in cache however it lies, and so need not be packed."""
MAX_UNPACKED_TILES = 3
"""The number of tiles down the result up to which packing the right operand costs as much as it saves."""
STRIDED_ROW_COST = 0.25
"""The cost for each element of a left operand that is not contiguous along the sum."""
LAUNCH_COST = 500
"""The overhead of one more kernel."""
MASK_COST = 4
"""The instructions that work out which lanes of a vector are within bounds."""
CONVERSION_VECTOR_OPS = 2
"""The instructions for each vector that a conversion writes, beside those that read it."""
FALLBACK_SHARE = 1e-3
"""The share of a kernel's points that are expected to run the body of a `kernels.fallback`."""
GPU_LOAD_WIDTH = 4
"""The number of contiguous elements that make an efficient load for a GPU's thread."""


def layout_cost_for(kernel: kernels.KernelOp, target: Target) -> LayoutCost:
    """Return the cost model that suits a kernel's schedule."""
    if not kernel.tile:
        return AttentionLayoutCost(kernel, target) if Attention.match(kernel) else LayoutCost(kernel, target)
    contraction = Contraction.match(kernel)
    if contraction is None:
        raise error_at(kernel, "has a tile, but is not a sum of products of two reads")
    if target.multiprocessors:
        return GpuTileLayoutCost(contraction, target)
    return CpuTileLayoutCost(contraction, target)


def can_skip_packing(contraction: Contraction, offset: Length) -> bool:
    """Tell whether the CPU's microkernel should read the right operand in place, if it is at this offset."""
    stage = contraction.stage
    (_, rows), (column_axis, columns) = stage.kernel.axes.data[-2:]
    tile_rows, tile_columns = stage.kernel.tile_sizes

    # The microkernel loads whole, contiguous vectors with no bounds check, at fixed strides along the sum.
    if not contraction.is_plain or contraction.right.bounds or columns % tile_columns != 0:
        return False
    sum_strides = [stride(offset, name) for name in stage.lengths]
    if None in sum_strides or lane_step(offset, column_axis, tile_columns) != 1:
        return False

    # Panels are the packed form, in which one term of the sum lies a tile's width after the last.
    is_already_in_panels = tile_columns in sum_strides
    is_small = size_hint(stage.volume * columns) * contraction.dtype.itemsize <= MAX_UNPACKED_BYTES
    has_few_tiles = size_hint(rows) <= MAX_UNPACKED_TILES * tile_rows
    # A loop-invariant operand is packed once, outside its loop, which pays even for few tiles.
    is_seldom_read = has_few_tiles and not is_loop_invariant(contraction.right.read)
    return is_already_in_panels or is_small or is_seldom_read


def covers_tensor(write: kernels.AccessOp) -> bool:
    """Tell whether a write that is in no guard or stage, and touches no element twice, touches them all."""
    return not write.kernel.when and write.kernel.volume == kernels.type_of(write.tensor).size


def _is_masked_by_lane(access: kernels.AccessOp, axis: str) -> bool:
    """Tell whether a window's read is under a guard that differs between the lanes along an axis."""
    is_guarded = False
    parent = access.parent_op()
    while isinstance(parent, kernels.GuardOp):
        is_guarded |= any(axis in names(index) for index in parent.indices())
        parent = parent.parent_op()
    return is_guarded and isinstance(parent, kernels.StageOp)


def _innermost_first(loop: kernels.Loop) -> list[str]:
    """Return the axes that a loop could vectorize, innermost first."""
    return list(reversed(non_unit_axes(loop)))


class VectorChoice(NamedTuple):
    """One way to vectorize a kernel: along one of its own axes, or else along an axis of each stage."""

    kernel_axis: str | None = None
    stage_position: int = 0
    """Which axis of each stage is vectorized if `kernel_axis` is None, counting from the innermost."""

    def axis_at(self, access: kernels.AccessOp) -> str | None:
        """Return the axis that is in the lanes at an access, or None if the access is scalar."""
        if self.kernel_axis:
            return self.kernel_axis
        stage = next((scope for scope in access.scopes() if isinstance(scope, kernels.StageOp)), None)
        if stage is None or stage.serial:
            return None
        axes = _innermost_first(stage)
        return axes[min(self.stage_position, len(axes) - 1)] if axes else None


class ConvertedRead(NamedTuple):
    """The outcome of reading from a copy that is transposed to suit the read."""

    axis: str
    """The iteration axis that becomes contiguous."""
    innermost: int
    """The dimension of the tensor that the copy puts last."""
    cost: float
    """The cost of reading the copy, without that of making it."""


class LayoutCost:
    """The cost of each candidate layout for an untiled kernel. Subclasses price the other schedules."""

    def __init__(self, kernel: kernels.KernelOp, target: Target) -> None:
        self.kernel = kernel
        self._model = CostModel(kernel, target)
        self.register_lanes = self._model.register_lanes
        self.vector_width = self.register_lanes

        # A cold stage is in a `kernels.fallback`, and runs too seldom to decide the schedule.
        usual_stages = [stage for stage in kernel.stages() if not stage.is_cold]
        self._is_elementwise = not usual_stages and not kernel.sort
        stage_rank = max((len(non_unit_axes(stage)) for stage in usual_stages), default=0)
        choices = [
            VectorChoice(kernel_axis=name) for name in without_batches(kernel, _innermost_first(kernel))
        ]
        choices += [VectorChoice(stage_position=position) for position in range(stage_rank)]
        if kernel.sort:
            choices = [VectorChoice(kernel_axis=name) for name in kernel.sort.lengths]
        self.vector_choices = choices or [VectorChoice()]

    def preferred_layouts(self, access: kernels.AccessOp) -> Iterator[Layout]:
        """Yield the layouts that would make an access contiguous under some vector choice."""
        for axis in dict.fromkeys(choice.axis_at(access) for choice in self.vector_choices):
            dimension = dimension_walked_by(access, axis) if axis else None
            if dimension is not None:
                yield Layout.with_last(len(access.at.data), [dimension])

    def access_cost(self, access: kernels.AccessOp, choice: VectorChoice, layout: Layout) -> float:
        """Return the cost of all the runs of an access, if its tensor has a given layout."""
        axis = choice.axis_at(access)
        per_element = self._element_cost(access, axis, layout.offset(access)) if axis else 1
        if axis and self._model.is_for_cpu and _is_masked_by_lane(access, axis):
            per_element += MASK_COST / self._filled_lanes(access, axis)
        cost = size_hint(access.trip_count()) * per_element
        return cost * FALLBACK_SHARE if access.is_cold else cost

    def after_conversion(self, access: kernels.AccessOp, choice: VectorChoice) -> ConvertedRead | None:
        """Return the outcome of accessing a transposed copy, or None if no such copy could help."""
        axis = choice.axis_at(access)
        if not axis or not (isinstance(access, kernels.ReadOp) or self._can_write_a_copy(access)):
            return None
        dimension = dimension_walked_by(access, axis)
        if dimension is None:
            return None
        layout = Layout.with_last(len(access.at.data), [dimension])
        return ConvertedRead(axis, dimension, self.access_cost(access, choice, layout))

    def _can_write_a_copy(self, write: kernels.AccessOp) -> bool:
        """Tell whether a kernel that does much work could write a new tensor, which is then transposed."""
        if not self._model.is_for_cpu or write.parent_op() is not self.kernel or not self.kernel.stages():
            return False
        return write.tensor.has_one_use() and covers_tensor(write)

    def conversion_cost(self, access: kernels.AccessOp) -> float:
        """Return the cost of a kernel that transposes the part of a tensor that an access touches."""
        lengths = [size_hint(span.length) for span in accessed_spans(access)]
        per_element: float = PER_GATHERED_LANE
        if self._model.is_for_cpu:
            per_element = PER_TRANSPOSED_VECTOR / self.register_lanes
        return LAUNCH_COST + math.prod(lengths) * (per_element + CONVERSION_VECTOR_OPS / self.register_lanes)

    def _element_cost(self, access: kernels.AccessOp, axis: str, offset: Length) -> float:
        """Return an access's cost for each element, if it is at `offset` and has `axis` in the lanes."""
        if self._has_varying_lookup(access, axis):
            return non_contiguous_lane_cost(access)
        # `lane_step` is the distance in memory between adjacent lanes, or None if it varies.
        if lane_step(offset, axis, self.vector_width) in (0, 1):
            return 1 / self._filled_lanes(access, axis)
        if self._model.is_for_cpu:
            if shuffled := shuffled_cost(offset, axis, self.vector_width):
                return shuffled / self._filled_lanes(access, axis)
            if self._can_transpose(access, offset):
                return PER_TRANSPOSED_VECTOR / self._filled_lanes(access, axis)
        return non_contiguous_lane_cost(access)

    def _filled_lanes(self, access: kernels.AccessOp, axis: str) -> int:
        return min(self.register_lanes, max(size_hint(access.ranges()[axis]), 1))

    def _can_transpose(self, access: kernels.AccessOp, offset: Length) -> bool:
        """Tell whether `vectorize` could have a read transposed in registers, if it were at `offset`."""
        if not isinstance(access, kernels.ReadOp) or not self._is_elementwise or is_in_lookup(access):
            return False
        return any(
            stride(offset, name) == 1 and 2 * size_hint(length) > self.register_lanes
            for name, length in self.kernel.axes.data
        )

    def _has_varying_lookup(self, access: kernels.AccessOp, axis: str) -> bool:
        """Tell whether an access uses a looked-up position that differs between the lanes along an axis."""
        if not is_in_lookup(access):
            return False
        lanes = self._model.lanes(axis, self.register_lanes)
        for op in self.kernel.body_ops():
            lanes.visit(op)
        return bool(dimensions_using(access, lanes.varying_lookups))


class _AttentionChoice(VectorChoice):
    """The fixed schedule of flash attention, which vectorizes a different axis in each part of the kernel."""

    def axis_at(self, access: kernels.AccessOp) -> str | None:
        attention = Attention.match(access.kernel)
        return attention.preferred_axis(access) if attention else None


class AttentionLayoutCost(LayoutCost):
    """The cost of each candidate layout for a flash attention kernel."""

    def __init__(self, kernel: kernels.KernelOp, target: Target) -> None:
        super().__init__(kernel, target)
        self.vector_choices = [_AttentionChoice()]


class _TileLayoutCost(LayoutCost):
    """The part of a tiled contraction's cost that all devices share. Its columns are always in the lanes."""

    def __init__(self, contraction: Contraction, target: Target) -> None:
        super().__init__(contraction.stage.kernel, target)
        self.contraction = contraction
        self.column_axis = self.kernel.axes.data[-1].name
        self.vector_width = epilogue_width(self.kernel, self.register_lanes)
        self.vector_choices = [VectorChoice(kernel_axis=self.column_axis)]

    def preferred_layouts(self, access: kernels.AccessOp) -> Iterator[Layout]:
        """Yield layouts with a summed axis last for the left operand, and the columns last for the rest."""
        rank = len(access.at.data)
        if access is not self.contraction.left.read:
            yield Layout.with_last(rank, dimensions_using(access, [self.column_axis]))
            return
        for axis in self.contraction.stage.lengths:
            dimension = dimension_walked_by(access, axis)
            if dimension is not None:
                yield Layout.with_last(rank, [dimension])

    def after_conversion(self, access: kernels.AccessOp, choice: VectorChoice) -> ConvertedRead | None:
        if self.contraction.outer_stage.is_ancestor(access):
            return None  # The operands are packed separately, in operands.py.
        return super().after_conversion(access, choice)


class CpuTileLayoutCost(_TileLayoutCost):
    """The cost of each candidate layout for a CPU's microkernel, which is mostly the cost of packing."""

    def preferred_layouts(self, access: kernels.AccessOp) -> Iterator[Layout]:
        yield from super().preferred_layouts(access)
        is_plain_right = self.contraction.is_plain and access is self.contraction.right.read
        if is_plain_right and (panels := self._panel_layout(access)):
            yield panels

    def _panel_layout(self, right: kernels.AccessOp) -> Layout | None:
        """Return the blocked layout in which the right operand's producer writes it as panels, or None."""
        _, tile_columns = self.kernel.tile_sizes
        column_dimensions = dimensions_using(right, [self.column_axis])
        is_one_panel = self.kernel.lengths[self.column_axis] == tile_columns
        # One panel needs no blocking, since putting the columns last already gives it.
        if len(column_dimensions) != 1 or is_one_panel:
            return None
        (dimension,) = column_dimensions
        length = kernels.type_of(right.tensor).shape[dimension]
        if not as_variable(right.at.data[dimension]) or length % tile_columns != 0:
            return None
        summed_dimensions = dimensions_using(right, self.contraction.stage.lengths)
        layout = Layout.with_last(len(right.at.data), [dimension, *summed_dimensions])
        return layout._replace(blocked=dimension, block=tile_columns)

    def access_cost(self, access: kernels.AccessOp, choice: VectorChoice, layout: Layout) -> float:
        if access is self.contraction.left.read:
            return self._left_cost(layout.offset(access))
        if access is self.contraction.right.read:
            return self._right_cost(layout.offset(access))
        return super().access_cost(access, choice, layout)

    def _left_cost(self, offset: Length) -> float:
        """Return the extra cost of a left operand at this offset: 0 if a summed axis is contiguous."""
        left = self.contraction.left
        is_grouped = self.contraction.group > 1
        axes = self.contraction.groupable_axes if is_grouped else non_unit_axes(self.contraction.stage)
        unguarded = [name for name in axes if name not in left.guarded_axes]
        if any(lane_step(offset, name, self.register_lanes) == 1 for name in unguarded):
            return 0
        if left.bounds or is_grouped:  # Such an operand must be contiguous, so it will be copied.
            return self.conversion_cost(left.read)
        return size_hint(kernels.type_of(left.read.tensor).size) * STRIDED_ROW_COST

    def _right_cost(self, offset: Length) -> float:
        """Return the cost of packing a right operand at this offset: a read, and then a vector store."""
        if can_skip_packing(self.contraction, offset):
            return 0
        right = self.contraction.right
        kernel_axes = [name for name in self.kernel.lengths if name in right.axes]
        elements = size_hint(self.contraction.stage.volume * volume_of(self.kernel, kernel_axes))
        return elements * (self._element_cost(right.read, self.column_axis, offset) + 1 / self.register_lanes)


class GpuTileLayoutCost(_TileLayoutCost):
    """The cost of each candidate layout for a GPU's tile, which can load an operand in either direction."""

    def access_cost(self, access: kernels.AccessOp, choice: VectorChoice, layout: Layout) -> float:
        stage = self.contraction.stage
        if not stage.is_ancestor(access):
            return super().access_cost(access, choice, layout)
        row_axis = self.kernel.axes.data[-2].name
        own_axis = row_axis if access is self.contraction.left.read else self.column_axis
        offset = layout.offset(access)
        # An operand loads at full speed if it is contiguous along the sum, or along its own rows or columns.
        if any(lane_step(offset, name, GPU_LOAD_WIDTH) == 1 for name in (*non_unit_axes(stage), own_axis)):
            return 0
        return size_hint(kernels.type_of(access.tensor).size) * PER_GATHERED_LANE

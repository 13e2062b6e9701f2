"""Splits a long scatter into parts that run in parallel, each of which updates a private table.

kernel {                                          kernel [part:4] {
  stage [V] { out[V] = table[V] }                   stage [V] { tables[part, V] = 0 }
  stage [I:n] serial {               becomes        stage [I:n/4] serial { tables[part, ...] += ... }
    out[ids[I]] += updates[I]                     }
  }                                               kernel [V] {
}                                                   out[V] = table[V] + tables[0, V] + ... + tables[3, V]
                                                  }
"""

from __future__ import annotations

from typing import NamedTuple

from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import kernels, scalars
from ngraph.dialects.attributes import Axis, Bound, IndicesAttr, LiteralAttr, fresh_name
from ngraph.dialects.symbolic.lengths import Length, size_hint, symbols, variable
from ngraph.transforms.kernels.analysis.axes import bound_names
from ngraph.transforms.kernels.builder import BodyBuilder, empty_kernel
from ngraph.transforms.kernels.editing import replace_axes, wrap_in_guard
from ngraph.transforms.kernels.split_reductions.part_sizes import CPU_TASK_TERMS, floor_power_of_two

MAX_POINTS = 32
"""The most points of a scatter that is split. These fit one vector loop, which one thread would run."""
MIN_UPDATES_PER_ELEMENT = 4
"""The fewest updates in a part for each element of its table, so that the table's overhead is small."""
MAX_TABLES = 8
"""The most parts, each of which adds a table to fill and to combine."""


class _Scatter(NamedTuple):
    """A kernel that copies a table to its result, and then reduces updates into that."""

    kernel: kernels.KernelOp
    copy_stage: kernels.StageOp
    copy_write: kernels.WriteOp
    update_stage: kernels.StageOp
    reduction: scalars.Reduction

    @staticmethod
    def match(kernel: kernels.KernelOp) -> _Scatter | None:
        """Return a kernel's parts, or None unless it is a scatter that reduces, as by adding."""
        match list(kernel.body.ops), kernel.writes():
            case [kernels.StageOp() as copy_stage, kernels.StageOp() as update_stage], [copy, update]:
                if not update_stage.serial or update.tensor is not copy.tensor:
                    return None
            case _:
                return None
        copies_whole_table = kernel.volume * copy_stage.volume == kernels.type_of(copy.tensor).size
        if not copies_whole_table or copy.next_op is not copy_stage.body.block.last_op:
            return None

        # A scatter that keeps the last update does not read the old element, and cannot be split.
        combine = update.value.owner
        if not isinstance(combine, kernels.ApplyOp):
            return None
        old_element = combine.inputs[0].owner
        if not isinstance(old_element, kernels.ReadOp) or old_element.tensor is not update.tensor:
            return None
        for reduction in scalars.REDUCTIONS.values():
            if reduction.function == combine.function.data:
                return _Scatter(kernel, copy_stage, copy, update_stage, reduction)
        return None


class SplitScatter(RewritePattern):
    """Insert a kernel that scatters each part onto a blank table, and make the old one combine the tables."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        # A kernel that has blocks is already scheduled.
        scatter = None if op.block else _Scatter.match(op)
        if scatter is None or not scatter.update_stage.axes.data:
            return
        longest_axis = max(scatter.update_stage.axes.data, key=lambda axis: size_hint(axis.length))
        count = _count_parts(scatter, longest_axis)
        if count is None:
            return
        tables_kernel = rewriter.insert(_private_tables_kernel(scatter, longest_axis, count))
        _combine_tables(scatter, tables_kernel.results[0], count, rewriter)


def _count_parts(scatter: _Scatter, cut_axis: Axis) -> int | None:
    """Return the number of parts to cut an axis of the updates into, or None to leave the scatter whole."""
    volumes = [scatter.kernel.volume, scatter.copy_stage.volume, scatter.update_stage.volume]
    if symbols(volumes):
        return None
    points, table_elements, updates = (size_hint(volume) for volume in volumes)
    if not 0 < points <= MAX_POINTS:
        return None
    min_part = max(MIN_UPDATES_PER_ELEMENT * table_elements, CPU_TASK_TERMS // points)
    max_parts = min(updates // min_part, size_hint(cut_axis.length), MAX_TABLES)
    return floor_power_of_two(max_parts) if max_parts >= 2 else None


def _private_tables_kernel(scatter: _Scatter, cut_axis: Axis, count: int) -> kernels.KernelOp:
    """Return a kernel that fills `count` tables with the identity, and scatters one part onto each."""
    table_type = kernels.type_of(scatter.kernel.results[0])
    dtype = table_type.dtype
    part_axis = fresh_name("part", bound_names(scatter.kernel) | set(table_type.names))
    part = variable(part_axis)
    tables_type = kernels.TensorType.of({part_axis: count} | table_type.lengths, dtype)
    kernel, tables = empty_kernel({part_axis: count} | scatter.kernel.lengths, tables_type)

    # Adding -0.0 changes no float, whereas adding 0.0 would turn a -0.0 in the table into 0.0.
    identity = -0.0 if scatter.reduction.function == "add" else scatter.reduction.identity(dtype)
    fill = BodyBuilder(kernel.body.block).stage(scatter.copy_stage.lengths)
    blank = fill.scalar(LiteralAttr.of(identity, dtype), dtype)
    fill.write(blank, tables, [part, *scatter.copy_write.at.data])
    fill.end()

    def add_updates(length: Length, position: Length) -> kernels.StageOp:
        """Add a clone of the update stage, with a new length and index for the cut axis."""
        stage = scatter.update_stage.clone({scatter.copy_write.tensor: tables})
        kernel.body.block.add_op(stage)
        for access in kernels.ops_within(stage):
            if isinstance(access, kernels.AccessOp) and access.tensor is tables:
                access.at = IndicesAttr((part, *access.at.data))
        replace_axes(stage, stage.lengths | {cut_axis.name: length}, {cut_axis.name: position})
        return stage

    part_length = cut_axis.length // count
    add_updates(part_length, part * part_length + variable(cut_axis.name))
    if remainder := cut_axis.length % count:
        # The first few parts each take one of the updates that are left over.
        extra_stage = add_updates(1, cut_axis.length - remainder + part)
        *ops, _yield = extra_stage.body.ops
        # The last op is the `kernels.lookup` that turns an index into a row, and updates that row. The guard
        # is only there to skip it, so its default value, 0, is unused.
        wrap_in_guard(ops, ops[-1].results[0], [Bound(part, remainder)], 0)
    return kernel


def _combine_tables(scatter: _Scatter, tables: SSAValue, count: int, rewriter: PatternRewriter) -> None:
    """Turn a scatter into an elementwise kernel that combines the original table with the private ones."""
    kernel, copy_stage, copy_write, update_stage, reduction = scatter
    rewriter.erase(update_stage)

    body = BodyBuilder(kernel.body.block)
    *ops_reading_table, _write, _yield = copy_stage.body.ops
    for op in ops_reading_table:
        op.detach()
        body.block.add_op(op)
    total = copy_write.value
    for part in range(count):
        partial = body.read(tables, [part, *copy_write.at.data])
        total = body.apply(reduction.function, [total, partial], kernels.dtype_of(tables))
    body.write(total, copy_write.tensor, copy_write.at.data)

    for op in body.block.ops:  # The rewriter gives a source location only to the ops that it inserts.
        op.location = update_stage.location
    kernel.set_axes(kernel.lengths | copy_stage.lengths)
    rewriter.erase(copy_stage)

"""ATen's operators that read elements at indices. A bad index fails the call."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.operators import maximum, stop_gradient, where
from ngraph.dialects.symbolic.lengths import Length, product
from ngraph.dialects.tensor_axes import Expr, Window
from ngraph.dialects.tensor_axes.unfolding import unfold
from ngraph.frontends.positional import (
    Integer,
    Invalid,
    as_static,
    dtype_of,
    fresh_names,
    names_of,
    selection,
    shape_of,
)
from ngraph.frontends.positional.gradients import vjp, with_gradient_of
from ngraph.frontends.positional.scattering import scatter_leading
from ngraph.frontends.pytorch.call import Call, traced, translates, translates_in_f32
from ngraph.frontends.pytorch.tensors import memory_order
from ngraph.support.dtypes import BOOL, I64, U8, extremes


def nonnegative(op: Call, index: SSAValue) -> SSAValue:
    """Move negative indices out of range, for an operator in which they do not count from the end."""
    _, highest = extremes(dtype_of(index))
    return where(op.build.expr(index) < 0, highest, index).value


def cut_to_index(op: Call, x: SSAValue, index: SSAValue, axis: int | None = None) -> SSAValue:
    """Cut each of x's axes but one to the index's length, which `gather` and `scatter` let be shorter."""
    for position, (name, length) in enumerate(zip(names_of(x), shape_of(index), strict=True)):
        if position != axis:
            x = op.build.named.slice(x, name, 0, length)
    return x


@translates("gather.default")
def gather(op: Call, x: SSAValue, dim: int, index: SSAValue, sparse_grad: bool) -> SSAValue:
    build = op.build
    if 0 in shape_of(index):
        return build.full(shape_of(index), 0, op.dtype)
    x, axis = op.along(x, dim)
    index = build.rename(nonnegative(op, op.at_least_1d(index)), names_of(x))
    y = build.named.gather(cut_to_index(op, x, index, axis), {names_of(x)[axis]: index})
    return build.named.reorder(y, names_of(x))


@translates("index_select.default")
def index_select(op: Call, x: SSAValue, dim: int, index: SSAValue) -> SSAValue:
    x, axis = op.along(x, dim)
    return op.build.gather(x, [nonnegative(op, op.at_least_1d(index))], axis)


@translates("take")
def take(op: Call, x: SSAValue, index: SSAValue) -> SSAValue:
    return op.build.gather(selection.ravel(op.build, x), [index], 0)


@translates("embedding")
def embedding(
    op: Call, table: SSAValue, ids: SSAValue, padding_id: int, by_frequency: bool, sparse: bool
) -> Any:
    build = op.build
    y = build.expr(build.gather(table, [nonnegative(op, ids)], 0))
    if by_frequency:
        # The value is unchanged, but each row's gradient is divided by how often its id occurs.
        ones = build.full(shape_of(ids), 1, y.dtype)
        counts = scatter_leading(build, "sum", build.full(shape_of(table)[:1], 0, y.dtype), [ids], ones)
        y = with_gradient_of(y, y / build.unsqueeze(build.gather(counts, [ids], 0), [-1]))
    if padding_id < 0:
        return y
    return where(build.expr(build.unsqueeze(ids, [-1])) == padding_id, stop_gradient(y), y)


@translates_in_f32("embedding_dense_backward")
def embedding_backward(
    op: Call, grad: SSAValue, ids: SSAValue, rows: Integer, padding_id: int, by_frequency: bool
) -> SSAValue:
    zeros = op.build.full([op.length(rows), shape_of(grad)[-1]], 0, dtype_of(grad))
    return vjp(
        op.build, lambda table: embedding(op, table, ids, padding_id, by_frequency, False).value, zeros, grad
    )


@translates_in_f32("embedding_bag", "_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(
    op: Call,
    table: SSAValue,
    ids: SSAValue,
    offsets: SSAValue,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    weights: SSAValue | None,
    has_last_offset: bool,
    padding_id: int | None = None,
) -> list[Any]:
    """Take the sum, mean or maximum of each bag's rows, for a `mode` of 0, 1 or 2. An empty bag gives 0."""
    if any(map(op.is_used, (1, 2, 3))):
        raise Invalid("the tables that only its own gradient reads are not supported")
    build = op.build
    (count,) = shape_of(ids)
    bag_count = shape_of(offsets)[0] - has_last_offset
    # An id's bag is the number of offsets up to its position, less one. Ignored ids go to a spare last bag.
    ones = build.full(shape_of(offsets), 1, I64)
    starts = scatter_leading(build, "sum", build.full([count + 1], 0, I64), [offsets], ones)
    bags = build.expr(build.slice(build.named.cumsum(starts, names_of(starts)[0]), 0, 0, count)) - 1
    if padding_id is not None and (padding_id >= 0 or op.name == "embedding_bag"):
        is_padding = op.expr(ids, I64) == op.expr(padding_id % as_static(shape_of(table)[0]), I64)
        bags = where(is_padding, op.tensor(bag_count, I64), bags)
    rows = embedding(op, table, ids, -1, by_frequency, sparse)
    if weights is not None:
        rows = rows * build.unsqueeze(weights, [1])

    def combined(kind: str, identity: float, values: SSAValue) -> Expr:
        initial = build.full([bag_count + 1, shape_of(values)[1]], identity, dtype_of(values))
        totals = scatter_leading(build, kind, initial, [bags.value], values)
        return build.expr(build.slice(totals, 0, 0, bag_count))

    sizes = combined("sum", 0, build.full([count, 1], 1, rows.dtype))
    if mode == 2:
        y = where(sizes > 0, combined("max", float("-inf"), rows.value), 0)
    else:
        y = combined("sum", 0, rows.value)
    return [y / maximum(sizes, 1) if mode == 1 else y, None, None, None]


class AdvancedIndex(NamedTuple):
    """NumPy's advanced indexing, as integer tensors of one shape."""

    axes: list[int]
    indices: list[SSAValue]

    @property
    def result_position(self) -> int:
        """Where the indices' axes go in the result: in place of the indexed ones if those are adjacent."""
        are_adjacent = self.axes[-1] - self.axes[0] == len(self.axes) - 1
        return self.axes[0] if are_adjacent else 0

    def to_front(self, rank: int) -> list[int]:
        """Return the order of axes that puts the indexed ones first."""
        return [*self.axes, *(axis for axis in range(rank) if axis not in self.axes)]


def is_mask(index: SSAValue) -> bool:
    return dtype_of(index) in (BOOL, U8)


def advanced_index(op: Call, x: SSAValue, given: Sequence[SSAValue | None]) -> AdvancedIndex:
    """Resolve a list with None for each axis that is taken whole. A mask indexes as many axes as it has."""
    build = op.build
    axes: list[int] = []
    indices: list[SSAValue] = []
    position = 0
    for index in given:
        if index is None:
            position += 1
            continue
        parts = [index]
        if is_mask(index):
            rank = len(shape_of(index))
            mask = build.fit(index, shape_of(x)[position : position + rank])
            parts = build.unstack(selection.nonzero(build, mask), 0, rank)
        axes += range(position, position + len(parts))
        indices += parts
        position += len(parts)
    shape = build.broadcast_shapes([shape_of(index) for index in indices])
    return AdvancedIndex(axes, [build.expand(index, shape) for index in indices])


@translates("index.Tensor", "_unsafe_index")
def index(op: Call, x: SSAValue, given: Sequence[SSAValue | None]) -> SSAValue:
    found = advanced_index(op, x, given)
    if found.result_position == 0:
        x = op.build.transpose(x, found.to_front(len(shape_of(x))))
    return op.build.gather(x, found.indices, found.result_position)


@translates("nonzero")
def nonzero(op: Call, x: SSAValue) -> SSAValue:
    return op.build.transpose(selection.nonzero(op.build, x), [1, 0])


@translates("nonzero_static")
def nonzero_static(op: Call, x: SSAValue, size: Integer, fill_value: int) -> SSAValue:
    found = nonzero(op, x)
    along = names_of(found)[0]
    count = op.length(size)
    return op.build.named.slice(op.build.named.pad(found, along, 0, count, fill_value), along, 0, count)


@translates("masked_select")
def masked_select(op: Call, x: SSAValue, mask: SSAValue) -> SSAValue:
    build = op.build
    shape = build.broadcast_shapes([shape_of(x), shape_of(mask)])
    values, chosen = (selection.ravel(build, build.expand(each, shape)) for each in (x, mask))
    return selection.compress(build, values, chosen, 0)


@translates("repeat_interleave.Tensor")
def repeated_indices(op: Call, repeats: SSAValue, output_size: Integer | None) -> Expr:
    """Return each index as often as `repeats` says: the number of runs that end at or before a position."""
    build = op.build
    counts = op.expr(repeats, I64)
    build.evaluator.check((counts >= 0).value, "the repeats cannot be negative")
    total = op.length(build.reduce("sum", counts.value, [0], False))
    if output_size is not None:
        total = build.evaluator.require_equal(total, op.length(output_size), "output_size is not their sum")
    ends = build.named.cumsum(counts.value, names_of(repeats)[0])
    marks = scatter_leading(
        build, "sum", build.full([total + 1], 0, I64), [ends], build.full(shape_of(ends), 1, I64)
    )
    return build.expr(build.named.slice(build.named.cumsum(marks, "d0"), "d0", 0, total))


# Views that only strides can describe.


@translates("diagonal.default")
def diagonal(op: Call, x: SSAValue, offset: int, first: int, second: int) -> SSAValue:
    build = op.build
    evaluator = build.evaluator
    rank = len(shape_of(x))
    pair = [first % rank, second % rank]
    x = build.transpose(x, [*(axis for axis in range(rank) if axis not in pair), *pair])
    rows, columns = shape_of(x)[-2:]
    starts = max(-offset, 0), max(offset, 0)
    count = evaluator.maximum(evaluator.minimum(rows - starts[0], columns - starts[1]), 0)
    positions = build.expr(build.arange(count, I64))
    return build.gather(x, [(positions + start).value for start in starts], rank - 2)


@translates("unfold")
def sliding_windows(op: Call, x: SSAValue, dim: int, size: Integer, step: Integer) -> SSAValue:
    build = op.build
    if not shape_of(x):
        return build.expand(x, [size])
    (taps,) = fresh_names(1, names_of(x))
    window = Window(Axis(taps, op.length(size)), names_of(x)[dim], as_static(step))
    if size == 0:
        shape = list(shape_of(x))
        shape[dim] = shape[dim] // window.stride + 1
        return build.full([*shape, 0], 0, op.dtype)
    build.evaluator.require(shape_of(x)[dim] - window.taps.length, "the window is longer than the axis")
    return build.named.reorder(unfold(build.named, x, window, 0), [*names_of(x), taps])


@translates_in_f32("unfold_backward")
def sliding_windows_backward(op: Call, grad: SSAValue, shape: Sequence[Integer], *window: Any) -> SSAValue:
    zeros = op.build.full(op.shape(shape), 0, dtype_of(grad))
    return vjp(op.build, lambda x: sliding_windows(op, x, *window), zeros, grad)


def storage_positions(
    op: Call, x: SSAValue, shape: Sequence[Integer], strides: Sequence[Integer], offset: Integer | None
) -> tuple[list[int], SSAValue]:
    """Return the order of x's axes in PyTorch's memory, and the position there of each element of a view."""
    build = op.build
    base = traced(op.node.args[0])
    order = memory_order(base)
    if not base.permute(order).is_contiguous() or not isinstance(base.storage_offset(), int):
        raise Invalid("its input is itself a view with gaps, so its strides cannot be followed")
    positions = op.expr(0, I64) if offset is None else op.expr(offset, I64) - base.storage_offset()
    for length, stride in zip(op.shape(shape), strides, strict=True):
        steps = build.expr(build.arange(length, I64)) * op.tensor(stride, I64)
        positions = build.expr(build.unsqueeze(positions.value, [-1])) + steps
    size: Length = product(shape_of(x))
    is_inside = (positions >= 0) & (positions < op.tensor(size, I64))
    build.evaluator.check(is_inside.value, "it reaches memory outside its input")
    return order, positions.value


@translates("as_strided", "as_strided_copy", "prims.as_strided")
def as_strided(op: Call, x: SSAValue, *view: Any) -> SSAValue:
    order, positions = storage_positions(op, x, *view)
    return take(op, op.build.transpose(x, order), positions)

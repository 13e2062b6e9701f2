"""The lowering rule of each primitive: the kernel that computes it.

Most kernels iterate over the axes of the result, and compute one element at each point. Their rules are
registered with `element`. A concat, a scatter and a running sum build their whole kernels themselves.
They use stages, which are loop nests inside a kernel's body.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import singledispatch
from typing import TypeGuard

from xdsl.ir import Operation, SSAValue

from ngraph.dialects import kernels, scalars
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import Bound, LiteralAttr, fresh_name
from ngraph.dialects.diagnostics import error_at, location_prefix
from ngraph.dialects.symbolic.lengths import Length, substitute, variable
from ngraph.dialects.symbolic.ranges import upper_limit
from ngraph.dialects.tensor_axes.base import union, without
from ngraph.dialects.tensor_axes.indexing import out_of_range
from ngraph.dialects.tensors import named_type
from ngraph.support.dtypes import BOOL, F32, F64, U8, widened
from ngraph.transforms.kernels.builder import BodyBuilder, empty_kernel, kernel_of

Indices = Mapping[str, Length]
"""Index expressions for some of a tensor's axes. Any other is indexed by the iteration axis of its name."""


def lower_primitive(op: axes.AxesOp) -> Operation:
    """Return the layout-level op that replaces a primitive: a kernel, unless it is a weight or a constant."""
    result_type = row_major_type(op.type)
    if isinstance(op, axes.WeightOp):
        return kernels.WeightOp.create(result_types=[result_type], properties={"key": op.key})
    # A splat, whose elements are all the same, needs no memory: it becomes a kernel that can be fused.
    if isinstance(op, axes.ConstantOp) and not op.is_splat:
        return kernels.ConstantOp.create(result_types=[result_type], properties={"value": op.value})
    if isinstance(op, axes.ConcatOp):
        return _concat_kernel(op)
    if isinstance(op, axes.ScatteringOp):
        return _scatter_kernel(op)
    if isinstance(op, axes.UpdateSliceOp):
        return _update_slice_kernel(op)
    if isinstance(op, axes.CumsumOp):
        return _cumsum_kernel(op)
    return kernel_of(result_type, lambda body: element(op, body))


def row_major_type(type: axes.TensorType) -> kernels.TensorType:
    """Return the layout-level type that stores a tensor's axes in the order in which `type` lists them."""
    return kernels.TensorType(type.data)


def read_by_name(body: BodyBuilder, tensor: SSAValue, indices: Indices | None = None) -> SSAValue:
    """Read one element. Each axis that is not in `indices` is indexed by the iteration axis of its name."""
    at = _full_index(tensor, indices)
    while _is_plain_view(view := tensor.owner):
        point = dict(zip(view.type.names, at, strict=True))
        tensor = view.x
        at = [substitute(index, point) for index in _full_index(tensor, view.index_map())]
    return body.read(tensor, at)


def _is_plain_view(op: object) -> TypeGuard[axes.ViewOp]:
    """Tell whether an op is a view that every reader can take as an index, so that it needs no kernel."""
    if isinstance(op, axes.MergeOp):  # A merge of several axes would put divisions in the index.
        return len(op.parts.data) < 2
    return isinstance(op, axes.RenameOp | axes.ReorderOp | axes.BroadcastOp | axes.SplitOp)


def _write_by_name(
    body: BodyBuilder, value: SSAValue, tensor: SSAValue, indices: Indices | None = None
) -> None:
    """Write one element. Each axis that is not in `indices` is indexed by the iteration axis of its name."""
    body.write(value, tensor, _full_index(tensor, indices))


def _full_index(tensor: SSAValue, indices: Indices | None) -> list[Length]:
    indices = indices or {}
    return [indices.get(name, variable(name)) for name in named_type(tensor).names]


# Rules that compute one element of the result.


@singledispatch
def element(op: axes.AxesOp, body: BodyBuilder) -> SSAValue:
    """Compute one element of an op's result, where the iteration axes are named like the result's."""
    raise error_at(op, "is a composite; run the decompose pass first")


@element.register
def _splat(op: axes.ConstantOp, body: BodyBuilder) -> SSAValue:
    return body.scalar(op.value, op.type.dtype)


@element.register
def _iota(op: axes.IotaOp, body: BodyBuilder) -> SSAValue:
    return body.index(variable(op.along.data), op.type.dtype)


@element.register
def _length(op: axes.LengthOp, body: BodyBuilder) -> SSAValue:
    return body.index(op.value.data, op.type.dtype)


@element.register
def _elementwise(op: axes.ElementwiseOp, body: BodyBuilder) -> SSAValue:
    operands = [read_by_name(body, x) for x in op.inputs]

    def apply(inner: BodyBuilder) -> SSAValue:
        return inner.apply(op.function, operands, op.type.dtype)

    if not op.can_fail:
        return apply(body)
    # An integer division by zero must fail the call. The check reuses the bounds check of a lookup: as an
    # index into an axis of length 1, the flag is in range only when it is false.
    flag = body.cast(_divides_by_zero(op, operands, body), U8)
    axis = fresh_name("nonzero", op.type.names)
    return body.lookup([flag], {axis: 1}, [location_prefix(op) + scalars.DIVIDED_BY_ZERO], apply)


def _divides_by_zero(op: axes.ElementwiseOp, operands: Sequence[SSAValue], body: BodyBuilder) -> SSAValue:
    """Build the test for a zero divisor or, in a power, for zero raised to a negative exponent."""
    zero = body.scalar(LiteralAttr.of(0, op.type.dtype), op.type.dtype)
    if op.function != "pow":
        _, divisor = operands
        return body.apply("equal", [divisor, zero], BOOL)
    base, exponent = operands
    is_zero_base = body.apply("equal", [base, zero], BOOL)
    is_negative_exponent = body.apply("less", [exponent, zero], BOOL)
    return body.apply("and", [is_zero_base, is_negative_exponent], BOOL)


@element.register
def _bitcast(op: axes.BitcastOp, body: BodyBuilder) -> SSAValue:
    return body.apply("bitcast", [read_by_name(body, op.x)], op.type.dtype)


@element.register
def _unpack(op: axes.UnpackOp, body: BodyBuilder) -> SSAValue:
    shift = body.index(variable(op.into.data) * op.bits, U8)
    shifted = body.apply("shift_right", [read_by_name(body, op.x), shift], U8)
    return body.apply("and", [shifted, body.scalar(LiteralAttr.of(2**op.bits - 1, U8), U8)], U8)


@element.register
def _barrier(op: axes.BarrierOp, body: BodyBuilder) -> SSAValue:
    return read_by_name(body, op.x)


@element.register
def _view(op: axes.ViewOp, body: BodyBuilder) -> SSAValue:
    return read_by_name(body, op.x, op.index_map())


@element.register
def _pad(op: axes.PadOp, body: BodyBuilder) -> SSAValue:
    along = op.along.data
    indices = op.index_map()
    in_bounds = Bound(indices[along], op.source.lengths[along])
    return body.guard([in_bounds], op.fill, lambda inner: read_by_name(inner, op.x, indices))


@element.register
def _reduce(op: axes.ReduceOp, body: BodyBuilder) -> SSAValue:
    over = {name: length for name, length in axes.type_of(op.x).data.axes if name in op.over.data}
    return body.reduce(op.kind.data, over, lambda inner: read_by_name(inner, op.x))


@element.register
def _dot(op: axes.DotOp, body: BodyBuilder) -> SSAValue:
    over = {name: length for name, length in union(op.input_types).items() if name in op.over.data}
    return _sum_of_products(op, body, over, {})


@element.register
def _conv(op: axes.ConvOp, body: BodyBuilder) -> SSAValue:
    # The taps are the filter's axes that count the positions within a window.
    contracted = op.over.data + op.taps
    over = {name: length for name, length in axes.type_of(op.filter).data.axes if name in contracted}
    return _sum_of_products(op, body, over, _window_indices(op))


def _sum_of_products(
    op: axes.AxesOp, body: BodyBuilder, over: Mapping[str, Length], x_indices: Indices
) -> SSAValue:
    """Contract an op's operands x and y over some axes. Narrow ones are widened first."""
    x, y = op.operands
    sum_dtype = widened(op.type.dtype)

    def term(inner: BodyBuilder) -> SSAValue:
        x_element = inner.cast(read_by_name(inner, x, x_indices), sum_dtype)
        y_element = inner.cast(read_by_name(inner, y), sum_dtype)
        return inner.apply("mul", [x_element, y_element], sum_dtype)

    total = body.reduce("sum", over, term)
    return body.cast(total, op.type.dtype)


def _window_indices(op: axes.SlidingOp) -> Indices:
    """Return the input's index along each window's axis, in terms of the output position and the tap."""
    indices = {}
    for window in op.windows.data:
        position = variable(window.along)
        tap = variable(window.taps.name)
        indices[window.along] = position * window.stride + tap * window.dilation - window.before
    return indices


@element.register
def _pool(op: axes.PoolOp, body: BodyBuilder) -> SSAValue:
    """Reduce over the taps of the windows. A tap in the padding gives the reduction's identity."""
    dtype = op.type.dtype
    indices = _window_indices(op)
    lengths = axes.type_of(op.x).lengths
    padded_axes = [window.along for window in op.windows.data if window.before or window.after]
    in_bounds = [Bound(indices[name], lengths[name]) for name in padded_axes]
    identity = LiteralAttr.of(scalars.REDUCTIONS[op.kind.data].identity(dtype), dtype)

    def read_tap(inner: BodyBuilder) -> SSAValue:
        return inner.guard(in_bounds, identity, lambda guarded: read_by_name(guarded, op.x, indices))

    taps = dict(window.taps for window in op.windows.data)
    return body.reduce(op.kind.data, taps, read_tap)


@element.register
def _gather(op: axes.GatherOp, body: BodyBuilder) -> SSAValue:
    def read_table(inner: BodyBuilder, indices: Indices) -> SSAValue:
        return read_by_name(inner, op.table, indices)

    return _with_checked_indices(op, body, op.type.names, read_table)


def _with_checked_indices(
    op: axes.IndexedOp,
    body: BodyBuilder,
    taken_names: Sequence[str],
    access: Callable[[BodyBuilder, Indices], SSAValue],
) -> SSAValue:
    """Read the index operands of a gather or a scatter, and build `access` inside a bounds-checked lookup.

    The lookup binds each index to a new variable, whose name avoids `taken_names`. `access` is given the
    lookup's body, and the variable for each indexed axis of the table.
    """
    table_lengths = op.input_types[0].lengths
    positions = []
    messages = []
    ranges: dict[str, Length] = {}
    indices: dict[str, Length] = {}
    for axis, index_tensor in op.index_by_axis.items():
        variable_name = fresh_name(axis, [*taken_names, *ranges])
        positions.append(read_by_name(body, index_tensor))
        messages.append(location_prefix(op) + out_of_range(axis, table_lengths[axis]))
        ranges[variable_name] = table_lengths[axis]
        indices[axis] = variable(variable_name)
    return body.lookup(positions, ranges, messages, lambda inner: access(inner, indices))


# Rules that build a whole kernel.


def attention_kernels(op: axes.AttentionOp) -> list[kernels.KernelOp]:
    """Build a kernel for attention's weights and one for their product, which `fuse-attention` will merge.

    Until then they are apart, so that the product can take views and an epilogue as any other does.
    """
    keys = op.over.data
    scores = axes.type_of(op.x)
    key_axis = {keys: scores.lengths[keys]}
    softmax_kernel, out = empty_kernel(without(scores.lengths, [keys]), row_major_type(scores))
    body = BodyBuilder(softmax_kernel.body.block)
    visible = op.band.slacks(variable(keys) - variable(op.band.queries)) if op.band else []
    flags = [flag for flag in ("lenient", "safe") if flag in op.properties]
    softmax = body.softmax(key_axis, visible, flags, lambda inner: read_by_name(inner, op.x))
    stage = body.stage(key_axis, serial=True)
    _write_by_name(stage, stage.pick(softmax, variable(keys)), out)
    stage.end()

    def term(inner: BodyBuilder) -> SSAValue:
        factors = [read_by_name(inner, x) for x in (softmax_kernel.results[0], op.values)]
        return inner.apply("mul", factors, op.type.dtype)

    product = kernel_of(row_major_type(op.type), lambda outer: outer.reduce("sum", key_axis, term))
    return [softmax_kernel, product]


def sort_kernels(op: axes.SortOp) -> list[kernels.KernelOp]:
    """Build a kernel that sorts in a tensor with room to work, and a view of the values that it keeps."""
    along = op.along.data
    length = axes.type_of(op.x).lengths[along]
    others = without(op.type.lengths, [along])
    with_room = kernels.TensorType.of(others | {along: kernels.sorting_room(length, op.count)}, op.type.dtype)
    kernel, out = empty_kernel(others, with_room)
    body = BodyBuilder(kernel.body.block).sort({along: length}, op.count)
    _write_by_name(body, read_by_name(body, op.x), out)
    body.end()
    return [kernel, kernel_of(row_major_type(op.type), lambda view: read_by_name(view, kernel.results[0]))]


def _copying_kernel(
    op: axes.AxesOp, table: SSAValue, updated_axes: Sequence[str]
) -> tuple[kernels.KernelOp, SSAValue]:
    """Start a kernel that copies a table in order to update it, and return it with its output.

    It is parallel over the table's other axes, along which no two updates can collide. `outline-kernels`
    drops the copy if the update can be made in place.
    """
    type = row_major_type(op.type)
    parallel_axes = without(type.lengths, updated_axes)
    kernel, out = empty_kernel(parallel_axes, type)
    copy_stage = BodyBuilder(kernel.body.block).stage(without(type.lengths, list(parallel_axes)))
    _write_by_name(copy_stage, read_by_name(copy_stage, table), out)
    copy_stage.end()
    return kernel, out


def _update_slice_kernel(op: axes.UpdateSliceOp) -> kernels.KernelOp:
    """Build a kernel that copies a tensor, and then writes the new part over its slice."""
    kernel, out = _copying_kernel(op, op.x, op.along.data)
    part_axes = without(axes.type_of(op.part).lengths, list(kernel.lengths))
    stage = BodyBuilder(kernel.body.block).stage(part_axes, serial=True)
    indices = {name: start + step * variable(name) for name, (start, step) in op.slices.items()}
    _write_by_name(stage, read_by_name(stage, op.part), out, indices)
    stage.end()
    return kernel


def _scatter_kernel(op: axes.ScatteringOp) -> kernels.KernelOp:
    """Build a kernel that copies the table, and applies the updates one by one, since they may collide."""
    kernel, out = _copying_kernel(op, op.table, op.along.data)
    update_axes = axes.type_of(op.updates).lengths

    def apply_update(inner: BodyBuilder, indices: Indices) -> SSAValue:
        # A scatter with a reduction, such as a scatter-add, combines an update with the element. A plain one
        # overwrites the element.
        if op.reduction:
            old = read_by_name(inner, out, indices)
            update = read_by_name(inner, op.updates)
            new = inner.apply(op.reduction.function, [old, update], op.type.dtype)
        else:
            new = read_by_name(inner, op.updates)
        _write_by_name(inner, new, out, indices)
        return new

    update_stage = BodyBuilder(kernel.body.block).stage(
        without(update_axes, list(kernel.lengths)), serial=True
    )
    _with_checked_indices(op, update_stage, list(update_axes), apply_update)
    update_stage.end()
    return kernel


def _cumsum_kernel(op: axes.CumsumOp) -> kernels.KernelOp:
    """Build a kernel whose serial stage computes `out[i] = out[i - 1] + x[i]` along the summed axis.

    A long f32 sum would pile up rounding errors, so its latest totals are kept in a second result, in f64.
    """
    along = op.along.data
    length = op.type.lengths[along]
    others = without(op.type.lengths, [along])
    kernel, out = empty_kernel(others, row_major_type(op.type))
    totals = out
    if op.type.dtype == F32 and upper_limit(length) > scalars.LONGEST_SUM:
        _, totals = kernel.add_result(kernels.TensorType.of(others, F64))
    dtype = kernels.dtype_of(totals)
    stage = BodyBuilder(kernel.body.block).stage({along: length}, serial=True)

    previous_index = variable(along) - 1
    # The first element is added to -0.0, which changes no float, while 0.0 would change -0.0.
    previous_total = stage.guard(
        [Bound(previous_index, length)],
        LiteralAttr.of(-0.0, dtype),
        lambda inner: read_by_name(inner, totals, {along: previous_index}),
    )
    total = stage.apply("add", [previous_total, stage.cast(read_by_name(stage, op.x), dtype)], dtype)
    if totals is not out:
        _write_by_name(stage, total, totals)
    _write_by_name(stage, stage.cast(total, op.type.dtype), out)
    stage.end()
    return kernel


def _concat_kernel(op: axes.ConcatOp) -> kernels.KernelOp:
    """Build a kernel with one stage for each operand, which copies that operand to its offset."""
    along = op.along.data
    kernel, out = empty_kernel(without(op.type.lengths, [along]), row_major_type(op.type))
    offset: Length = 0
    for x in op.inputs:
        length = axes.type_of(x).lengths[along]
        stage = BodyBuilder(kernel.body.block).stage({along: length})
        _write_by_name(stage, read_by_name(stage, x), out, {along: variable(along) + offset})
        stage.end()
        offset = offset + length
    return kernel

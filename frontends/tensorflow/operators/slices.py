"""TensorFlow's slices: reading them, writing them, and their gradients.

A strided slice is Python's `x[1, 2:8:2, ..., None]`. Its inputs 1, 2 and 3 list a start, an end and a step
for each entry of the subscript, and its attributes are bit masks that say what kind of entry each is.
"""

from typing import NamedTuple

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.operators import where
from ngraph.dialects.tensor_axes import SliceOp, type_of
from ngraph.frontends.positional import (
    Integer,
    Invalid,
    PositionalBuilder,
    dtype_of,
    format_shape,
    names_of,
    shape_of,
)
from ngraph.frontends.positional.scattering import scatter
from ngraph.frontends.tensorflow.node import Node, translates
from ngraph.frontends.tensorflow.operands import expect_same_shape, length_inputs
from ngraph.frontends.tensorflow.values import Resource
from ngraph.support.dtypes import I64


@translates("Slice")
def slice_(node: Node) -> SSAValue:
    """Take a start and a size along each axis. A size of -1 takes the rest of the axis."""
    evaluator = node.build.evaluator
    x = node[0]
    starts = length_inputs(node, 1)
    sizes = node.integer_inputs(2)
    message = (
        f"cannot take {format_shape(sizes)} from {format_shape(starts)} "
        f"of the shape {format_shape(shape_of(x))}"
    )
    if not len(starts) == len(sizes) == len(shape_of(x)):
        raise Invalid(message)
    for (name, length), start, size in zip(type_of(x).data.axes, starts, sizes, strict=True):
        count = where(evaluator.expr(size) == -1, length - start, size).to_length()
        # `require` demands that its first argument is not negative.
        evaluator.require(count, message)
        evaluator.require(length - start - count, message)
        x = node.build.named.slice(x, name, start, count)
    return x


# Subscripts.


class _Range(NamedTuple):
    """A range along one axis, as Python's `slice` is. A start or an end of None is left open."""

    start: Integer | None
    end: Integer | None
    step: Integer


_WHOLE_AXIS = _Range(None, None, 1)


class _Subscript(NamedTuple):
    """The subscript of a strided slice, matched with the axes of the tensor that it slices."""

    selections: dict[str, _Range | Integer]
    """The range or the single index for each axis, by its name. An axis that is taken whole is left out."""
    new_axes: list[int]
    """The positions in the result at which axes of length 1 are inserted."""


def _read_subscript(node: Node, x: SSAValue) -> _Subscript:
    """Decode a strided slice's inputs and masks, for slicing x."""
    starts = node.integer_inputs(1)
    ends = node.integer_inputs(2)
    steps = node.integer_inputs(3)
    if not len(starts) == len(ends) == len(steps):
        raise Invalid(f"it has {len(starts)} starts, {len(ends)} ends and {len(steps)} strides")

    def entries_in(mask_name: str) -> set[int]:
        mask = node.integer(mask_name, 0)
        return {entry for entry in range(len(starts)) if mask & (1 << entry)}

    ellipses = entries_in("ellipsis_mask")
    new_axes = entries_in("new_axis_mask")
    single_indices = entries_in("shrink_axis_mask")
    open_starts = entries_in("begin_mask")
    open_ends = entries_in("end_mask")
    if len(ellipses) > 1:
        raise Invalid("it has more than one ellipsis")
    indexed_rank = len(starts) - len(ellipses | new_axes)
    ellipsis_rank = len(names_of(x)) - indexed_rank
    if ellipsis_rank < 0:
        raise Invalid(f"it has too many subscripts for the shape {format_shape(shape_of(x))}")

    subscript = _Subscript({}, [])
    remaining_axes = list(names_of(x))
    result_rank = 0
    for entry, (start, end, step) in enumerate(zip(starts, ends, steps, strict=True)):
        if entry in ellipses:
            del remaining_axes[:ellipsis_rank]
            result_rank += ellipsis_rank
        elif entry in new_axes:
            subscript.new_axes.append(result_rank)
            result_rank += 1
        elif entry in single_indices:
            subscript.selections[remaining_axes.pop(0)] = start
        else:
            name = remaining_axes.pop(0)
            selection = _Range(
                None if entry in open_starts else start, None if entry in open_ends else end, step
            )
            if selection != _WHOLE_AXIS:
                subscript.selections[name] = selection
            result_rank += 1
    return subscript


def _select(build: PositionalBuilder, x: SSAValue, along: str, selection: _Range | Integer) -> SSAValue:
    """Slice one axis of x. A single index leaves the axis with length 1."""
    if isinstance(selection, _Range):
        return _select_range(build, x, along, selection)
    evaluator = build.evaluator
    length = type_of(x).lengths[along]
    index = evaluator.expr(selection)
    position = where(index < 0, index + length, index).to_length()
    message = f"the index {format_shape([selection])} is out of range for a length of {length}"
    # `require` demands that its first argument is not negative.
    evaluator.require(position, message)
    evaluator.require(length - 1 - position, message)
    return build.named.slice(x, along, position, 1)


def _select_range(build: PositionalBuilder, x: SSAValue, along: str, selection: _Range) -> SSAValue:
    evaluator = build.evaluator
    length = type_of(x).lengths[along]
    start, end, step = selection
    is_backwards = evaluator.expr(step) < 0
    # An open start or end becomes a bound at or beyond the edge, which `build.slice` clamps. Going backwards,
    # the end must lie before element 0, and is `-length - 1` since negative bounds count from the end.
    if start is None:
        start = where(is_backwards, length, 0).value
    if end is None:
        end = where(is_backwards, -length - 1, length).value
    if is_backwards.value != 0:  # The step is negative, or may be.
        # Going backwards from before the first element gives nothing, but `build.slice` clamps the start.
        # The product of two conditions is their logical and. An end of `length` then selects nothing.
        is_empty = is_backwards * (evaluator.expr(start) < -length)
        end = where(is_empty, length, end).value
    return build.slice(x, names_of(x).index(along), start, end, step)


# Reading.


@translates("StridedSlice")
def strided_slice(node: Node) -> SSAValue:
    build = node.build
    x = node[0]
    subscript = _read_subscript(node, x)
    for name, selection in subscript.selections.items():
        if isinstance(selection, SSAValue):
            # Unlike a slice, a gather at a computed index needs no data-dependent dimension.
            x = build.gather(x, [selection], names_of(x).index(name))
            continue
        x = _select(build, x, name, selection)
        if not isinstance(selection, _Range):
            x = build.named.split(x, name, {})  # A split into no parts drops the axis.
    return build.unsqueeze(x, subscript.new_axes)


# Gradients and writing. A "region" is the selected part of a tensor, which still has all the tensor's axes.


def _region_to_result(build: PositionalBuilder, region: SSAValue, subscript: _Subscript) -> SSAValue:
    """Give a region the shape of the slice's result: drop the singly indexed axes, and insert new ones."""
    dropped = [
        names_of(region).index(name)
        for name, selection in subscript.selections.items()
        if not isinstance(selection, _Range)
    ]
    return build.unsqueeze(build.squeeze(region, dropped), subscript.new_axes)


def _result_to_region(build: PositionalBuilder, y: SSAValue, region: SSAValue) -> SSAValue:
    """Give a tensor that is shaped like the slice's result the axes of the region."""
    return build.rename(build.reshape(y, shape_of(region)), names_of(region))


@translates("StridedSliceGrad")
def strided_slice_gradient(node: Node) -> SSAValue:
    """Return zeros of the shape in input 0, with the cotangent in input 4 placed where the slice was."""
    build = node.build
    shape = length_inputs(node, 0)
    cotangent = node[4]

    # Slice a dummy tensor, only to get the ops whose VJPs are then applied in reverse.
    region = build.full(shape, 0, dtype_of(cotangent))
    subscript = _read_subscript(node, region)
    slice_ops = []
    for name, selection in subscript.selections.items():
        sliced = _select(build, region, name, selection)
        # A selection of the whole axis may emit no op, and then there is nothing to undo.
        if sliced is not region and isinstance(sliced.owner, SliceOp):
            slice_ops.append(sliced.owner)
        region = sliced

    _, cotangent = expect_same_shape(build, [_region_to_result(build, region, subscript), cotangent])
    cotangent = _result_to_region(build, cotangent, region)
    for op in reversed(slice_ops):
        # `pull_back` is the op's VJP, which pads the cotangent with zeros to the shape that was sliced.
        padded = op.pull_back(build.named, cotangent, 0)
        assert padded is not None
        cotangent = build.fit(build.named.reorder(padded, op.source.names), op.source.shape)
    return cotangent


@translates("TensorStridedSliceUpdate")
def update_slice(node: Node) -> SSAValue:
    return _with_slice_replaced(node, node[0])


@translates("StridedSliceAssign", "ResourceStridedSliceAssign", writes=True)
def assign_slice(node: Node) -> Resource:
    variable = node.resource(0)
    node.scope.write(variable, _with_slice_replaced(node, node.scope.read(variable)))
    return variable


def _with_slice_replaced(node: Node, x: SSAValue) -> SSAValue:
    """Return x with the node's slice replaced by its input 4, which is broadcast. This is a scatter."""
    build = node.build
    lengths = type_of(x).lengths
    subscript = _read_subscript(node, x)

    # Slicing 0, 1, 2, ... gives the indices to write along each axis.
    indices = {}
    for name, selection in subscript.selections.items():
        all_indices = build.named.iota(Axis(name, lengths[name]), I64)
        indices[name] = _select(build, all_indices, name, selection)

    # The region and the result are dummy tensors, of which only the types are used.
    region_lengths = lengths | {name: shape_of(selected)[0] for name, selected in indices.items()}
    region = build.named.broadcast(build.full([], 0, dtype_of(x)), region_lengths)
    result = _region_to_result(build, region, subscript)
    updates = build.expand(build.fit_to_broadcast(node[4], result), shape_of(result))
    updates = _result_to_region(build, updates, region)
    # Without indices, the slice is the whole of x.
    return scatter(build.named, "last", x, updates, indices) if indices else updates

"""TensorFlow's ops that read shapes, make tensors of given shapes, and move elements without computing."""

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.operators import maximum, where
from ngraph.dialects.symbolic.lengths import Length, product
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.positional import (
    Invalid,
    as_static,
    dtype_of,
    format_shape,
    fresh_axes,
    normalize_axis,
    patterns,
    rearranging,
    shape_of,
)
from ngraph.frontends.tensorflow.node import Node, translates, translates_in_f32
from ngraph.frontends.tensorflow.operands import (
    expect_same_shape,
    forbid_negative_indices,
    input_of_rank,
    integer_type,
    length_input,
    length_inputs,
    shape_tensor,
)
from ngraph.frontends.tensorflow.values import TensorList
from ngraph.support.dtypes import I32, kind_of

# Shapes as tensors.


@translates("Shape", "ShapeN")
def shape(node: Node) -> list[SSAValue]:
    dtype = integer_type(node, "out_type", I32)
    return [shape_tensor(node.build, shape_of(x), dtype) for x in node.tensors]


@translates("Size")
def size(node: Node) -> SSAValue:
    dtype = integer_type(node, "out_type", I32)
    vector = shape_tensor(node.build, [product(shape_of(node[0]))], dtype)
    return node.build.reshape(vector, [])


@translates("Rank")
def rank(node: Node) -> SSAValue:
    return node.build.full([], len(shape_of(node[0])), I32)


@translates("BroadcastArgs")
def broadcast_shapes(node: Node) -> SSAValue:
    common = node.build.broadcast_shapes([length_inputs(node, 0), length_inputs(node, 1)])
    return shape_tensor(node.build, common, dtype_of(node[0]))


@translates("BroadcastGradientArgs", outputs="r0 r1")
def broadcast_axes(node: Node) -> list[SSAValue]:
    """Return the axes along which each of two shapes is broadcast, and over which its gradient is summed.

    A dynamic dimension is assumed not to be broadcast.
    """
    build = node.build
    shapes = [_shape_known_at_import(node, 0), _shape_known_at_import(node, 1)]
    rank = len(build.broadcast_shapes(shapes))
    padded_shapes = [[1] * (rank - len(shape)) + shape for shape in shapes]
    for a, b in zip(*padded_shapes, strict=True):
        # The axes are chosen while importing, so a length that is 1 only at run time would be left unsummed.
        # Unless one of the two is the constant 1, they must therefore be equal.
        if 1 not in (a, b):
            build.evaluator.require_equal(
                a, b, "a length that depends on the data cannot stretch in a gradient"
            )

    # TensorFlow lists every axis of length 1, unless the shapes are equal.
    are_equal = shapes[0] == shapes[1]
    results = []
    for shape in padded_shapes:
        axes = [] if are_equal else [axis for axis, length in enumerate(shape) if length == 1]
        results.append(shape_tensor(build, axes, dtype_of(node[0])))
    return results


def _shape_known_at_import(node: Node, position: int) -> list[Length]:
    """Return the lengths in an input. If one is unknown, ask for the model to be specialized on it."""
    return [as_static(n) if isinstance(n, SSAValue) else n for n in node.integer_inputs(position)]


@translates("ConcatOffset")
def concat_offsets(node: Node) -> list[SSAValue]:
    """Return the index at which each piece of a concat starts, given the axis and the pieces' shapes."""
    # The first shape is read by itself, so that a node without any is refused.
    shapes = [length_inputs(node, 1)]
    shapes += [length_inputs(node, position) for position in range(2, len(node.inputs))]
    rank = len(shapes[0])
    if any(len(shape) != rank for shape in shapes):
        raise Invalid(f"cannot join the shapes {' and '.join(map(format_shape, shapes))}")
    axis = normalize_axis(node.axis(0), rank)

    results = []
    offset: list[Length] = [0] * rank
    for shape in shapes:
        results.append(shape_tensor(node.build, offset, dtype_of(node[1])))
        offset[axis] += shape[axis]
    return results


@translates("InvertPermutation")
def invert_permutation(node: Node) -> SSAValue:
    """Compute `inverse[permutation[i]] = i`. An element that stays -1 shows that it was no permutation."""
    build = node.build
    (length,) = shape_of(input_of_rank(node, 0, 1, 1))
    # "d0" is the name that the builder gives the first axis of a new tensor, such as `unset`.
    permutation = build.rename(node.indices(0), ["d0"])
    dtype = dtype_of(permutation)
    unset = build.full([length], -1, dtype)
    positions = build.arange(length, dtype)
    inverse = build.named.scatter(
        "last", unset, positions, {"d0": forbid_negative_indices(build, permutation)}
    )
    is_set = build.expr(inverse) >= 0
    build.evaluator.check(is_set.value, "the permutation repeats a number")
    return inverse


# New tensors.


@translates("Fill")
def fill(node: Node) -> SSAValue:
    lengths = fresh_axes(length_inputs(node, 0))
    return node.build.named.broadcast(node.scalar(1), lengths)


@translates("Empty")
def empty(node: Node) -> SSAValue:
    # TensorFlow leaves the elements undefined, or zeroes them if asked to, so zeros serve for both.
    return node.build.full(length_inputs(node, 0), 0, node.dtype("dtype"))


@translates("ZerosLike")
def zeros_like(node: Node) -> SSAValue | TensorList:
    value = node.value(0)
    if isinstance(value, TensorList):
        return value.zeros_like(node.build)
    return node.build.full(shape_of(node[0]), 0, dtype_of(node[0]))


@translates("OnesLike")
def ones_like(node: Node) -> SSAValue:
    return node.build.full(shape_of(node[0]), 1, dtype_of(node[0]))


@translates_in_f32("Range")
def range_(node: Node) -> SSAValue:
    build = node.build
    start, limit, step = (build.expr(node.scalar(position)) for position in range(3))
    leads_away = where(step < 0, start < limit, start > limit)
    build.evaluator.check((~leads_away).value, "its step leads away from its limit")
    return patterns.progression(build, start.value, limit.value, step.value, start.dtype)


@translates_in_f32("LinSpace")
def evenly_spaced(node: Node) -> Expr:
    """Return evenly spaced points. The last is exactly `stop`, except that a single point is `start`."""
    build = node.build
    count = length_input(node, 2)
    dtype = dtype_of(node[0])
    if kind_of(dtype) != "f":
        raise Invalid(f"works on floats, not on {dtype}")
    # `require` demands that its first argument is not negative.
    build.evaluator.require(count - 1, "it needs at least one point")
    start = build.expr(node.scalar(0))
    stop = build.expr(node.scalar(1))
    index = build.expr(build.arange(count, dtype))
    intervals = maximum(build.expr(build.evaluator.tensor(count - 1, dtype)), 1)
    spacing = (stop - start) / intervals
    points = start + index * spacing
    return where(index == intervals, stop, points)


@translates("OneHot")
def one_hot(node: Node) -> SSAValue:
    depth = length_input(node, 1)
    on_value = node.scalar(2)
    off_value = node.scalar(3)
    return patterns.one_hot(node.build, node.indices(0), depth, on_value, off_value, node.integer("axis", -1))


# Views.


@translates("Reshape")
def reshape(node: Node) -> SSAValue:
    new_shape = node.integer_inputs(1)
    x = node[0]
    old_shape = shape_of(x)
    if 0 in new_shape and 0 in old_shape and new_shape.count(-1) == 1:
        # The -1 would be 0 / 0, so TensorFlow leaves the zero lengths out of both sizes.
        new_lengths = [node.build.evaluator.length(n) for n in new_shape]
        new_size = product(n for n in new_lengths if n not in (0, -1))
        old_size = product(n for n in old_shape if n != 0)
        new_shape[new_shape.index(-1)] = old_size // new_size
    return node.build.reshape(x, new_shape)


@translates("Squeeze")
def squeeze(node: Node) -> SSAValue:
    """Drop the listed axes, or all axes of length 1 if none is listed."""
    x = node[0]
    axes = node.integers("squeeze_dims", []) or rearranging.unit_axes(node.build, x)
    return node.build.squeeze(x, axes)


@translates("ExpandDims")
def expand_dims(node: Node) -> SSAValue:
    return node.build.unsqueeze(node[0], [node.axis(1)])


@translates("Transpose", "ConjugateTranspose")
def transpose(node: Node) -> SSAValue:
    return node.build.transpose(node[0], node.static_integers(1))


@translates("BroadcastTo")
def broadcast_to(node: Node) -> SSAValue:
    build = node.build
    lengths = length_inputs(node, 1)
    x = node[0]
    # `expand` broadcasts both ways, so x is first checked against a tensor of the wanted shape.
    dummy_target = build.full(lengths, 0, I32)
    return build.expand(build.fit_to_broadcast(x, dummy_target), lengths)


@translates("Tile")
def tile(node: Node) -> SSAValue:
    return rearranging.tile(node.build, node[0], length_inputs(node, 1))


@translates("Reverse", "ReverseV2")
def reverse(node: Node) -> SSAValue:
    """Flip some axes. ReverseV2 lists them, and Reverse has a bool for each axis."""
    axes = (
        node.static_integers(1) if node.op == "ReverseV2" else np.flatnonzero(node.static_input(1)).tolist()
    )
    return rearranging.flip_axes(node.build, node[0], axes)


@translates("ReverseSequence")
def reverse_sequence(node: Node) -> SSAValue:
    batch_axis = node.integer("batch_dim", 0)
    sequence_axis = node.integer("seq_dim")
    node.build.distinct_axes_at(node[0], [batch_axis, sequence_axis])  # This checks that they differ.
    return rearranging.reverse_sequences(node.build, node[0], node.indices(1), batch_axis, sequence_axis)


@translates("Roll")
def roll(node: Node) -> SSAValue:
    x = node[0]
    shifts = node.integer_inputs(1)
    axes = node.static_integers(2)
    if len(shifts) != len(axes):
        raise Invalid(f"it has {len(shifts)} shifts for {len(axes)} axes")
    for axis, shift in zip(axes, shifts, strict=True):
        x = rearranging.roll(node.build, x, axis, shift)
    return x


# Joining and splitting.


@translates("Pack", "ParallelConcat")
def pack(node: Node) -> SSAValue:
    """Join tensors that have one shape: along a new axis for Pack, and along the first for ParallelConcat."""
    join = node.build.stack if node.op == "Pack" else node.build.concat
    return join(expect_same_shape(node.build, node.tensors), node.integer("axis", 0))


@translates("Unpack")
def unpack(node: Node) -> list[SSAValue]:
    build = node.build
    axis = node.integer("axis", 0)
    count = node.result_count("num")
    x = node[0]
    (axis_name,) = build.axes_at(x, [axis])
    length = shape_of(x)[axis]
    build.evaluator.require_equal(length, count, f"cannot unpack a length of {length} into {count} tensors")
    return [build.named.item(x, axis_name, i) for i in range(count)]


@translates("Concat", "ConcatV2")
def concat(node: Node) -> SSAValue:
    """Concatenate tensors. The axis is the first input of Concat, and the last of ConcatV2."""
    inputs = node.tensors
    if len(inputs) < 2:
        raise Invalid("it has nothing to join")
    if node.op == "Concat":
        return node.build.concat(inputs[1:], node.axis(0))
    return node.build.concat(inputs[:-1], node.axis(-1))


def _length_at(x: SSAValue, axis: int) -> Length:
    """Return the length of an axis, whose position may count from the end and is checked."""
    shape = shape_of(x)
    return shape[normalize_axis(axis, len(shape))]


@translates("Split")
def split_evenly(node: Node) -> list[SSAValue]:
    x = node[1]
    axis = node.axis(0)
    count = node.result_count("num_split")
    length = _length_at(x, axis)
    message = f"cannot split a length of {length} into {count}"
    part_length = rearranging.divide_exactly(node.build, length, count, message)
    return node.build.split(x, axis, [part_length] * count)


@translates("SplitV")
def split(node: Node) -> list[SSAValue]:
    """Split an axis into parts of given sizes. One size may be -1, which takes the rest."""
    evaluator = node.build.evaluator
    x = node[0]
    sizes = node.integer_inputs(1)
    axis = node.axis(2)
    count = node.integer("num_split")
    if len(sizes) != count or sizes.count(-1) > 1:
        raise Invalid(f"cannot split into {count} parts of {format_shape(sizes)}")

    # The call may decide which size is -1. So all are subtracted, and `- 1` cancels that one.
    rest = evaluator.expr(_length_at(x, axis)) - 1
    for size in sizes:
        rest = rest - size
    lengths = [where(evaluator.expr(size) == -1, rest, size).value for size in sizes]
    return node.build.split(x, axis, lengths)

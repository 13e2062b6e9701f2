"""TensorFlow's ops that read shapes, make tensors of given shapes, and move elements without computing."""

from itertools import accumulate

from xdsl.ir import SSAValue

from ngraph.dialects.operators import where
from ngraph.dialects.symbolic.lengths import product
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
from ngraph.frontends.tensorflow.node import Node, computes, translates
from ngraph.frontends.tensorflow.operands import (
    alike,
    from_start,
    integer_type,
    length_input,
    length_inputs,
    of_rank,
    shape_tensor,
)
from ngraph.frontends.tensorflow.values import Items
from ngraph.support.dtypes import I32, kind_of

# Shapes as tensors.


@translates("Shape", "ShapeN")
def shape(node: Node) -> list[SSAValue]:
    return [shape_tensor(node.build, shape_of(x), integer_type(node, "out_type", I32)) for x in node.tensors]


@translates("Size")
def size(node: Node) -> SSAValue:
    dtype = integer_type(node, "out_type", I32)
    return node.build.reshape(shape_tensor(node.build, [product(shape_of(node[0]))], dtype), [])


@translates("Rank")
def rank(node: Node) -> SSAValue:
    return node.build.full([], len(shape_of(node[0])), I32)


@translates("BroadcastArgs")
def broadcast_shapes(node: Node) -> SSAValue:
    common = node.build.broadcast_shapes([length_inputs(node, 0), length_inputs(node, 1)])
    return shape_tensor(node.build, common, dtype_of(node[0]))


@translates("BroadcastGradientArgs", outputs="r0 r1")
def stretched_axes(node: Node) -> list[SSAValue]:
    """The axes over which each operand's gradient is summed. A free length is taken not to stretch."""
    build = node.build
    shapes = [
        [as_static(n) if isinstance(n, SSAValue) else n for n in node.integer_inputs(i)] for i in (0, 1)
    ]
    rank = len(build.broadcast_shapes(shapes))
    padded = [[*[1] * (rank - len(shape)), *shape] for shape in shapes]
    for a, b in zip(*padded, strict=True):
        if 1 not in (a, b):
            build.evaluator.require_equal(
                a, b, "a length that depends on the data cannot stretch in a gradient"
            )
    chosen = ([i for i, n in enumerate(shape) if n == 1 and shapes[0] != shapes[1]] for shape in padded)
    return [shape_tensor(build, axes, dtype_of(node[0])) for axes in chosen]


@translates("ConcatOffset")
def concat_offsets(node: Node) -> list[SSAValue]:
    shapes = [length_inputs(node, i) for i in range(1, max(len(node.inputs), 2))]
    if len(set(map(len, shapes))) > 1:
        raise Invalid(f"cannot join the shapes {' and '.join(map(format_shape, shapes))}")
    axis = normalize_axis(node.axis(0), rank := len(shapes[0]))
    starts = [0, *accumulate(shape[axis] for shape in shapes[:-1])]
    offsets = ([start if i == axis else 0 for i in range(rank)] for start in starts)
    return [shape_tensor(node.build, offset, dtype_of(node[1])) for offset in offsets]


@translates("InvertPermutation")
def invert_permutation(node: Node) -> SSAValue:
    build, named = node.build, node.build.named
    shape = shape_of(of_rank(node, 0, 1, 1))
    order = build.rename(node.indices(0), ["d0"])
    nowhere, places = build.full(shape, -1, dtype_of(order)), build.arange(shape[0], dtype_of(order))
    inverse = named.scatter("last", nowhere, places, {"d0": from_start(build, order)})
    build.evaluator.check(build.apply("greater_equal", inverse, 0), "the permutation repeats a number")
    return inverse


# New tensors.


@translates("Fill")
def fill(node: Node) -> SSAValue:
    lengths = fresh_axes(length_inputs(node, 0))
    return node.build.named.broadcast(node.scalar(1), lengths)


@translates("Empty")
def empty(node: Node) -> SSAValue:
    return node.build.full(length_inputs(node, 0), 0, node.dtype("dtype"))


@translates("ZerosLike", "OnesLike")
def constant_like(node: Node) -> SSAValue | Items:
    if node.op == "ZerosLike" and isinstance(items := node.value(0), Items):
        return items.zeros(node.build)
    return node.build.full(shape_of(node[0]), int(node.op == "OnesLike"), dtype_of(node[0]))


@computes("Range")
def range_(node: Node) -> SSAValue:
    build, f, (start, limit, step) = node.build, node.build.apply, map(node.scalar, range(3))
    is_backwards = f("where", f("less", step, 0), f("less", start, limit), f("greater", start, limit))
    build.evaluator.check(f("not", is_backwards), "its step leads away from its limit")
    return patterns.progression(build, start, limit, step, dtype_of(start))


@computes("LinSpace")
def evenly_spaced(node: Node) -> SSAValue:
    build, f, count, dtype = node.build, node.build.apply, length_input(node, 2), dtype_of(node[0])
    if kind_of(dtype) != "f":
        raise Invalid(f"works on floats, not on {dtype}")
    build.evaluator.require(count - 1, "it needs at least one point")
    start, stop = node.scalar(0), node.scalar(1)
    steps = build.arange(count, dtype)
    last = f("max", build.evaluator.tensor(count - 1, dtype), 1)
    y = f("add", start, f("mul", steps, f("div", f("sub", stop, start), last)))
    return f("where", f("equal", steps, last), stop, y)


@translates("OneHot")
def one_hot(node: Node) -> SSAValue:
    depth, on, off = length_input(node, 1), node.scalar(2), node.scalar(3)
    return patterns.one_hot(node.build, node.indices(0), depth, on, off, node.integer("axis", -1))


# Views.


@translates("Reshape")
def reshape(node: Node) -> SSAValue:
    new, old = node.integer_inputs(1), shape_of(node[0])
    if 0 in new and 0 in old and new.count(-1) == 1:  # The lengths that are 0 are left out of the quotient.
        given = product(n for n in map(node.build.evaluator.length, new) if n not in (0, -1))
        new[new.index(-1)] = product(n for n in old if n != 0) // given
    return node.build.reshape(node[0], new)


@translates("Squeeze")
def squeeze(node: Node) -> SSAValue:
    build, x = node.build, node[0]
    return build.squeeze(x, node.integers("squeeze_dims", []) or rearranging.unit_axes(build, x))


@translates("ExpandDims")
def expand_dims(node: Node) -> SSAValue:
    return node.build.unsqueeze(node[0], [node.axis(1)])


@translates("Transpose", "ConjugateTranspose")
def transpose(node: Node) -> SSAValue:
    return node.build.transpose(node[0], node.listed(1))


@translates("BroadcastTo")
def broadcast_to(node: Node) -> SSAValue:
    build, lengths = node.build, length_inputs(node, 1)
    return build.expand(build.fit_to_broadcast(node[0], build.full(lengths, 0, I32)), lengths)


@translates("Tile")
def tile(node: Node) -> SSAValue:
    return rearranging.tile(node.build, node[0], length_inputs(node, 1))


@translates("Reverse", "ReverseV2")
def reverse(node: Node) -> SSAValue:
    """The first version has a bool for each axis."""
    chosen = node.listed(1) if node.op == "ReverseV2" else node.known(1).ravel().nonzero()[0].tolist()
    return rearranging.flip_axes(node.build, node[0], chosen)


@translates("ReverseSequence")
def reverse_sequence(node: Node) -> SSAValue:
    chosen = node.integer("batch_dim", 0), node.integer("seq_dim")
    node.build.distinct_axes_at(node[0], chosen)
    return rearranging.reverse_sequences(node.build, node[0], node.indices(1), *chosen)


@translates("Roll")
def roll(node: Node) -> SSAValue:
    x, shifts, chosen = node[0], node.integer_inputs(1), node.listed(2)
    if len(shifts) != len(chosen):
        raise Invalid(f"it has {len(shifts)} shifts for {len(chosen)} axes")
    for axis, shift in zip(chosen, shifts, strict=True):
        x = rearranging.roll(node.build, x, axis, shift)
    return x


# Joining and parting.


@translates("Pack", "ParallelConcat")
def pack(node: Node) -> SSAValue:
    join = node.build.stack if node.op == "Pack" else node.build.concat
    return join(alike(node.build, node.tensors), node.integer("axis", 0))


@translates("Unpack")
def unpack(node: Node) -> list[SSAValue]:
    build, axis, count = node.build, node.integer("axis", 0), node.count("num")
    (along,), length = build.axes_at(node[0], [axis]), shape_of(node[0])[axis]
    build.evaluator.require_equal(length, count, f"cannot unpack a length of {length} into {count} tensors")
    return [build.named.item(node[0], along, i) for i in range(count)]


@translates("Concat", "ConcatV2")
def concat(node: Node) -> SSAValue:
    *first, last = node.tensors
    if not first:
        raise Invalid("it has nothing to join")
    parts, axis = (first, node.axis(-1)) if node.op == "ConcatV2" else ([*first[1:], last], node.axis(0))
    return node.build.concat(parts, axis)


@translates("Split")
def split_evenly(node: Node) -> list[SSAValue]:
    x, axis, count = node[1], node.axis(0), node.count("num_split")
    length = shape_of(x)[normalize_axis(axis, len(shape_of(x)))]
    part = rearranging.divide_exactly(
        node.build, length, count, f"cannot split a length of {length} into {count}"
    )
    return node.build.split(x, axis, [part] * count)


@translates("SplitV")
def split(node: Node) -> list[SSAValue]:
    """One size may be -1, and takes the rest."""
    evaluator = node.build.evaluator
    x = node[0]
    sizes = node.integer_inputs(1)
    axis = node.axis(2)
    if len(sizes) != node.integer("num_split") or sizes.count(-1) > 1:
        raise Invalid(f"cannot split into {node.integer('num_split')} parts of {format_shape(sizes)}")
    rest = evaluator.expr(shape_of(x)[normalize_axis(axis, len(shape_of(x)))]) - 1
    for size in sizes:
        rest = rest - size
    return node.build.split(x, axis, [where(evaluator.expr(size) == -1, rest, size).value for size in sizes])

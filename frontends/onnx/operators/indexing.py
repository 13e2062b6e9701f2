"""ONNX's operators that read and write at given positions."""

from collections.abc import Mapping

from xdsl.ir import SSAValue

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import Axis, NamesAttr
from ngraph.dialects.symbolic.lengths import Length, product
from ngraph.frontends.onnx.node import Node, computes, translates
from ngraph.frontends.onnx.tensors import element_type
from ngraph.frontends.positional import (
    Invalid,
    dtype_of,
    format_shape,
    names_of,
    normalize_axis,
    patterns,
    rearranging,
    scattering,
    selection,
    shape_of,
)
from ngraph.frontends.positional.checking import expect_axes
from ngraph.support.dtypes import I64, kind_of


@translates("Gather")
def gather(node: Node) -> SSAValue:
    return node.build.gather(
        node[0], [node[1]], normalize_axis(node.integer("axis", 0), len(names_of(node[0])))
    )


@translates("GatherElements")
def gather_elements(node: Node) -> SSAValue:
    table, named = node[0], node.build.named
    names = names_of(table)
    if len(names_of(node[1])) != len(names):
        raise Invalid("the data and the indices must have the same number of axes")
    indices, (along,) = (
        node.build.rename(node[1], names),
        node.build.axes_at(table, [node.integer("axis", 0)]),
    )
    for name, length in axes.type_of(indices).data.axes:
        table = table if name == along else named.slice(table, name, 0, length)
    return named.make(axes.GatherOp, [table, indices], names, along=NamesAttr((along,)))


@translates("GatherND")
def gather_nd(node: Node) -> SSAValue:
    return selection.gather_nd(node.build, node[0], node[1], node.integer("batch_dims", 0))


@translates("Trilu")
def trilu(node: Node) -> SSAValue:
    build, x = node.build, node[0]
    if len(shape_of(x)) < 2:
        raise Invalid("needs at least two axes")
    offset = 0 if node.optional(1) is None else node.scalar(1)
    kept = build.apply(
        "greater_equal" if node.flag("upper", True) else "less_equal",
        patterns.diagonal_numbers(build, *shape_of(x)[-2:]),
        offset,
    )
    return build.apply("where", kept, x, 0)


@translates("EyeLike")
def eye_like(node: Node) -> SSAValue:
    build, x = node.build, node[0]
    if len(shape_of(x)) != 2:
        raise Invalid(f"takes a matrix, but got the shape {format_shape(shape_of(x))}")
    dtype = element_type(node.integer("dtype")) if node.has("dtype") else dtype_of(x)
    return build.named.cast(
        build.apply("equal", patterns.diagonal_numbers(build, *shape_of(x)[-2:]), node.integer("k", 0)), dtype
    )


@translates("OneHot")
def one_hot(node: Node) -> SSAValue:
    build, f = node.build, node.build.apply
    depth, indices = (
        build.evaluator.length(build.named.cast(node.scalar(1), I64)),
        build.named.cast(node[0], I64),
    )
    if node.opset >= 11 and kind_of(dtype_of(node[0])) != "u":
        indices = f("where", f("less", indices, 0), f("add", indices, build.evaluator.tensor(depth)), indices)
    build.evaluator.require_equal(
        product(shape_of(node[2])), 2, "the values must be two: one for off, and one for on"
    )
    off, on = build.unstack(build.reshape(node[2], [2]), 0, 2)
    return patterns.one_hot(build, indices, depth, on, off, node.integer("axis", -1))


@translates("ReverseSequence")
def reverse_sequence(node: Node) -> SSAValue:
    x, chosen = node[0], (node.integer("batch_axis", 1), node.integer("time_axis", 0))
    if sorted(chosen) != [0, 1] or len(shape_of(x)) < 2:
        raise Invalid("batch_axis and time_axis must be the input's first two axes")
    return rearranging.reverse_sequences(node.build, x, node[1], *chosen)


def _reduction(node: Node) -> str:
    since = {"none": 0, "add": 16, "mul": 16, "max": 18, "min": 18, "mean": 29}
    chosen = node.choice("reduction", *(name for name, opset in since.items() if node.opset >= opset))
    return {"none": "last", "add": "sum", "mul": "prod"}.get(chosen, chosen)


def _updates(node: Node, place: int, lengths: Mapping[str, Length]) -> SSAValue:
    return expect_axes(node.build, node[place], "the updates", list(lengths.items()))


@computes("Scatter", "ScatterElements")
def scatter_elements(node: Node) -> SSAValue:
    build, table, lengths = node.build, node[0], axes.type_of(node[0]).lengths
    message = (
        f"indices of shape {format_shape(shape_of(node[1]))} "
        f"do not fit data of shape {format_shape(shape_of(table))}"
    )
    if len(shape_of(node[1])) != len(lengths):
        raise Invalid(message)
    (along,) = build.axes_at(table, [node.integer("axis", 0)])
    indices = {along: build.rename(node[1], list(lengths))}
    for name, length in axes.type_of(indices[along]).data.axes:
        if name != along and length != lengths[name]:  # The updates may cover only the start of this axis.
            build.evaluator.require(lengths[name] - length, message)
            indices[name] = build.named.iota(Axis(name, length), I64)
    updates = _updates(node, 2, axes.type_of(indices[along]).lengths)
    return scattering.scatter(build.named, _reduction(node), table, updates, indices)


@computes("ScatterND")
def scatter_nd(node: Node) -> SSAValue:
    return scattering.scatter_nd(node.build, _reduction(node), node[0], node[1], node[2])


@translates("TensorScatter")
def tensor_scatter(node: Node) -> SSAValue:
    cache, named, f = node[0], node.build.named, node.build.named.apply
    if (axis := normalize_axis(node.integer("axis", -2), len(shape_of(cache)))) == 0:
        raise Invalid("the sequence cannot be along axis 0, which is the batch")
    if len(shape_of(node[1])) != len(shape_of(cache)):
        raise Invalid("the cache and the update must have the same number of axes")
    batch, (along, room) = (axes.type_of(cache).data.axes[i] for i in (0, axis))
    count = shape_of(node[1])[axis]
    node.build.evaluator.require(room - count, f"an update of {count} steps does not fit a cache of {room}")
    places, end = named.iota(Axis(along, count), I64), named.length(room, I64)
    is_circular = node.choice("mode", "linear", "circular") == "circular"
    if node.optional(2) is not None:
        places = f("add", expect_axes(node.build, node[2], "write_indices", [batch]), places)
        if is_circular:
            places = f("mod", places, f("max", end, 1))
        else:  # A negative place is made one that is out of range, or it would count from the end.
            places = f("where", f("less", places, 0), end, places)
    updates = _updates(node, 1, axes.type_of(cache).lengths | {along: count})
    return scattering.scatter(named, "last", cache, updates, {along: places})

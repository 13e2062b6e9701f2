"""ONNX's operators that read and write elements by position: gathers, scatters, and masks such as Trilu.

`evaluator.require(n, message)` requires that n is at least 0, while importing or else in each call.
"""

from xdsl.ir import SSAValue

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import Axis, NamesAttr
from ngraph.dialects.operators import maximum, where
from ngraph.dialects.symbolic.lengths import product
from ngraph.dialects.tensor_axes import Expr, type_of
from ngraph.frontends.onnx.node import Node, translates, translates_in_f32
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

_REDUCTIONS = {
    "none": ("last", 0),
    "add": ("sum", 16),
    "mul": ("prod", 16),
    "max": ("max", 18),
    "min": ("min", 18),
    "mean": ("mean", 29),
}
"""The kind of scatter for each value of ONNX's `reduction` attribute, and the opset that introduced it."""


# Gathers.


@translates("Gather")
def gather(node: Node) -> SSAValue:
    table = node[0]
    axis = normalize_axis(node.integer("axis", 0), len(shape_of(table)))
    return node.build.gather(table, [node[1]], axis)


@translates("GatherElements")
def gather_elements(node: Node) -> SSAValue:
    """Gather along one axis, as NumPy's `take_along_axis` does. The result has the indices' shape."""
    build = node.build
    table = node[0]
    names = names_of(table)
    if len(names_of(node[1])) != len(names):
        raise Invalid("the data and the indices must have the same number of axes")
    indices = build.rename(node[1], names)
    (along,) = build.axes_at(table, [node.integer("axis", 0)])
    # The indices may cover only the start of the other axes.
    for name, length in type_of(indices).lengths.items():
        if name != along:
            table = build.named.slice(table, name, 0, length)
    return build.named.make(axes.GatherOp, [table, indices], names, along=NamesAttr((along,)))


@translates("GatherND")
def gather_nd(node: Node) -> SSAValue:
    return selection.gather_nd(node.build, node[0], node[1], node.integer("batch_dims", 0))


@translates("ReverseSequence")
def reverse_sequence(node: Node) -> SSAValue:
    x = node[0]
    batch_axis = node.integer("batch_axis", 1)
    time_axis = node.integer("time_axis", 0)
    if {batch_axis, time_axis} != {0, 1} or len(shape_of(x)) < 2:
        raise Invalid("batch_axis and time_axis must be the input's first two axes")
    return rearranging.reverse_sequences(node.build, x, node[1], batch_axis, time_axis)


# Masks.


@translates("Trilu")
def trilu(node: Node) -> Expr:
    """Keep the upper or lower triangle of the last two axes, from the diagonal that input 1 numbers."""
    build = node.build
    x = node[0]
    if len(shape_of(x)) < 2:
        raise Invalid("needs at least two axes")
    rows, columns = shape_of(x)[-2:]
    offset = 0 if node.optional(1) is None else node.scalar(1)
    diagonal = build.expr(patterns.diagonal_numbers(build, rows, columns))
    is_kept = diagonal >= offset if node.flag("upper", True) else diagonal <= offset
    return where(is_kept, x, 0)


@translates("EyeLike")
def eye_like(node: Node) -> Expr:
    build = node.build
    x = node[0]
    if len(shape_of(x)) != 2:
        raise Invalid(f"takes a matrix, but got the shape {format_shape(shape_of(x))}")
    rows, columns = shape_of(x)
    dtype = element_type(node.integer("dtype")) if node.has("dtype") else dtype_of(x)
    diagonal = build.expr(patterns.diagonal_numbers(build, rows, columns))
    return (diagonal == node.integer("k", 0)).cast(dtype)


@translates("OneHot")
def one_hot(node: Node) -> SSAValue:
    build = node.build
    depth = build.evaluator.length(build.named.cast(node.scalar(1), I64))
    indices = node.expr(0).cast(I64)
    # From opset 11 on, a negative index counts from the end.
    if node.opset >= 11 and kind_of(dtype_of(node[0])) != "u":
        indices = where(indices < 0, indices + build.evaluator.tensor(depth), indices)
    values = node[2]
    message = "the values must be two: one for off, and one for on"
    build.evaluator.require_equal(product(shape_of(values)), 2, message)
    off, on = build.unstack(build.reshape(values, [2]), 0, 2)
    return patterns.one_hot(build, indices.value, depth, on, off, node.integer("axis", -1))


# Scatters.


def _scatter_kind(node: Node) -> str:
    """Return how a scatter combines the updates of one element, in the terms of `scattering.scatter`."""
    kinds = {name: kind for name, (kind, first_opset) in _REDUCTIONS.items() if node.opset >= first_opset}
    return kinds[node.choice("reduction", *kinds)]


@translates_in_f32("Scatter", "ScatterElements")
def scatter_elements(node: Node) -> SSAValue:
    """Scatter along one axis, as NumPy's `put_along_axis` does. The updates have the indices' shape."""
    build = node.build
    table = node[0]
    table_lengths = type_of(table).lengths
    message = (
        f"indices of shape {format_shape(shape_of(node[1]))} "
        f"do not fit data of shape {format_shape(shape_of(table))}"
    )
    if len(shape_of(node[1])) != len(table_lengths):
        raise Invalid(message)
    (along,) = build.axes_at(table, [node.integer("axis", 0)])
    indices = {along: build.rename(node[1], names_of(table))}
    update_axes = type_of(indices[along]).data.axes
    for name, length in update_axes:
        # The updates may cover only the start of another axis, which is then indexed too.
        if name != along and length != table_lengths[name]:
            build.evaluator.require(table_lengths[name] - length, message)
            indices[name] = build.named.iota(Axis(name, length), I64)
    updates = expect_axes(build, node[2], "the updates", update_axes)
    return scattering.scatter(build.named, _scatter_kind(node), table, updates, indices)


@translates_in_f32("ScatterND")
def scatter_nd(node: Node) -> SSAValue:
    return scattering.scatter_nd(node.build, _scatter_kind(node), node[0], node[1], node[2])


@translates("TensorScatter")
def tensor_scatter(node: Node) -> SSAValue:
    """Write some new steps into a key-value cache. Input 2 has each sequence's first index, by default 0."""
    build = node.build
    named = build.named
    cache = node[0]
    axis = normalize_axis(node.integer("axis", -2), len(shape_of(cache)))
    if axis == 0:
        raise Invalid("the sequence cannot be along axis 0, which is the batch")
    if len(shape_of(node[1])) != len(shape_of(cache)):
        raise Invalid("the cache and the update must have the same number of axes")
    batch = type_of(cache).data.axes[0]
    along, capacity = type_of(cache).data.axes[axis]
    count = shape_of(node[1])[axis]
    message = f"an update of {count} steps does not fit a cache of {capacity}"
    build.evaluator.require(capacity - count, message)

    indices = named.expr(named.iota(Axis(along, count), I64))
    end = named.expr(named.length(capacity, I64))
    is_circular = node.choice("mode", "linear", "circular") == "circular"
    if node.optional(2) is not None:
        starts = named.expr(expect_axes(build, node[2], "write_indices", [batch]))
        indices = starts + indices
        # A scatter would count a negative index from the end, so linear mode moves it out of range.
        indices = indices % maximum(end, 1) if is_circular else where(indices < 0, end, indices)
    update_lengths = type_of(cache).lengths | {along: count}
    updates = expect_axes(build, node[1], "the updates", list(update_lengths.items()))
    return scattering.scatter(named, "last", cache, updates, {along: indices.value})

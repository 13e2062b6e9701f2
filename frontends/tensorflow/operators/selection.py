"""TensorFlow's ops that find and choose elements by their values."""

from collections.abc import Sequence

import numpy as np
from xdsl.ir import SSAValue

from ngraph.dialects.operators import minimum, where
from ngraph.dialects.tensor_axes.sorting import sort_keys
from ngraph.frontends.positional import Invalid, PositionalBuilder, dtype_of, selection, shape_of
from ngraph.frontends.positional.ranking import top_k
from ngraph.frontends.tensorflow.node import Node, translates
from ngraph.frontends.tensorflow.operands import input_of_rank, integer_type, length_input
from ngraph.support.dtypes import F32, F64, I32, I64, kind_of


@translates("Where")
def nonzero_indices(node: Node) -> SSAValue:
    """Return a matrix whose rows are the indices of the nonzero elements."""
    return node.build.transpose(selection.nonzero(node.build, node[0]), [1, 0])


def _keys_with_distinct_nans(build: PositionalBuilder, rows: SSAValue) -> SSAValue:
    """Return i64 keys that are equal where the floats are. NaN equals nothing, so each row's has its own."""
    shape = shape_of(rows)
    row_numbers = build.expr(build.unsqueeze(build.arange(shape[0], I64), range(1, len(shape))))
    x = build.expr(rows)
    keys = sort_keys(x).cast(I64)
    # Only NaN differs from itself. The largest i64s are the keys of no other floats, and so are free.
    return where(x == x, keys, np.iinfo(I64).max - row_numbers).value


@translates("UniqueWithCounts", "UniqueWithCountsV2", outputs="y idx count")
def unique_with_counts(node: Node) -> list[SSAValue]:
    """Return the distinct values as they first occur, each element's index among them, and their counts.

    The input is a vector, unless a V2 op is given an axis. The values are then the slices along that axis.
    """
    build = node.build
    index_dtype = integer_type(node, "out_idx", I32)
    axes = node.static_integers(1) if node.op.endswith("V2") else []
    if len(axes) > 1:
        raise Invalid(f"it works along one axis, not {axes}")
    x = node[0] if axes else input_of_rank(node, 0, 1, 1)
    axis = axes[0] if axes else 0

    keys = build.move_axis(x, axis, 0)
    if kind_of(dtype_of(x)) == "f":
        keys = _keys_with_distinct_nans(build, keys)
    found = selection.unique(build, keys, 0, is_sorted=False)
    values = build.gather(x, [found.first], axis % len(shape_of(x)))
    return [values, build.named.cast(found.inverse, index_dtype), build.named.cast(found.counts, index_dtype)]


@translates("Unique", "UniqueV2", outputs="y idx")
def unique(node: Node) -> list[SSAValue]:
    values, indices, _ = unique_with_counts(node)
    return [values, indices]


@translates("ListDiff", outputs="out idx")
def list_difference(node: Node) -> list[SSAValue]:
    """Return the elements of a vector x that are not in a vector y, and their indices in x."""
    build = node.build
    x = input_of_rank(node, 0, 1, 1)
    y = input_of_rank(node, 1, 1, 1)
    pair_differs = build.expr(build.unsqueeze(x, [1])) != y
    # The minimum of booleans is their logical and.
    is_kept = build.reduce("min", pair_differs.value, [1], keep=False)
    indices = selection.true_positions(build, is_kept)
    return [build.gather(x, [indices], 0), build.named.cast(indices, integer_type(node, "out_idx", I32))]


@translates("TopK", "TopKV2", outputs="values indices")
def largest_elements(node: Node) -> list[SSAValue]:
    k = length_input(node, 1) if node.op == "TopKV2" else node.integer("k")
    values, indices = top_k(node.build, node[0], -1, k, largest=True)
    return [values, node.build.named.cast(indices, integer_type(node, "index_type", I32))]


@translates("NthElement")
def nth_element(node: Node) -> SSAValue:
    """Return the element that would be at index n if the last axis were sorted."""
    build = node.build
    n = length_input(node, 1)
    values, _ = top_k(build, node[0], -1, n + 1, largest=node.flag("reverse"))
    _, last = build.split(values, -1, [n, 1])
    return build.squeeze(last, [-1])


@translates("LowerBound", "UpperBound")
def search_sorted(node: Node) -> SSAValue:
    """Return how many elements of a sorted row go ahead of each value. For UpperBound, equal ones do.

    This is a binary search, which takes the same steps for every value: a count grows by ever smaller strides
    whenever the element that it would reach goes ahead of the value. The axes are N for the rows, K for a
    row's sorted elements and V for its values.
    """
    build = node.build
    named = build.named
    table = build.rename(input_of_rank(node, 0, 2, 2), ["N", "K"])
    values = named.expr(build.rename(input_of_rank(node, 1, 2, 2), ["N", "V"]))
    length = named.expr(named.length(shape_of(table)[1], I64))
    # After this padding, index k holds the k-th element counting from 1, and no row is empty.
    table = named.pad(table, "K", before=1, after=0, fill=0)

    def body(carried: Sequence[SSAValue]) -> list[SSAValue]:
        count, previous_stride = map(named.expr, carried)
        stride = (previous_stride + 1) / 2
        candidate = minimum(count + stride, length)
        element = named.expr(named.gather(table, {"K": candidate.value}))
        is_ahead = element < values if node.op == "LowerBound" else ~(values < element)
        # The strides are integers that halve, rounding up, so the last one is 1.
        keep_going = stride > 1
        return [keep_going.value, where(is_ahead, candidate, count).value, stride.value]

    zeros = build.rename(build.full(shape_of(values.value), 0, I64), ["N", "V"])
    counts, _ = named.while_loop((length > 0).value, [zeros, (length + 1).value], body)
    return named.cast(counts, integer_type(node, "out_type", I32))


@translates("Bucketize")
def bucketize(node: Node) -> SSAValue:
    """Return each element's bucket, which is the number of boundaries that it is not below."""
    build = node.build
    boundaries = node.attribute("boundaries", list, [])
    if not all(isinstance(each, float) for each in boundaries) or boundaries != sorted(boundaries):
        raise Invalid(f"the boundaries must be floats in rising order, but are {boundaries}")
    dtype = F64 if dtype_of(node[0]) == F64 else F32
    x = build.named.cast(build.named.widen(node[0]), dtype)
    elements = build.expr(build.unsqueeze(x, [-1]))
    is_below = elements < build.constant(np.array(boundaries, dtype), "boundaries")
    return build.reduce("sum", (~is_below).cast(I32).value, [-1], keep=False)

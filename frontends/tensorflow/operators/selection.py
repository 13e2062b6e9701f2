"""TensorFlow's ops that find and choose elements by their values."""

from collections.abc import Sequence

import numpy as np
from xdsl.ir import SSAValue

from ngraph.frontends.positional import Invalid, dtype_of, selection, shape_of
from ngraph.frontends.positional.ranking import sort_keys, top_k
from ngraph.frontends.tensorflow.node import Node, translates
from ngraph.frontends.tensorflow.operands import integer_type, length_input, of_rank
from ngraph.support.dtypes import F32, F64, I32, I64, kind_of


@translates("Where")
def where(node: Node) -> SSAValue:
    return node.build.transpose(selection.nonzero(node.build, node[0]), [1, 0])


def _unique(node: Node) -> list[SSAValue]:
    """The values, which of them each element is, and their counts."""
    build, f, dtype = node.build, node.build.apply, integer_type(node, "out_idx", I32)
    if len(axes := node.listed(1) if node.op.endswith("V2") else []) > 1:
        raise Invalid(f"it works along one axis, not {axes}")
    x, axis = (node[0], axes[0]) if axes else (of_rank(node, 0, 1, 1), 0)
    rows = build.move_axis(x, axis, 0)
    if kind_of(dtype_of(x)) == "f":  # Each NaN differs from all others, so its position joins the key.
        places = build.unsqueeze(build.arange(shape_of(rows)[0], I64), range(1, len(shape_of(x))))
        keys = build.named.cast(sort_keys(build.named.expr(rows)).value, I64)
        rows = f("where", f("equal", rows, rows), keys, f("sub", np.iinfo(I64).max, places))
    found = selection.unique(build, rows, 0, is_sorted=False)
    values = build.gather(x, [found.first], axis % len(shape_of(x)))
    return [values, build.named.cast(found.inverse, dtype), build.named.cast(found.counts, dtype)]


@translates("Unique", "UniqueV2", outputs="y idx")
def unique(node: Node) -> list[SSAValue]:
    return _unique(node)[:2]


@translates("UniqueWithCounts", "UniqueWithCountsV2", outputs="y idx count")
def unique_with_counts(node: Node) -> list[SSAValue]:
    return _unique(node)


@translates("ListDiff", outputs="out idx")
def difference(node: Node) -> list[SSAValue]:
    build, x, y = node.build, of_rank(node, 0, 1, 1), of_rank(node, 1, 1, 1)
    is_kept = build.reduce("min", build.apply("not_equal", build.unsqueeze(x, [1]), y), [1], keep=False)
    places = selection.true_positions(build, is_kept)
    return [build.gather(x, [places], 0), build.named.cast(places, integer_type(node, "out_idx", I32))]


@translates("TopK", "TopKV2", outputs="values indices")
def top(node: Node) -> list[SSAValue]:
    k = length_input(node, 1) if node.op == "TopKV2" else node.integer("k")
    values, places = top_k(node.build, node[0], -1, k, largest=True)
    return [values, node.build.named.cast(places, integer_type(node, "index_type", I32))]


@translates("NthElement")
def nth_element(node: Node) -> SSAValue:
    build, n = node.build, length_input(node, 1)
    values, _ = top_k(build, node[0], -1, n + 1, largest=node.flag("reverse"))
    return build.squeeze(build.split(values, -1, [n, 1])[1], [-1])


@translates("LowerBound", "UpperBound")
def search_sorted(node: Node) -> SSAValue:
    """By bisection: the count of elements that go ahead of each value is found bit by bit, from the top."""
    build, named, f = node.build, node.build.named, node.build.named.apply
    table = build.rename(of_rank(node, 0, 2, 2), ["N", "K"])
    values = build.rename(of_rank(node, 1, 2, 2), ["N", "V"])
    length = named.length(shape_of(table)[1], I64)
    table = named.pad(table, "K", 1, 0, 0)  # So that there is something to read even of an empty row.

    def halve(carried: Sequence[SSAValue]) -> list[SSAValue]:
        count, span = carried[0], f("div", f("add", carried[1], 1), 2)
        tried = f("min", f("add", count, span), length)
        found = named.gather(table, {"K": tried})
        is_ahead = f("less", found, values) if node.op == "LowerBound" else f("not", f("less", values, found))
        return [f("greater", span, 1), f("where", is_ahead, tried, count), span]

    zeros = build.rename(build.full(shape_of(values), 0, I64), ["N", "V"])
    counts, _ = named.while_loop(f("greater", length, 0), [zeros, f("add", length, 1)], halve)
    return named.cast(counts, integer_type(node, "out_type", I32))


@translates("Bucketize")
def bucketize(node: Node) -> SSAValue:
    build, boundaries = node.build, node.attribute("boundaries", list, [])
    if not all(isinstance(each, float) for each in boundaries) or boundaries != sorted(boundaries):
        raise Invalid(f"the boundaries must be floats in rising order, but are {boundaries}")
    dtype = F64 if dtype_of(node[0]) == F64 else F32
    x = build.unsqueeze(build.named.cast(build.named.widen(node[0]), dtype), [-1])
    is_below = build.apply("less", x, build.constant(np.array(boundaries, dtype), "boundaries"))
    return build.reduce("sum", build.named.cast(build.apply("not", is_below), I32), [-1], keep=False)

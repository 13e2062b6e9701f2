"""TensorFlow's ops that combine, count, part and join rows by their ids."""

import ml_dtypes
from xdsl.ir import SSAValue

from ngraph.dialects.scalars import REDUCTIONS
from ngraph.dialects.symbolic.lengths import Length, product
from ngraph.frontends.positional import Invalid, dtype_of, format_shape, shape_of
from ngraph.frontends.positional.scattering import scatter_leading
from ngraph.frontends.positional.selection import compress, ravel
from ngraph.frontends.tensorflow.node import Node, computes, translates
from ngraph.frontends.tensorflow.operands import alike, from_start, integer_type, length_input, of_rank
from ngraph.support.dtypes import F64, I32, I64, U64, kind_of

_SPARSE = ("Sum", "Mean", "SqrtN")


def _ids(node: Node, position: int, rank: int | None = None) -> SSAValue:
    of_rank(node, position, rank or 0, rank)
    return node.build.named.cast(node.indices(position), I64)


def _count(node: Node, ids: SSAValue) -> Length:
    """One more than the largest of a vector."""
    build, f = node.build, node.build.apply
    return build.evaluator.length(f("add", f("max", build.reduce("max", ids, [0], keep=False), -1), 1))


def _combined(node: Node, kind: str, rows: SSAValue, ids: SSAValue, count: Length, start: float) -> SSAValue:
    table = node.build.full([count, *shape_of(rows)[len(shape_of(ids)) :]], start, dtype_of(rows))
    return scatter_leading(node.build, kind, table, [ids], rows)


def _sizes(node: Node, ids: SSAValue, count: Length, like: SSAValue) -> SSAValue:
    """Of the segments, to broadcast along the rows of a tensor."""
    sizes = _combined(node, "sum", node.build.full(shape_of(ids), 1, I64), ids, count, 0)
    return node.build.unsqueeze(sizes, range(1, len(shape_of(like))))


def _averaged(node: Node, x: SSAValue, sizes: SSAValue) -> SSAValue:
    """Divided by the sizes or by their roots, if the op's name says so."""
    f, cast = node.build.apply, node.build.named.cast
    if "Sum" in node.op:
        return x
    wide = {"i": I64, "u": U64}.get(kind_of(dtype_of(x)), dtype_of(x))  # A size may overflow a narrow type.
    divisor = cast(f("max", sizes, 1), wide)
    return cast(f("div", cast(x, wide), f("sqrt", divisor) if "SqrtN" in node.op else divisor), dtype_of(x))


@computes(*(f"Segment{kind}" for kind in ("Sum", "Mean", "Prod", "Max", "Min")))
def segments(node: Node) -> SSAValue:
    """An empty one has the product 1, and is otherwise 0."""
    build, rows, ids, name = node.build, node[0], _ids(node, 1, 1), node.op.removeprefix("Segment")
    count, ids, kind = _count(node, ids), from_start(build, ids), "sum" if name == "Mean" else name.lower()
    y = _combined(node, kind, rows, ids, count, REDUCTIONS[kind].identity(dtype_of(rows)))
    if kind in ("max", "min"):
        return build.apply("where", build.apply("equal", _sizes(node, ids, count, y), 0), 0, y)
    return _averaged(node, y, _sizes(node, ids, count, y)) if name == "Mean" else y


@translates(*(f"UnsortedSegment{kind}" for kind in ("Sum", "Prod", "Max", "Min")))
def unsorted_segments(node: Node) -> SSAValue:
    """Rows with negative ids go to a segment ahead of the others, which is then cut off."""
    build, f, rows = node.build, node.build.apply, node[0]
    kind = node.op.removeprefix("UnsortedSegment").lower()
    start, count = REDUCTIONS[kind].identity(dtype := dtype_of(rows)), length_input(node, 2)
    if kind in ("max", "min") and kind_of(dtype) == "f":
        start = float(ml_dtypes.finfo(dtype).max) * (1 if kind == "min" else -1)
    ids = f("add", f("max", f("min", _ids(node, 1), build.evaluator.tensor(count)), -1), 1)
    return build.split(_combined(node, kind, rows, ids, count + 1, start), 0, [1, count])[1]


@computes(*(f"SparseSegment{kind}{suffix}" for kind in _SPARSE for suffix in ("", "WithNumSegments")))
def sparse_segments(node: Node) -> SSAValue:
    build, ids = node.build, _ids(node, 2, 1)
    count = length_input(node, 3) if node.op.endswith("WithNumSegments") else _count(node, ids)
    rows = build.gather(of_rank(node, 0, 1), [from_start(build, _ids(node, 1, 1))], 0)
    y = _combined(node, "sum", rows, ids := from_start(build, ids), count, 0)
    return _averaged(node, y, _sizes(node, ids, count, y))


@computes(*(f"SparseSegment{kind}Grad" for kind in _SPARSE))
def sparse_segments_gradient(node: Node) -> SSAValue:
    build, gradient = node.build, of_rank(node, 0, 1)
    indices, ids = (from_start(build, _ids(node, i, 1)) for i in (1, 2))
    shares = _averaged(node, gradient, _sizes(node, ids, shape_of(gradient)[0], gradient))
    return _combined(node, "sum", build.gather(shares, [ids], 0), indices, length_input(node, 3), 0)


@translates("Bincount", "DenseBincount")
def count_bins(node: Node) -> SSAValue:
    """Values beyond the last bin are left out. DenseBincount counts each row of a matrix by itself."""
    build, f, values, weights = node.build, node.build.apply, _ids(node, 0), node[2]
    count = length_input(node, 1)
    is_binary, dtype = node.flag("binary_output"), dtype_of(weights)
    if is_binary or 0 in shape_of(weights):
        weights = build.full(shape_of(values), 1, dtype)
    values, weights = alike(build, [values, weights])
    bins = [from_start(build, f("min", values, build.evaluator.tensor(count)))]
    batch = shape_of(of_rank(node, 0, 0, 2))[:-1] if node.op == "DenseBincount" else ()
    if batch:
        bins.insert(0, build.expand(build.unsqueeze(build.arange(batch[0], I64), [1]), shape_of(values)))
    y = scatter_leading(
        build, "max" if is_binary else "sum", build.full([*batch, count + 1], 0, dtype), bins, weights
    )
    return build.split(y, -1, [count, 1])[0]


@translates("HistogramFixedWidth")
def histogram(node: Node) -> SSAValue:
    """Values beyond the range go to the bins at its ends."""
    build, f, cast, count = node.build, node.build.apply, node.build.named.cast, length_input(node, 2)
    low, high = build.split(cast(ravel(build, node[1]), F64), 0, [1, 1])
    build.evaluator.require(count - 1, "it needs at least one bin")
    build.evaluator.check(f("less", low, high), "its range is empty")
    width = f("div", f("sub", high, low), build.evaluator.tensor(count, F64))
    bins = cast(f("div", f("sub", cast(ravel(build, node[0]), F64), low), width), I64)
    bins = f("min", f("relu", bins), build.evaluator.tensor(count - 1))
    return _combined(
        node, "sum", build.full(shape_of(bins), 1, integer_type(node, "dtype", I32)), bins, count, 0
    )


def _rows(node: Node, x: SSAValue, ids: SSAValue) -> SSAValue:
    """With one axis for all those of the ids."""
    own, rest = shape_of(ids), shape_of(x)[len(shape_of(ids)) :]
    message = (
        f"the shape {format_shape(shape_of(x))} does not start with that of its ids, {format_shape(own)}"
    )
    return node.build.reshape(node.build.fit(x, [*own, *rest], message), [product(own), *rest])


@translates("DynamicPartition")
def partition(node: Node) -> list[SSAValue]:
    build, f, count = node.build, node.build.apply, node.count("num_partitions")
    rows, ids = _rows(node, node[0], node[1]), ravel(build, _ids(node, 1))
    exists = f("and", f("greater_equal", ids, 0), f("less", ids, count))
    build.evaluator.check(exists, f"a partition's number must be from 0 to {count - 1}")
    return [compress(build, rows, f("equal", ids, number), 0) for number in range(count)]


@translates("DynamicStitch", "ParallelDynamicStitch")
def stitch(node: Node) -> SSAValue:
    """As a gather from the joined rows, so that lengths among them stay known. A gap is filled with zeros."""
    build, half = node.build, len(node.tensors) // 2
    if len(node.inputs) % 2:
        raise Invalid("it needs as many tensors of data as of indices")
    ids = build.concat([ravel(build, _ids(node, i)) for i in range(half)], 0)
    parts = [_rows(node, node[half + i], node[i]) for i in range(half)]
    rows = build.concat([*parts, build.full([1, *shape_of(parts[0])[1:]], 0, dtype_of(parts[0]))], 0)
    numbers = build.arange(shape_of(ids)[0], I64)
    return build.gather(
        rows, [_combined(node, "max", numbers, from_start(build, ids), _count(node, ids), -1)], 0
    )

"""TensorFlow's segment reductions, histograms, and dynamic partition and stitch.

All of these give each row of a tensor an integer id. A segment is the set of rows that share an id, and a
reduction over segments is a scatter into a table that has one row for each id.
"""

import ml_dtypes
from xdsl.ir import SSAValue

from ngraph.dialects.operators import maximum, minimum, relu, sqrt, where
from ngraph.dialects.scalars import REDUCTIONS
from ngraph.dialects.symbolic.lengths import Length, product
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.positional import Invalid, PositionalBuilder, dtype_of, format_shape, shape_of
from ngraph.frontends.positional.scattering import scatter_leading
from ngraph.frontends.positional.selection import compress, ravel
from ngraph.frontends.tensorflow.node import Node, translates, translates_in_f32
from ngraph.frontends.tensorflow.operands import (
    expect_same_shape,
    forbid_negative_indices,
    input_of_rank,
    integer_type,
    length_input,
)
from ngraph.support.dtypes import F64, I32, I64, U64, kind_of


def _id_input(node: Node, position: int) -> SSAValue:
    """Return an input of integers as i64."""
    return node.build.named.cast(node.indices(position), I64)


def _id_vector(node: Node, position: int) -> SSAValue:
    """Return an input that must be a vector of integers, as i64."""
    input_of_rank(node, position, 1, 1)  # This checks the rank.
    return _id_input(node, position)


def _segment_count(build: PositionalBuilder, ids: SSAValue) -> Length:
    """Return one more than the largest id in a vector, or 0 if the vector is empty."""
    largest = build.expr(build.reduce("max", ids, [0], keep=False))
    return build.evaluator.length((maximum(largest, -1) + 1).value)


def _reduce_segments(
    build: PositionalBuilder, kind: str, rows: SSAValue, ids: SSAValue, count: Length, initial: float = 0
) -> SSAValue:
    """Reduce the rows of each of `count` segments, starting from `initial`. `ids` may have several axes."""
    row_shape = shape_of(rows)[len(shape_of(ids)) :]
    table = build.full([count, *row_shape], initial, dtype_of(rows))
    return scatter_leading(build, kind, table, [ids], rows)


def _segment_sizes(build: PositionalBuilder, ids: SSAValue, table: SSAValue) -> Expr:
    """Return the number of ids that name each row of a table, shaped to broadcast against the table."""
    shape = shape_of(table)
    ones = build.full(shape_of(ids), 1, I64)
    sizes = _reduce_segments(build, "sum", ones, ids, count=shape[0])
    return build.expr(build.unsqueeze(sizes, range(1, len(shape))))


def _divide_by_sizes(node: Node, table: SSAValue, ids: SSAValue) -> SSAValue:
    """Divide each row of a table by its segment's size for a Mean op, or by the size's root for SqrtN.

    For a Sum op, the table is returned as it is.
    """
    if "Sum" in node.op:
        return table
    dtype = dtype_of(table)
    wide = {"i": I64, "u": U64}.get(kind_of(dtype), dtype)  # A size may overflow a narrow integer type.
    divisor = maximum(_segment_sizes(node.build, ids, table), 1).cast(wide)
    if "SqrtN" in node.op:
        divisor = sqrt(divisor)
    quotient = node.build.expr(table).cast(wide) / divisor
    return quotient.cast(dtype).value


_SEGMENT_KINDS = {
    "SegmentSum": "sum",
    "SegmentMean": "sum",
    "SegmentProd": "prod",
    "SegmentMax": "max",
    "SegmentMin": "min",
}


@translates_in_f32(*_SEGMENT_KINDS)
def segments(node: Node) -> SSAValue:
    """Reduce each segment, up to the largest id. An empty segment gives 1 for a product, and otherwise 0."""
    build = node.build
    kind = _SEGMENT_KINDS[node.op]
    rows = node[0]
    ids = _id_vector(node, 1)
    count = _segment_count(build, ids)
    ids = forbid_negative_indices(build, ids)
    y = _reduce_segments(build, kind, rows, ids, count, REDUCTIONS[kind].identity(dtype_of(rows)))
    # An empty segment still holds the reduction's identity, where TensorFlow gives 0.
    if kind in ("max", "min"):
        return where(_segment_sizes(build, ids, y) == 0, 0, y).value
    if node.op == "SegmentMean":
        return _divide_by_sizes(node, y, ids)
    return y


@translates("UnsortedSegmentSum", "UnsortedSegmentProd", "UnsortedSegmentMax", "UnsortedSegmentMin")
def unsorted_segments(node: Node) -> SSAValue:
    """Reduce a given number of segments, leaving out the rows whose ids are negative."""
    build = node.build
    rows = node[0]
    dtype = dtype_of(rows)
    kind = node.op.removeprefix("UnsortedSegment").lower()
    count = length_input(node, 2)
    initial = REDUCTIONS[kind].identity(dtype)
    if kind in ("max", "min") and kind_of(dtype) == "f":  # TensorFlow starts from a finite number.
        highest = float(ml_dtypes.finfo(dtype).max)
        initial = highest if kind == "min" else -highest

    # Negative ids go to a spare segment ahead of the others, which is then cut off. An id that is too large
    # stays out of range, but is capped so that adding 1 cannot overflow.
    capped = minimum(build.expr(_id_input(node, 1)), build.evaluator.tensor(count))
    shifted_ids = maximum(capped, -1) + 1
    extended = _reduce_segments(build, kind, rows, shifted_ids.value, count + 1, initial)
    _, y = build.split(extended, 0, [1, count])
    return y


_SPARSE_SEGMENT_OPS = ("SparseSegmentSum", "SparseSegmentMean", "SparseSegmentSqrtN")


@translates_in_f32(*_SPARSE_SEGMENT_OPS, *(f"{op}WithNumSegments" for op in _SPARSE_SEGMENT_OPS))
def sparse_segments(node: Node) -> SSAValue:
    """Reduce the segments of `data[indices]`. The inputs are the data, the indices, the ids and any count."""
    build = node.build
    ids = _id_vector(node, 2)
    count = length_input(node, 3) if node.op.endswith("WithNumSegments") else _segment_count(build, ids)
    data = input_of_rank(node, 0, 1)
    indices = forbid_negative_indices(build, _id_vector(node, 1))
    rows = build.gather(data, [indices], 0)
    ids = forbid_negative_indices(build, ids)
    return _divide_by_sizes(node, _reduce_segments(build, "sum", rows, ids, count), ids)


@translates_in_f32(*(f"{op}Grad" for op in _SPARSE_SEGMENT_OPS))
def sparse_segments_gradient(node: Node) -> SSAValue:
    """Return the data's gradient. The inputs are a cotangent, the indices, the ids and the data's length."""
    build = node.build
    cotangent = input_of_rank(node, 0, 1)
    indices = forbid_negative_indices(build, _id_vector(node, 1))
    ids = forbid_negative_indices(build, _id_vector(node, 2))
    d_rows = build.gather(_divide_by_sizes(node, cotangent, ids), [ids], 0)
    return _reduce_segments(build, "sum", d_rows, indices, count=length_input(node, 3))


# Histograms.


@translates("Bincount", "DenseBincount")
def count_bins(node: Node) -> SSAValue:
    """Sum the weights of each integer value, or count the values if the weights are empty.

    Values beyond the last bin are left out. DenseBincount counts each row of a matrix by itself, and with
    `binary_output` only marks the values that occur.
    """
    build = node.build
    values = _id_input(node, 0)
    weights = node[2]
    dtype = dtype_of(weights)
    bin_count = length_input(node, 1)
    is_binary = node.flag("binary_output")
    if is_binary or 0 in shape_of(weights):
        weights = build.full(shape_of(values), 1, dtype)
    values, weights = expect_same_shape(build, [values, weights])

    # Values that are too large go to a spare last bin, which is then cut off.
    bins = minimum(build.expr(values), build.evaluator.tensor(bin_count))
    indices = [forbid_negative_indices(build, bins.value)]
    batch_shape = shape_of(input_of_rank(node, 0, 0, 2))[:-1] if node.op == "DenseBincount" else ()
    if batch_shape:
        row_numbers = build.unsqueeze(build.arange(batch_shape[0], I64), [1])
        indices.insert(0, build.expand(row_numbers, shape_of(values)))
    zeros = build.full([*batch_shape, bin_count + 1], 0, dtype)
    extended = scatter_leading(build, "max" if is_binary else "sum", zeros, indices, weights)
    y, _ = build.split(extended, -1, [bin_count, 1])
    return y


@translates("HistogramFixedWidth")
def histogram(node: Node) -> SSAValue:
    """Count values in bins that divide a range evenly. Values outside it go to the first or the last bin."""
    build = node.build
    evaluator = build.evaluator
    bin_count = length_input(node, 2)
    value_range = build.named.cast(ravel(build, node[1]), F64)
    low, high = map(build.expr, build.split(value_range, 0, [1, 1]))
    evaluator.require(bin_count - 1, "it needs at least one bin")
    evaluator.check((low < high).value, "its range is empty")

    bin_width = (high - low) / evaluator.tensor(bin_count, F64)
    values = build.expr(ravel(build, node[0])).cast(F64)
    unclamped = ((values - low) / bin_width).cast(I64)
    bins = minimum(relu(unclamped), evaluator.tensor(bin_count - 1)).value
    ones = build.full(shape_of(bins), 1, integer_type(node, "dtype", I32))
    return _reduce_segments(build, "sum", ones, bins, bin_count)


# Partitioning rows by their ids, and stitching them back together.


def _flatten_rows(build: PositionalBuilder, x: SSAValue, ids: SSAValue) -> SSAValue:
    """Merge the leading axes of x, which must be those of its ids, into one."""
    id_shape = shape_of(ids)
    row_shape = shape_of(x)[len(id_shape) :]
    message = (
        f"the shape {format_shape(shape_of(x))} does not start with that of its ids, {format_shape(id_shape)}"
    )
    x = build.fit(x, [*id_shape, *row_shape], message)
    return build.reshape(x, [product(id_shape), *row_shape])


@translates("DynamicPartition")
def partition(node: Node) -> list[SSAValue]:
    """Return a tensor for each id, with the rows that have that id."""
    build = node.build
    count = node.result_count("num_partitions")
    rows = _flatten_rows(build, node[0], node[1])
    ids = build.expr(ravel(build, _id_input(node, 1)))
    is_valid = (ids >= 0) & (ids < count)
    build.evaluator.check(is_valid.value, f"a partition's number must be from 0 to {count - 1}")
    return [compress(build, rows, (ids == number).value, 0) for number in range(count)]


@translates("DynamicStitch", "ParallelDynamicStitch")
def stitch(node: Node) -> SSAValue:
    """Put each row of several tensors at the position that its id gives. Gaps are zeros, and the last wins.

    The first half of the inputs are the ids, and the second half the data. The result is a gather from the
    concatenated data, because the partial evaluator can follow that when the data are shapes.
    """
    build = node.build
    part_count = len(node.tensors) // 2
    if len(node.inputs) % 2:
        raise Invalid("it needs as many tensors of data as of indices")
    ids = build.concat([ravel(build, _id_input(node, i)) for i in range(part_count)], 0)
    parts = [_flatten_rows(build, node[part_count + i], node[i]) for i in range(part_count)]
    zero_row = build.full([1, *shape_of(parts[0])[1:]], 0, dtype_of(parts[0]))
    rows = build.concat([*parts, zero_row], 0)

    # A position that no id names keeps the source -1, which counts from the end and so reads the zero row.
    row_numbers = build.arange(shape_of(ids)[0], I64)
    positions = forbid_negative_indices(build, ids)
    sources = _reduce_segments(build, "max", row_numbers, positions, _segment_count(build, ids), initial=-1)
    return build.gather(rows, [sources], 0)

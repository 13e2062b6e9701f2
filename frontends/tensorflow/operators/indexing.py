"""TensorFlow's gathers and scatters, on tensors and on variables, and its ops on sparse tensors.

An op with Nd in its name takes index tuples, which lie along the last axis of its indices and index the first
axes of the table. The other ops index a single axis.
"""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from ngraph.dialects.operators import where
from ngraph.dialects.scalars import common_dtype
from ngraph.dialects.symbolic.lengths import maximum, product
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.positional import Invalid, as_static, dtype_of, format_shape, normalize_axis, shape_of
from ngraph.frontends.positional.scattering import scatter_leading, scatter_nd
from ngraph.frontends.positional.selection import gather_nd, unravel_index
from ngraph.frontends.tensorflow.node import Node, translates, translates_in_f32
from ngraph.frontends.tensorflow.operands import forbid_negative_indices, input_of_rank, length_inputs
from ngraph.frontends.tensorflow.values import Resource
from ngraph.support.arrays import extremes
from ngraph.support.dtypes import F64, I64, NUMBERS, U64, DType, kind_of


def _index_input(node: Node, position: int) -> SSAValue:
    """Return an input of indices, in which a negative one is out of range and does not count from the end."""
    return forbid_negative_indices(node.build, node.indices(position))


def _ignores_bad_indices(node: Node) -> bool:
    return node.choice("bad_indices_policy", "", "DEFAULT", "ERROR", "IGNORE") == "IGNORE"


def _mask_bad_indices(node: Node, table: SSAValue, indices: SSAValue) -> tuple[SSAValue, SSAValue]:
    """Return which index tuples are within the table, and the indices with zeros in place of the others.

    The indices must come from `_index_input`, which leaves none negative.
    """
    build = node.build
    wide = build.expr(indices).cast(I64)
    tuple_length = as_static(shape_of(indices)[-1])
    is_within_axis = wide < build.vector(shape_of(table)[:tuple_length])
    is_valid = build.reduce("min", is_within_axis.value, [-1], keep=True)
    return build.squeeze(is_valid, [-1]), where(build.expr(is_valid), wide, 0).value


# Gathers.


def _gathered_table(node: Node) -> SSAValue:
    """Return the tensor that a gather reads, which is its first input or that variable's value."""
    if node.op.startswith("Resource"):
        return node.scope.read(node.resource(0))
    return node[0]


@translates("Gather", "GatherV2", "ResourceGather")
def gather(node: Node) -> SSAValue:
    """Gather along one axis. The table and the indices share their first `batch_dims` axes."""
    build = node.build
    table = _gathered_table(node)
    indices = _index_input(node, 1)
    table_shape = shape_of(table)
    index_shape = shape_of(indices)
    batch_rank = node.integer("batch_dims", 0)
    if batch_rank < 0:
        batch_rank += len(index_shape)
    axis = normalize_axis(node.axis(2) if node.op == "GatherV2" else batch_rank, len(table_shape))
    message = (
        f"{format_shape(table_shape)} and indices of {format_shape(index_shape)} "
        f"do not share {batch_rank} axes ahead of axis {axis}"
    )
    if not 0 <= batch_rank <= min(axis, len(index_shape)):
        raise Invalid(message)
    indices = build.fit(indices, [*table_shape[:batch_rank], *index_shape[batch_rank:]], message)
    return build.gather(table, [indices], axis, batch_rank)


@translates("GatherNd", "ResourceGatherNd")
def gather_at_tuples(node: Node) -> SSAValue:
    """Gather at index tuples. A tuple that is out of range gives zeros, if the node ignores bad indices."""
    build = node.build
    table = _gathered_table(node)
    *tuples_shape, tuple_length = shape_of(input_of_rank(node, 1, 1))
    if tuple_length == 0:  # An empty tuple selects the whole table.
        return build.expand(table, [*tuples_shape, *shape_of(table)])
    if not _ignores_bad_indices(node):
        return gather_nd(build, table, _index_input(node, 1))

    is_valid, indices = _mask_bad_indices(node, table, _index_input(node, 1))
    slices = gather_nd(build, table, indices)
    is_valid = build.unsqueeze(is_valid, range(len(tuples_shape), len(shape_of(slices))))
    return where(build.expr(is_valid), slices, 0).value


# Scatters. The last word of an op's name is its mode, which says how an update combines with the table.

_SCATTER_KINDS = {"Update": "last", "Add": "sum", "Sub": "sum", "Min": "min", "Max": "max", "Mul": "prod"}
"""The IR's kind of scatter for each mode. Div has none."""
_ND_MODES = ("Update", "Add", "Sub", "Min", "Max")
_ROW_MODES = (*_ND_MODES, "Mul", "Div")


def _variable_ops(stem: str, modes: Sequence[str]) -> list[str]:
    """Return the names of a scatter's ops, for TensorFlow 1's variables and for resource variables."""
    names = [f"{stem}{mode}" for mode in modes]
    return names + [f"Resource{name}" for name in names]


def _negate_for_sub(node: Node, mode: str, updates: SSAValue) -> SSAValue:
    """Negate the updates if they are to be subtracted, so that a scatter can add them."""
    return node.build.apply("neg", updates) if mode == "Sub" else updates


def _scatter_at_tuples(node: Node, mode: str, table: SSAValue, indices_position: int) -> SSAValue:
    """Scatter into a table at the index tuples in one of the node's inputs. The next input is the updates."""
    build = node.build
    kind = _SCATTER_KINDS[mode]
    indices = _index_input(node, indices_position)
    updates = _negate_for_sub(node, mode, node[indices_position + 1])
    index_rank = len(shape_of(input_of_rank(node, indices_position, 1)))
    if index_rank == 1 and len(shape_of(updates)) == len(shape_of(table)):
        indices = build.unsqueeze(indices, [1])  # This vector lists rows, and is not one tuple.
    if not _ignores_bad_indices(node):
        return scatter_nd(build, kind, table, indices, updates)

    # A tuple that is out of range becomes (row_count, 0, ...). That is a spare row, which is then cut off.
    is_valid, indices = _mask_bad_indices(node, table, indices)
    row_count = shape_of(table)[0]
    is_row_index = build.expr(build.arange(shape_of(indices)[-1], I64)) == 0
    spare_tuple = where(is_row_index, build.evaluator.tensor(row_count), 0)
    redirected = where(build.expr(build.unsqueeze(is_valid, [-1])), indices, spare_tuple)
    spare_row = build.full([1, *shape_of(table)[1:]], 0, dtype_of(table))
    extended = scatter_nd(build, kind, build.concat([table, spare_row], 0), redirected.value, updates)
    y, _ = build.split(extended, 0, [row_count, 1])
    return y


@translates_in_f32("ScatterNd")
def scatter_onto_zeros(node: Node) -> SSAValue:
    zeros = node.build.full(length_inputs(node, 2), 0, dtype_of(node[1]))
    return _scatter_at_tuples(node, "Add", zeros, indices_position=0)


@translates_in_f32(*(f"TensorScatter{mode}" for mode in _ND_MODES), "ScatterNdNonAliasingAdd")
def scatter_onto_tensor(node: Node) -> SSAValue:
    mode = next(mode for mode in _ND_MODES if node.op.endswith(mode))
    return _scatter_at_tuples(node, mode, node[0], indices_position=1)


@translates_in_f32(*_variable_ops("ScatterNd", _ND_MODES), writes=True)
def scatter_into_variable(node: Node) -> Resource:
    variable = node.resource(0)
    _, _, mode = node.op.partition("ScatterNd")
    node.write(variable, _scatter_at_tuples(node, mode, node.read(variable), indices_position=1))
    return variable


@translates_in_f32(*_variable_ops("Scatter", _ROW_MODES), writes=True)
def scatter_rows_into_variable(node: Node) -> Resource:
    """Update the indexed rows of a variable. A scalar update applies to every element of those rows."""
    build = node.build
    variable = node.resource(0)
    _, _, mode = node.op.partition("Scatter")
    table = node.read(variable)
    indices = _index_input(node, 1)
    updates = node[2]
    if not shape_of(table):
        raise Invalid("a scalar has no rows")
    if not shape_of(updates):
        updates = build.expand(updates, [*shape_of(indices), *shape_of(table)[1:]])
    if mode == "Div":
        y = _divide_rows(node, build.expr(table), indices, build.expr(updates)).value
    else:
        updates = _negate_for_sub(node, mode, updates)
        y = scatter_leading(build, _SCATTER_KINDS[mode], table, [indices], updates)
    node.write(variable, y)
    return variable


def _divide_rows(node: Node, table: Expr, indices: SSAValue, divisors: Expr) -> Expr:
    """Divide each row by the product of its divisors, in 64 bits, since it may overflow their own type."""
    build = node.build

    def products(dtype: DType) -> Expr:
        ones = build.full(shape_of(table.value), 1, dtype)
        return build.expr(scatter_leading(build, "prod", ones, [indices], divisors.cast(dtype).value))

    kind = kind_of(common_dtype([table.dtype, divisors.dtype], NUMBERS))
    if kind == "f":
        return (table.cast(F64) / products(F64)).cast(table.dtype)

    # A product that overflows even 64 bits is larger than any dividend, so the quotient is 0.
    wide = I64 if kind == "i" else U64
    _, highest = extremes(wide)
    overflows = abs(products(F64)) >= float(highest)
    quotient = table.cast(wide) / where(overflows, 1, products(wide))
    return where(overflows, 0, quotient).cast(table.dtype)


@translates_in_f32("InplaceUpdate", "InplaceAdd", "InplaceSub")
def scatter_rows_onto_tensor(node: Node) -> SSAValue:
    """Update the indexed rows of a tensor. Unlike other scatters, these ops wrap their indices around."""
    build = node.build
    table = input_of_rank(node, 0, 1)
    mode = node.op.removeprefix("Inplace")
    # The period is at least 1, so that an empty table causes no division by zero.
    period = build.evaluator.tensor(maximum(shape_of(table)[0], 1))
    rows = build.expr(node.indices(1)).cast(I64) % period
    updates = _negate_for_sub(node, mode, node[2])
    return scatter_leading(build, _SCATTER_KINDS[mode], table, [rows.value], updates)


@translates("UnravelIndex")
def unravel(node: Node) -> SSAValue:
    """Convert row-major positions in a shape to an index for each of its axes."""
    build = node.build
    positions = node.indices(0)
    shape = length_inputs(node, 1)
    if not shape:
        raise Invalid("the shape is empty")
    wide = build.expr(positions).cast(I64)
    is_valid = (wide >= 0) & (wide < build.evaluator.tensor(product(shape)))
    build.evaluator.check(is_valid.value, f"an index is out of range for the shape {format_shape(shape)}")
    return build.named.cast(unravel_index(build, wide.value, shape), dtype_of(positions))


# Sparse tensors, in coordinate (COO) format: a matrix of index tuples, a vector of values, and a shape.


@translates("SparseToDense")
def sparse_to_dense(node: Node) -> SSAValue:
    """Build a dense tensor. The inputs are the indices, the shape, the values and the default value."""
    build = node.build
    indices = _index_input(node, 0)
    shape = length_inputs(node, 1)
    # A scalar or a vector stands for tuples of one index.
    index_rank = len(shape_of(input_of_rank(node, 0, 0, 2)))
    indices = build.unsqueeze(indices, range(index_rank, 2))
    values = node[2]
    if not shape_of(values):
        values = build.expand(values, shape_of(indices)[:1])
    defaults = build.expand(node.scalar(3), shape)
    return scatter_nd(build, "last", defaults, indices, values)


@translates("SparseTensorDenseAdd")
def add_sparse(node: Node) -> SSAValue:
    """Add a sparse tensor, which is the first three inputs, to a dense one."""
    shape = length_inputs(node, 2)
    dense = node.build.fit(input_of_rank(node, 3, len(shape), len(shape)), shape)
    return scatter_nd(node.build, "sum", dense, _index_input(node, 0), node[1])


@translates_in_f32("SparseTensorDenseMatMul")
def multiply_sparse(node: Node) -> SSAValue:
    """Multiply a sparse matrix, which is the first three inputs, by a dense one.

    An entry at (row, column) adds its value times `dense[column]` to that row of the result.
    """
    build = node.build
    sparse_shape = length_inputs(node, 2)
    dense = input_of_rank(node, 3, 2, 2)
    message = f"cannot multiply the shapes {format_shape(sparse_shape)} and {format_shape(shape_of(dense))}"
    if len(sparse_shape) != 2 or len(shape_of(node[0])) != 2:
        raise Invalid(message)
    row_axis, column_axis = (1, 0) if node.flag("adjoint_a") else (0, 1)
    if node.flag("adjoint_b"):
        dense = build.transpose(dense, [1, 0])
    depth, width = shape_of(dense)
    build.evaluator.require_equal(sparse_shape[column_axis], depth, message)

    coordinates = build.unstack(_index_input(node, 0), axis=1, count=2)
    values = build.expr(build.unsqueeze(input_of_rank(node, 1, 1, 1), [1]))
    terms = values * build.gather(dense, [coordinates[column_axis]], 0)
    zeros = build.full([sparse_shape[row_axis], width], 0, dtype_of(dense))
    return scatter_leading(build, "sum", zeros, [coordinates[row_axis]], terms.value)

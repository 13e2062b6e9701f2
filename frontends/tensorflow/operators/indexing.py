"""TensorFlow's ops that read and write at given positions, in tensors and in variables."""

from xdsl.ir import SSAValue

from ngraph.dialects.scalars import common_dtype
from ngraph.dialects.symbolic.lengths import maximum, product
from ngraph.frontends.positional import Invalid, as_static, dtype_of, format_shape, normalize_axis, shape_of
from ngraph.frontends.positional.scattering import scatter_leading, scatter_nd
from ngraph.frontends.positional.selection import gather_nd, unravel_index
from ngraph.frontends.tensorflow.node import Node, computes, translates
from ngraph.frontends.tensorflow.operands import from_start, length_inputs, of_rank
from ngraph.frontends.tensorflow.values import Resource
from ngraph.support.arrays import extremes
from ngraph.support.dtypes import F64, I64, NUMBERS, U64, DType, kind_of

_KINDS = {
    "Update": "last",
    "Add": "sum",
    "Sub": "sum",
    "Min": "min",
    "Max": "max",
    "Mul": "prod",
    "Div": "prod",
}
_ND = ("Update", "Add", "Sub", "Min", "Max")


def _table(node: Node) -> SSAValue:
    return node.scope.read(node.resource(0)) if node.op.startswith("Resource") else node[0]


def _indices(node: Node, position: int) -> SSAValue:
    return from_start(node.build, node.indices(position))


def _ignores_bad_indices(node: Node) -> bool:
    return node.choice("bad_indices_policy", "", "DEFAULT", "ERROR", "IGNORE") == "IGNORE"


def _within(node: Node, table: SSAValue, indices: SSAValue) -> tuple[SSAValue, SSAValue]:
    """Which rows of positions are in range, and the indices with 0 for the others."""
    build, f, wide = node.build, node.build.apply, node.build.named.cast(indices, I64)
    limits = build.vector(shape_of(table)[: as_static(shape_of(indices)[-1])])
    inside = build.reduce("min", f("less", wide, limits), [-1], keep=True)
    return build.squeeze(inside, [-1]), f("where", inside, wide, 0)


def _masked(node: Node, inside: SSAValue, x: SSAValue, otherwise: float) -> SSAValue:
    rows = node.build.unsqueeze(inside, range(len(shape_of(inside)), len(shape_of(x))))
    return node.build.apply("where", rows, x, otherwise)


@translates("Gather", "GatherV2", "ResourceGather")
def gather(node: Node) -> SSAValue:
    build, table, indices = node.build, _table(node), _indices(node, 1)
    shape, own, batch = shape_of(table), shape_of(indices), node.integer("batch_dims", 0)
    batch += len(own) * (batch < 0)
    axis = normalize_axis(node.axis(2) if node.op == "GatherV2" else batch, len(shape))
    message = (
        f"{format_shape(shape)} and indices of {format_shape(own)} "
        f"do not share {batch} axes ahead of axis {axis}"
    )
    if not 0 <= batch <= min(axis, len(own)):
        raise Invalid(message)
    return build.gather(table, [build.fit(indices, [*shape[:batch], *own[batch:]], message)], axis, batch)


@translates("GatherNd", "ResourceGatherNd")
def gather_at_rows(node: Node) -> SSAValue:
    build, table, (*rows, depth) = node.build, _table(node), shape_of(of_rank(node, 1, 1))
    if depth == 0:
        return build.expand(table, [*rows, *shape_of(table)])
    if not _ignores_bad_indices(node):
        return gather_nd(build, table, _indices(node, 1))
    inside, indices = _within(node, table, _indices(node, 1))
    return _masked(node, inside, gather_nd(build, table, indices), 0)


def _scattered_nd(node: Node, how: str, table: SSAValue, place: int) -> SSAValue:
    """The indices are the input at `place`, and the updates are the next."""
    build, kind, indices, updates = node.build, _KINDS[how], _indices(node, place), node[place + 1]
    updates = build.apply("neg", updates) if how == "Sub" else updates
    if len(shape_of(of_rank(node, place, 1))) == 1 and len(shape_of(updates)) == len(shape_of(table)):
        indices = build.unsqueeze(indices, [1])  # A vector lists rows.
    if not _ignores_bad_indices(node):
        return scatter_nd(build, kind, table, indices, updates)
    # Those that are out of range go to one more row, which is then cut off.
    inside, indices = _within(node, table, indices)
    is_first, length = build.apply("equal", build.arange(shape_of(indices)[-1], I64), 0), shape_of(table)[0]
    spare = build.apply("where", is_first, build.evaluator.tensor(length), 0)
    indices = build.apply("where", build.unsqueeze(inside, [-1]), indices, spare)
    longer = build.concat([table, build.full([1, *shape_of(table)[1:]], 0, dtype_of(table))], 0)
    return build.split(scatter_nd(build, kind, longer, indices, updates), 0, [length, 1])[0]


@computes("ScatterNd")
def scatter_onto_zeros(node: Node) -> SSAValue:
    return _scattered_nd(node, "Add", node.build.full(length_inputs(node, 2), 0, dtype_of(node[1])), 0)


@computes(*(f"TensorScatter{how}" for how in _ND), "ScatterNdNonAliasingAdd")
def scatter_onto_tensor(node: Node) -> SSAValue:
    return _scattered_nd(node, next(filter(node.op.endswith, _ND)), node[0], 1)


@computes(*(f"{prefix}ScatterNd{how}" for prefix in ("", "Resource") for how in _ND), writes=True)
def scatter_into_variable(node: Node) -> Resource:
    variable, how = node.resource(0), node.op.partition("ScatterNd")[2]
    node.write(variable, _scattered_nd(node, how, node.read(variable), 1))
    return variable


@computes(*(f"{prefix}Scatter{how}" for prefix in ("", "Resource") for how in _KINDS), writes=True)
def scatter_rows_into_variable(node: Node) -> Resource:
    """One number may serve for all the updates."""
    build, variable, how = node.build, node.resource(0), node.op.partition("Scatter")[2]
    table, indices, updates = node.read(variable), _indices(node, 1), node[2]
    if not shape_of(table):
        raise Invalid("a scalar has no rows")
    if not shape_of(updates):
        updates = build.expand(updates, [*shape_of(indices), *shape_of(table)[1:]])
    if how == "Div":
        y = _divided_rows(node, table, indices, updates)
    else:
        updates = build.apply("neg", updates) if how == "Sub" else updates
        y = scatter_leading(build, _KINDS[how], table, [indices], updates)
    node.write(variable, y)
    return variable


def _divided_rows(node: Node, table: SSAValue, indices: SSAValue, divisors: SSAValue) -> SSAValue:
    """Divide each row by the product of its divisors, which may overflow their own type."""
    build, f, cast, dtype = node.build, node.build.apply, node.build.named.cast, dtype_of(table)

    def products(wide: DType) -> SSAValue:
        ones = build.full(shape_of(table), 1, wide)
        return scatter_leading(build, "prod", ones, [indices], cast(divisors, wide))

    if kind_of(common_dtype([dtype, dtype_of(divisors)], NUMBERS)) == "f":
        return cast(f("div", cast(table, F64), products(F64)), dtype)
    wide = I64 if kind_of(dtype) == "i" else U64
    overflows = f("greater_equal", f("abs", products(F64)), float(extremes(wide)[1]))
    quotient = f("div", cast(table, wide), f("where", overflows, 1, products(wide)))
    return cast(f("where", overflows, 0, quotient), dtype)


@computes("InplaceUpdate", "InplaceAdd", "InplaceSub")
def scatter_rows_onto_tensor(node: Node) -> SSAValue:
    """Here the indices wrap around."""
    build, table, how = node.build, of_rank(node, 0, 1), node.op.removeprefix("Inplace")
    period = build.evaluator.tensor(maximum(shape_of(table)[0], 1))
    rows = build.apply("mod", build.named.cast(node.indices(1), I64), period)
    updates = build.apply("neg", node[2]) if how == "Sub" else node[2]
    return scatter_leading(build, _KINDS[how], table, [rows], updates)


@translates("UnravelIndex")
def unravel(node: Node) -> SSAValue:
    build, f, places, lengths = node.build, node.build.apply, node.indices(0), length_inputs(node, 1)
    if not lengths:
        raise Invalid("the shape is empty")
    wide = build.named.cast(places, I64)
    is_inside = f(
        "and", f("greater_equal", wide, 0), f("less", wide, build.evaluator.tensor(product(lengths)))
    )
    build.evaluator.check(is_inside, f"an index is out of range for the shape {format_shape(lengths)}")
    return build.named.cast(unravel_index(build, wide, lengths), dtype_of(places))


# Sparse tensors, as rows of positions and their values.


@translates("SparseToDense")
def sparse_to_dense(node: Node) -> SSAValue:
    build, indices, lengths = node.build, _indices(node, 0), length_inputs(node, 1)
    indices = build.unsqueeze(indices, range(len(shape_of(of_rank(node, 0, 0, 2))), 2))
    values = node[2] if shape_of(node[2]) else build.expand(node[2], shape_of(indices)[:1])
    return scatter_nd(build, "last", build.expand(node.scalar(3), lengths), indices, values)


@translates("SparseTensorDenseAdd")
def add_sparse(node: Node) -> SSAValue:
    lengths = length_inputs(node, 2)
    dense = node.build.fit(of_rank(node, 3, len(lengths), len(lengths)), lengths)
    return scatter_nd(node.build, "sum", dense, _indices(node, 0), node[1])


@computes("SparseTensorDenseMatMul")
def multiply_sparse(node: Node) -> SSAValue:
    build, lengths, dense = node.build, length_inputs(node, 2), of_rank(node, 3, 2, 2)
    message = f"cannot multiply the shapes {format_shape(lengths)} and {format_shape(shape_of(dense))}"
    if len(lengths) != 2 or len(shape_of(node[0])) != 2:
        raise Invalid(message)
    turn = -1 if node.flag("adjoint_a") else 1
    dense = build.transpose(dense, [1, 0]) if node.flag("adjoint_b") else dense
    height, depth = lengths[::turn]
    build.evaluator.require_equal(depth, shape_of(dense)[0], message)
    rows, columns = build.unstack(_indices(node, 0), 1, 2)[::turn]
    terms = build.apply(
        "mul", build.unsqueeze(of_rank(node, 1, 1, 1), [1]), build.gather(dense, [columns], 0)
    )
    zeros = build.full([height, shape_of(dense)[1]], 0, dtype_of(dense))
    return scatter_leading(build, "sum", zeros, [rows], terms)

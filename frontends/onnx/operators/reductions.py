"""ONNX's reductions, the operators that locate a maximum or a minimum, and cumulative sums and products."""

from xdsl.ir import SSAValue

from ngraph.dialects.operators import log, sqrt
from ngraph.dialects.symbolic.lengths import product
from ngraph.dialects.tensor_axes import Expr, type_of
from ngraph.frontends.onnx.node import Node, translates_in_f32
from ngraph.frontends.positional import cumulative, dtype_of, normalize_axis, shape_of
from ngraph.frontends.positional.ranking import arg_extreme
from ngraph.support.dtypes import F64, kind_of


def _reduced_axes(node: Node) -> list[int]:
    """Return the axes to reduce. A node that lists none reduces all, unless `noop_with_empty_axes`."""
    default = [] if node.flag("noop_with_empty_axes") else range(len(shape_of(node[0])))
    return node.static_integers(1, "axes", []) or list(default)


def _reduce(node: Node, kind: str, x: Expr) -> Expr:
    """Reduce x as the node's `axes` and `keepdims` say."""
    return x.wrap(node.build.reduce(kind, x.value, _reduced_axes(node), node.flag("keepdims", True)))


def _float_input(node: Node) -> Expr:
    """Return the first input as floats, for a root or a logarithm. Integers become f64."""
    x = node.expr(0)
    return x if kind_of(x.dtype) == "f" else x.cast(F64)


@translates_in_f32("ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin", "ReduceMean")
def reduce(node: Node) -> Expr:
    kind = node.proto.op_type.removeprefix("Reduce").lower()
    return _reduce(node, kind, node.expr(0))


@translates_in_f32("ReduceL1")
def reduce_l1(node: Node) -> Expr:
    return _reduce(node, "sum", abs(node.expr(0)))


@translates_in_f32("ReduceSumSquare")
def reduce_sum_square(node: Node) -> Expr:
    x = node.expr(0)
    return _reduce(node, "sum", x * x)


@translates_in_f32("ReduceL2")
def reduce_l2(node: Node) -> Expr:
    x = _float_input(node)
    return sqrt(_reduce(node, "sum", x * x)).cast(dtype_of(node[0]))


@translates_in_f32("ReduceLogSum")
def reduce_log_sum(node: Node) -> Expr:
    return log(_reduce(node, "sum", _float_input(node))).cast(dtype_of(node[0]))


@translates_in_f32("ReduceLogSumExp")
def reduce_log_sum_exp(node: Node) -> SSAValue:
    positions = _reduced_axes(node)
    y = cumulative.log_sum_exp(node.build, _float_input(node).value, positions, node.flag("keepdims", True))
    return node.build.named.cast(y, dtype_of(node[0]))


@translates_in_f32("ArgMax", "ArgMin")
def arg_max_or_min(node: Node) -> SSAValue:
    kind = node.proto.op_type.removeprefix("Arg").lower()
    axis = node.integer("axis", 0)
    indices = arg_extreme(node.build, kind, node[0], axis, node.flag("select_last_index"))
    return node.build.unsqueeze(indices, [axis]) if node.flag("keepdims", True) else indices


@translates_in_f32("Hardmax")
def hardmax(node: Node) -> SSAValue:
    """Return 1 at the first maximum along an axis, and 0 elsewhere."""
    build = node.build
    named = build.named
    x = node[0]
    shape = shape_of(x)
    default_axis = -1 if node.opset >= 13 else 1
    axis = normalize_axis(node.integer("axis", default_axis), len(shape))
    if node.opset < 13:  # All the axes from `axis` onwards count as one.
        x = build.reshape(x, [*shape[:axis], product(shape[axis:])])

    (along,) = build.axes_at(x, [axis])
    argmax = named.first_position(x, named.reduce("max", x, [along]), [along])
    positions = named.expr(named.position({along: shape_of(x)[axis]}, dtype_of(argmax)))
    one_hot = named.broadcast((positions == argmax).value, type_of(x).lengths)
    return build.reshape(named.cast(one_hot, dtype_of(x)), shape)


@translates_in_f32("CumSum", "CumProd")
def accumulate(node: Node) -> SSAValue:
    kind = node.proto.op_type.removeprefix("Cum").lower()
    axis = node.static_scalar(1)
    is_exclusive = node.flag("exclusive")
    return cumulative.accumulate(node.build, kind, node[0], axis, is_exclusive, node.flag("reverse"))


@translates_in_f32("LogCumSumExp")
def log_cum_sum_exp(node: Node) -> SSAValue:
    return cumulative.running_log_sum_exp(node.build, node[0], node.integer("axis", 0))

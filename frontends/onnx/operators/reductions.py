"""ONNX's reductions, whole and running."""

from xdsl.ir import SSAValue

from ngraph.dialects.symbolic.lengths import product
from ngraph.dialects.tensor_axes import type_of
from ngraph.frontends.onnx.node import Node, computes
from ngraph.frontends.positional import cumulative, dtype_of, normalize_axis, shape_of
from ngraph.frontends.positional.ranking import arg_extreme
from ngraph.support.dtypes import F64, kind_of


def _reduced_axes(node: Node) -> list[int]:
    every = [] if node.flag("noop_with_empty_axes") else range(len(shape_of(node[0])))
    return node.listed(1, "axes", []) or list(every)


@computes("ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin", "ReduceMean")
def reduce(node: Node) -> SSAValue:
    build, x, kind = node.build, node[0], node.proto.op_type.removeprefix("Reduce").lower()
    return build.reduce(kind, x, _reduced_axes(node), node.flag("keepdims", True))


@computes("ReduceL1", "ReduceSumSquare", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp")
def reduce_terms(node: Node) -> SSAValue:
    build, kind, dtype = node.build, node.proto.op_type.removeprefix("Reduce"), dtype_of(node[0])
    positions, keep = _reduced_axes(node), node.flag("keepdims", True)
    outer = {"L2": "sqrt", "LogSum": "log", "LogSumExp": "log"}.get(kind)
    x = build.named.cast(node[0], F64 if outer and kind_of(dtype) != "f" else dtype)
    if kind == "LogSumExp":
        return build.named.cast(cumulative.log_sum_exp(build, x, positions, keep), dtype)
    if kind != "LogSum":
        x = build.apply("abs", x) if kind == "L1" else build.apply("mul", x, x)
    total = build.reduce("sum", x, positions, keep)
    return build.named.cast(build.apply(outer, total) if outer else total, dtype)


@computes("ArgMax", "ArgMin")
def arg_max_or_min(node: Node) -> SSAValue:
    kind, axis = node.proto.op_type.removeprefix("Arg").lower(), node.integer("axis", 0)
    places = arg_extreme(node.build, kind, node[0], axis, node.flag("select_last_index"))
    return node.build.unsqueeze(places, [axis]) if node.flag("keepdims", True) else places


@computes("Hardmax")
def hardmax(node: Node) -> SSAValue:
    build, x, shape = node.build, node[0], shape_of(node[0])
    axis = normalize_axis(node.integer("axis", -1 if node.opset >= 13 else 1), len(shape))
    if node.opset < 13:  # All the axes from `axis` onwards count as one.
        x = build.reshape(x, [*shape[:axis], product(shape[axis:])])
    (along,), named = build.axes_at(x, [axis]), build.named
    first = named.first_position(x, named.reduce("max", x, [along]), [along])
    is_first = named.apply("equal", named.position({along: shape_of(x)[axis]}, dtype_of(first)), first)
    return build.reshape(named.cast(named.broadcast(is_first, type_of(x).lengths), dtype_of(x)), shape)


@computes("CumSum", "CumProd")
def accumulate(node: Node) -> SSAValue:
    kind, axis = node.proto.op_type.removeprefix("Cum").lower(), node.known_scalar(1)
    return cumulative.accumulate(
        node.build, kind, node[0], axis, node.flag("exclusive"), node.flag("reverse")
    )


@computes("LogCumSumExp")
def log_cum_sum_exp(node: Node) -> SSAValue:
    return cumulative.running_log_sum_exp(node.build, node[0], node.integer("axis", 0))

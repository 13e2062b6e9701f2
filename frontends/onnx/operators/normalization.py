"""ONNX's softmaxes and normalisations."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from ngraph.frontends.onnx.node import Node, computes
from ngraph.frontends.onnx.tensors import element_type
from ngraph.frontends.positional import Invalid, dtype_of, names_of, normalization, normalize_axis, shape_of
from ngraph.frontends.positional.checking import check_channels
from ngraph.frontends.positional.rearranging import divide_exactly
from ngraph.support.dtypes import F64, DType, kind_of


def per_channel(node: Node, position: int, x: SSAValue) -> SSAValue:
    """An input of one value for each of x's channels, shaped to broadcast against it."""
    with_channels = x if len(shape_of(x)) > 1 else node.build.unsqueeze(x, [-1])
    return normalization.along_axis(node.build, node[position], with_channels, 1, f"input {position}")


def _from_axis(x: SSAValue, axis: int) -> tuple[str, ...]:
    return names_of(x)[normalize_axis(axis, len(names_of(x))) :]


@computes("Softmax", "LogSoftmax")
def softmax(node: Node) -> SSAValue:
    named, x = node.build.named, node[0]
    # Before opset 13, all the axes from `axis` onwards count as one.
    over = (
        _from_axis(x, node.integer("axis", -1))[:1]
        if node.opset >= 13
        else _from_axis(x, node.integer("axis", 1))
    )
    function = normalization.softmax if node.proto.op_type == "Softmax" else normalization.log_softmax
    return function(named, x, over)


def _stash_type(node: Node) -> DType:
    if kind_of(dtype := element_type(node.integer("stash_type", 1))) != "f":
        raise Invalid(f"stash_type must be a float, not {dtype}")
    return dtype


def _stashed(node: Node, x: SSAValue) -> SSAValue:
    """`stash_type` may raise the precision. It never lowers it, and halves are computed in f32 anyway."""
    return node.build.named.cast(x, F64) if _stash_type(node) == F64 else x


def _normalized(node: Node, x: SSAValue, over: Sequence[str]) -> SSAValue:
    y = normalization.normalize(node.build.named, _stashed(node, x), over, node.number("epsilon", 1e-5))
    return node.build.named.cast(y, dtype_of(x))


@computes("LayerNormalization")
def layer_normalization(node: Node) -> list[SSAValue]:
    build, x = node.build, node[0]
    over = _from_axis(x, node.integer("axis", -1))
    y = build.apply("mul", _normalized(node, x, over), build.fit_to_broadcast(node[1], x))
    if node.optional(2) is not None:
        y = build.apply("add", y, build.fit_to_broadcast(node[2], x))
    if not (node.wants(1) or node.wants(2)):
        return [y]
    mean, variance = normalization.moments(build.named, _stashed(node, x), over)
    deviation = build.apply("sqrt", build.apply("add", variance, node.number("epsilon", 1e-5)))
    statistics = (
        build.named.convert(each, _stash_type(node)) for each in (mean, build.apply("div", 1, deviation))
    )
    return [y, *(build.unsqueeze(each, range(-len(over), 0)) for each in statistics)]


@computes("RMSNormalization")
def rms_normalization(node: Node) -> SSAValue:
    build, named, f = node.build, node.build.named, node.build.named.apply
    x = _stashed(node, node[0])
    power = named.mean(f("mul", x, x), _from_axis(x, node.integer("axis", -1)))
    y = f("mul", x, f("div", 1, f("sqrt", f("add", power, node.number("epsilon", 1e-5)))))
    return build.apply("mul", named.cast(y, dtype_of(node[1])), build.fit_to_broadcast(node[1], x))


@computes("InstanceNormalization")
def instance_normalization(node: Node) -> SSAValue:
    x = node[0]
    y = node.build.apply("mul", _normalized(node, x, _from_axis(x, 2)), per_channel(node, 1, x))
    return node.build.apply("add", y, per_channel(node, 2, y))


@computes("GroupNormalization")
def group_normalization(node: Node) -> SSAValue:
    build, x, groups = node.build, node[0], node.integer("num_groups")
    check_channels(x)
    batch, channels, *rest = shape_of(x)
    in_group = divide_exactly(
        build, channels, groups, f"cannot divide {channels} channels into {groups} groups"
    )
    grouped = build.reshape(x, [batch, groups, in_group, *rest])
    y = _normalized(node, grouped, _from_axis(grouped, 2))
    if node.opset >= 21:  # Before that, a scale and a bias belong to a whole group.
        y = build.reshape(y, shape_of(x))
    y = build.apply("add", build.apply("mul", y, per_channel(node, 1, y)), per_channel(node, 2, y))
    return build.reshape(y, shape_of(x))


@computes("MeanVarianceNormalization")
def mean_variance_normalization(node: Node) -> SSAValue:
    """The older bodies subtract the squared mean from the mean square, which cancels."""
    named, f, x = node.build.named, node.build.named.apply, node[0]
    over = node.build.distinct_axes_at(x, node.integers("axes", [0, 2, 3])) or names_of(x)
    mean, variance = normalization.moments(named, x, over)
    deviation = f("add", f("sqrt", variance), node.number("epsilon", 1e-9))
    return f("div", f("sub", x, mean), deviation)


@computes("LpNormalization")
def lp_normalization(node: Node) -> SSAValue:
    named, f, p = node.build.named, node.build.named.apply, node.integer("p", 2)
    if p not in (1, 2):
        raise Invalid(f"p must be 1 or 2, but is {p}")
    x = node[0]
    over = node.build.axes_at(x, [node.integer("axis", -1)])
    total = named.reduce("sum", f("abs", x) if p == 1 else f("mul", x, x), over)
    total = f("where", f("equal", total, 0), float("inf"), total)  # So that the result is 0.
    return f("div", x, total if p == 1 else f("sqrt", total))


@computes("BatchNormalization")
def batch_normalization(node: Node) -> list[SSAValue]:
    build, apply, x = node.build, node.build.apply, node[0]
    has_more_outputs, is_spatial = any(node.proto.output[1:]), node.flag("spatial", True)
    is_training = node.flag("training_mode") if node.opset >= 14 else has_more_outputs
    if has_more_outputs and not is_training:
        raise Invalid("it gives the running mean and variance only with training_mode=1")

    def parameter(position: int) -> SSAValue:
        return (
            per_channel(node, position, x) if is_spatial else build.reshape(node[position], shape_of(x)[1:])
        )

    scale, bias = (build.named.cast(parameter(i), dtype_of(x)) for i in (1, 2))
    stored = [apply("stop_gradient", parameter(i)) for i in (3, 4)]  # Measured, not trained.
    if not is_training:
        mean, variance = (build.named.cast(each, dtype_of(x)) for each in stored)
        return [normalization.batch_norm(build, x, mean, variance, scale, bias, node.number("epsilon", 1e-5))]
    over = [*names_of(x)[:1], *(names_of(x)[2:] if is_spatial else ())]
    y = apply("add", apply("mul", _normalized(node, x, over), scale), bias)
    momentum, running = node.number("momentum", 0.9), []
    for given, old, new in zip(
        (node[3], node[4]), stored, normalization.moments(build.named, x, over), strict=True
    ):
        kept = apply("mul", build.named.cast(old, dtype_of(new)), momentum)
        blend = apply("add", kept, apply("mul", build.reshape(new, shape_of(old)), 1 - momentum))
        running.append(build.reshape(build.named.cast(blend, dtype_of(old)), shape_of(given)))
    # Opsets before 14 do not say what `saved_mean` and `saved_var` hold, and engines differ.
    return [y, *running]


@computes("LRN")
def local_response_normalization(node: Node) -> SSAValue:
    x, size = node[0], node.integer("size")
    check_channels(x)
    if size < 1:
        raise Invalid(f"size must be at least 1, but is {size}")
    bias, alpha, beta = node.number("bias", 1), node.number("alpha", 1e-4), node.number("beta", 0.75)
    return normalization.local_response(node.build.named, x, names_of(x)[1], size, bias, alpha / size, beta)

"""ONNX's softmaxes and normalisations."""

from xdsl.ir import SSAValue

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import LiteralAttr, NamesAttr
from ngraph.dialects.tensor_axes import AxesBuilder
from ngraph.frontends.onnx.node import Node, translates
from ngraph.frontends.onnx.tensors import element_type
from ngraph.frontends.positional import Invalid, dtype_of, names_of, position, shape_of
from ngraph.support.dtypes import F32
from ngraph.support.lengths import product


def per_channel(node: Node, position: int, x: SSAValue) -> SSAValue:
    """An input of one value for each of x's channels, shaped to broadcast against it."""
    channels, count = product(shape_of(x)[1:2]), product(shape_of(node[position]))
    node.build.known.same(count, channels, f"input {position} has {count} values for {channels} channels")
    return node.build.reshape(node[position], [channels, *[1] * (len(shape_of(x)) - 2)])


def _from_axis(x: SSAValue, axis: int) -> tuple[str, ...]:
    return names_of(x)[position(axis, len(names_of(x))) :]


@translates("Softmax", "LogSoftmax")
def softmax(node: Node) -> SSAValue:
    named, x = node.build.named, node[0]
    # Before opset 13, all the axes from `axis` onwards count as one.
    over = (
        _from_axis(x, node.integer("axis", -1))[:1]
        if node.opset >= 13
        else _from_axis(x, node.integer("axis", 1))
    )
    if node.proto.op_type == "Softmax":
        return named.make(axes.SoftmaxOp, [x], over=NamesAttr(over))
    shifted = named.apply("sub", x, named.reduce("max", x, over))
    # The largest term is 1, which would round the smallest away, so it stays out of the sum.
    is_largest = named.apply("equal", shifted, 0)
    smaller = named.reduce("sum", named.apply("where", is_largest, 0, named.apply("exp", shifted)), over)
    ties = named.apply("sub", named.reduce("sum", named.cast(is_largest, dtype_of(x)), over), 1)
    return named.apply("sub", shifted, _log1p(named, named.apply("add", smaller, ties)))


def _log1p(named: AxesBuilder, x: SSAValue) -> SSAValue:
    """Kahan's formula, in which the rounding of `1 + x` cancels."""
    total = named.apply("add", x, 1)
    correction = named.apply("div", x, named.apply("sub", total, 1))
    corrected = named.apply("mul", named.apply("log", total), correction)
    return named.apply("where", named.apply("equal", total, 1), x, corrected)


def _normalized(node: Node, over: tuple[str, ...]) -> SSAValue:
    epsilon = LiteralAttr.of(node.number("epsilon", 1e-5), F32)
    return node.build.named.make(axes.NormalizeOp, [node[0]], over=NamesAttr(over), epsilon=epsilon)


@translates("LayerNormalization")
def layer_normalization(node: Node) -> list[SSAValue]:
    build, x = node.build, node[0]
    over = _from_axis(x, node.integer("axis", -1))
    y = build.apply("mul", _normalized(node, over), build.onto(node[1], x))
    if node.optional(2) is not None:
        y = build.apply("add", y, build.onto(node[2], x))
    if not (node.wants(1) or node.wants(2)):
        return [y]
    positions, stashed = range(-len(over), 0), element_type(node.integer("stash_type", 1))
    mean = build.reduce("mean", x, positions, keep=True)
    centred = build.apply("sub", x, mean)
    variance = build.reduce("mean", build.apply("mul", centred, centred), positions, keep=True)
    deviation = build.apply("sqrt", build.apply("add", variance, node.number("epsilon", 1e-5)))
    return [y, *(build.named.cast(each, stashed) for each in (mean, build.apply("div", 1, deviation)))]


@translates("InstanceNormalization")
def instance_normalization(node: Node) -> SSAValue:
    y = node.build.apply("mul", _normalized(node, _from_axis(node[0], 2)), per_channel(node, 1, node[0]))
    return node.build.apply("add", y, per_channel(node, 2, y))


@translates("BatchNormalization")
def batch_normalization(node: Node) -> SSAValue:
    if node.flag("training_mode") or any(node.proto.output[1:]) or not node.flag("spatial", True):
        raise Invalid(
            "only inference with one mean for each channel is supported; export the model for inference"
        )
    apply = node.build.apply
    scale, bias, mean, variance = (
        node.build.named.cast(per_channel(node, i, node[0]), dtype_of(node[0])) for i in range(1, 5)
    )
    mean, variance = apply("stop_gradient", mean), apply("stop_gradient", variance)  # Measured, not trained.
    gain = apply("div", scale, apply("sqrt", apply("add", variance, node.number("epsilon", 1e-5))))
    return apply("add", apply("mul", apply("sub", node[0], mean), gain), bias)

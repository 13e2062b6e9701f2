"""ONNX's contractions, pools, reductions and normalisations."""

from collections.abc import Sequence
from dataclasses import replace

from xdsl.ir import SSAValue

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import LiteralAttr, NamesAttr
from ngraph.dialects.tensor_axes import Window
from ngraph.frontends.onnx.node import Node, translates
from ngraph.frontends.positional import Invalid, dtype_of, fixed, names_of, position, shape_of
from ngraph.support.dtypes import F32
from ngraph.support.lengths import Length


@translates("MatMul")
def matmul(node: Node) -> SSAValue:
    return node.build.matmul(node[0], node[1])


@translates("Gemm")
def gemm(node: Node) -> SSAValue:
    build = node.build
    a, b = (
        build.transpose(node[i], [1, 0] if node.integer(flag, 0) else [0, 1])
        for i, flag in enumerate(("transA", "transB"))
    )
    y = _scaled(node, build.matmul(a, b), "alpha")
    return (
        y
        if node.optional(2) is None or node.number("beta", 1) == 0
        else build.apply("add", y, _scaled(node, node[2], "beta"))
    )


def _scaled(node: Node, x: SSAValue, attribute: str) -> SSAValue:
    scale = node.number(attribute, 1)
    if dtype_of(x).kind != "f" and not scale.is_integer():
        raise Invalid(f"{attribute} must be a whole number for integers, but is {scale}")
    return x if scale == 1 else node.build.apply("mul", x, scale)


def _per_channel(node: Node, position: int) -> SSAValue:
    """An input of one value for each channel, shaped to broadcast against the first input."""
    return node.build.reshape(node[position], [-1, *[1] * (len(shape_of(node[0])) - 2)])


def _windows(node: Node, x: SSAValue, sizes: Sequence[Length]) -> list[Window]:
    lengths = shape_of(x)[2:]
    rank = len(lengths)
    strides, dilations = (node.integers(name, []) or [1] * rank for name in ("strides", "dilations"))
    pads = node.integers("pads", []) or [0] * 2 * rank
    if (
        not len(sizes) == len(strides) == len(dilations) == len(pads) / 2 == rank
        or min(strides + dilations) < 1
    ):
        raise Invalid(f"its window, strides, dilations and pads do not fit {rank} spatial axes")
    mode = node.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    windows = []
    for i, (window, length) in enumerate(
        zip(node.build.windows(sizes, strides, dilations), lengths, strict=True)
    ):
        before, after = (pads[i], pads[rank + i]) if mode == "NOTSET" else (0, 0)
        if mode.startswith("SAME"):
            total = max(fixed(window.span - 1 - (length - 1) % window.stride), 0)
            before = total // 2 if mode == "SAME_UPPER" else total - total // 2
            after = total - before
        windows.append(replace(window, before=before, after=after))
    return windows


@translates("Conv")
def conv(node: Node) -> SSAValue:
    x = node.build.channels_first(node[0])
    windows = _windows(node, x, shape_of(node[1])[2:])
    for window, length in zip(windows, shape_of(x)[2:], strict=True):
        if window.positions(length) == 0:
            raise Invalid(f"the window '{window}' does not fit in a length of {length}")
    y = node.build.conv(x, node[1], windows, node.integer("group", 1))
    return y if node.optional(2) is None else node.build.apply("add", y, _per_channel(node, 2))


def _rounded_up(window: Window, length: Length) -> Window:
    """With padding for one more window over what is left, unless it would start beyond the input."""
    count = -(-fixed(length + window.before + window.after - window.span) // window.stride) + 1
    if (count - 1) * window.stride >= fixed(length + window.before):
        count -= 1
    return replace(
        window, after=max(fixed((count - 1) * window.stride + window.span - length - window.before), 0)
    )


@translates("MaxPool", "AveragePool")
def pool(node: Node) -> SSAValue:
    build, x = node.build, node.build.channels_first(node[0])
    windows = declared = _windows(node, x, node.integers("kernel_shape"))
    if node.integer("ceil_mode", 0):
        windows = list(map(_rounded_up, declared, shape_of(x)[2:]))
    if node.proto.op_type == "MaxPool":
        return build.pool("max", x, windows)
    # The divisor is the same pool over ones. Padding that rounding up added never counts.
    counted = build.call(build.full(shape_of(x)[2:], 1, dtype_of(x)), names_of(x)[2:])
    over_ones = windows
    if node.integer("count_include_pad", 0):
        for window, given in zip(windows, declared, strict=True):
            counted = build.named.pad(
                counted, window.along, window.before, min(fixed(window.after), fixed(given.after)), 1
            )
        over_ones = [
            replace(w, before=0, after=max(fixed(w.after - d.after), 0))
            for w, d in zip(windows, declared, strict=True)
        ]
    return build.apply("div", build.pool("sum", x, windows), build.pool("sum", counted, over_ones))


@translates("GlobalAveragePool", "GlobalMaxPool")
def global_pool(node: Node) -> SSAValue:
    kind = "max" if node.proto.op_type == "GlobalMaxPool" else "mean"
    return node.build.reduce(kind, node[0], range(2, len(shape_of(node[0]))), keep=True)


@translates("ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin", "ReduceMean", "ReduceL2")
def reduce(node: Node) -> SSAValue:
    build, x, kind = node.build, node[0], node.proto.op_type.removeprefix("Reduce").lower()
    every = [] if node.integer("noop_with_empty_axes", 0) else range(len(shape_of(x)))
    positions, keep = node.listed(1, "axes", []) or every, bool(node.integer("keepdims", 1))
    if kind == "l2":
        return build.apply("sqrt", build.reduce("sum", build.apply("mul", x, x), positions, keep))
    return build.reduce(kind, x, positions, keep)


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
    return named.apply(
        "sub", shifted, named.apply("log", named.reduce("sum", named.apply("exp", shifted), over))
    )


def _normalized(node: Node, over: tuple[str, ...]) -> SSAValue:
    epsilon = LiteralAttr.of(node.number("epsilon", 1e-5), F32)
    return node.build.named.make(axes.NormalizeOp, [node[0]], over=NamesAttr(over), epsilon=epsilon)


@translates("LayerNormalization")
def layer_normalization(node: Node) -> SSAValue:
    y = node.build.apply("mul", _normalized(node, _from_axis(node[0], node.integer("axis", -1))), node[1])
    return y if node.optional(2) is None else node.build.apply("add", y, node[2])


@translates("InstanceNormalization")
def instance_normalization(node: Node) -> SSAValue:
    y = node.build.apply("mul", _normalized(node, _from_axis(node[0], 2)), _per_channel(node, 1))
    return node.build.apply("add", y, _per_channel(node, 2))


@translates("BatchNormalization")
def batch_normalization(node: Node) -> SSAValue:
    if node.integer("training_mode", 0) or any(node.proto.output[1:]) or not node.integer("spatial", 1):
        raise Invalid(
            "only inference with one mean for each channel is supported; export the model for inference"
        )
    apply = node.build.apply
    scale, bias, mean, variance = (
        node.build.named.cast(_per_channel(node, i), dtype_of(node[0])) for i in range(1, 5)
    )
    gain = apply("div", scale, apply("sqrt", apply("add", variance, node.number("epsilon", 1e-5))))
    return apply("add", apply("mul", apply("sub", node[0], mean), gain), bias)

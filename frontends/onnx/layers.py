"""ONNX's contractions, pools, reductions and normalisations."""

from collections.abc import Sequence
from dataclasses import replace

from xdsl.ir import SSAValue

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.attributes import LiteralAttr, NamesAttr
from ngraph.dialects.tensor_axes import AxesBuilder, Window
from ngraph.frontends.onnx.node import Node, translates
from ngraph.frontends.onnx.tensors import element_type
from ngraph.frontends.positional import Invalid, dtype_of, fixed, names_of, position, shape_of
from ngraph.support.dtypes import F32, F64, I64, extremes, kind_of
from ngraph.support.lengths import Length, ceildiv, maximum, minimum, product


@translates("MatMul")
def matmul(node: Node) -> SSAValue:
    return node.build.matmul(node[0], node[1])


@translates("Gemm")
def gemm(node: Node) -> SSAValue:
    build, a, b = node.build, node[0], node[1]
    ranks = len(shape_of(a)), len(shape_of(b))
    if ranks[1] != 2 or (ranks[0] != 2 and node.opset < 29):
        raise Invalid(f"takes matrices, but its inputs have {ranks[0]} and {ranks[1]} axes")
    if node.flag("transA") and ranks[0] > 1:
        a = build.transpose(a, [*range(ranks[0] - 2), -1, -2])
    if node.flag("transB"):
        b = build.transpose(b, [1, 0])
    y = _scaled(node, build.matmul(a, b), "alpha")
    if node.optional(2) is None or node.number("beta", 1) == 0:
        return y
    return build.apply("add", y, _scaled(node, build.onto(node[2], y), "beta"))


def _scaled(node: Node, x: SSAValue, attribute: str) -> SSAValue:
    scale = node.number(attribute, 1)
    low, high = extremes(dtype_of(x))
    if kind_of(dtype_of(x)) != "f" and not (scale.is_integer() and low <= scale <= high):
        raise Invalid(f"{attribute} must be a whole number that {dtype_of(x)} holds, but is {scale}")
    return x if scale == 1 else node.build.apply("mul", x, scale)


def _per_channel(node: Node, position: int, x: SSAValue) -> SSAValue:
    """An input of one value for each of x's channels, shaped to broadcast against it."""
    channels, count = product(shape_of(x)[1:2]), product(shape_of(node[position]))
    node.build.known.same(count, channels, f"input {position} has {count} values for {channels} channels")
    return node.build.reshape(node[position], [channels, *[1] * (len(shape_of(x)) - 2)])


def _windows(node: Node, x: SSAValue, sizes: Sequence[Length]) -> list[Window]:
    lengths = shape_of(x)[2:]
    rank = len(lengths)
    strides, dilations = (node.integers(name, []) or [1] * rank for name in ("strides", "dilations"))
    pads = node.integers("pads", []) or [0] * 2 * rank
    if (
        not len(sizes) == len(strides) == len(dilations) == len(pads) / 2 == rank
        or min(strides + dilations) < 1
        or min(pads) < 0
    ):
        raise Invalid(f"its window, strides, dilations and pads do not fit {rank} spatial axes")
    mode = node.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    windows = []
    for i, (window, length) in enumerate(
        zip(node.build.windows(sizes, strides, dilations), lengths, strict=True)
    ):
        before: Length
        after: Length
        before, after = (pads[i], pads[rank + i]) if mode == "NOTSET" else (0, 0)
        if mode.startswith("SAME"):
            total = maximum(window.span - 1 - (length - 1) % window.stride, 0)
            before = total // 2 if mode == "SAME_UPPER" else total - total // 2
            after = total - before
        windows.append(replace(window, before=before, after=after))
    return windows


@translates("Conv")
def conv(node: Node) -> SSAValue:
    x = node.build.channels_first(node[0])
    sizes = shape_of(node[1])[2:]
    if (declared := node.integers("kernel_shape", [])) and declared != [*map(fixed, sizes)]:
        raise Invalid(f"kernel_shape is {declared}, but the filter's is {list(sizes)}")
    windows = _windows(node, x, sizes)
    y = node.build.conv(x, node[1], windows, node.integer("group", 1))
    return y if node.optional(2) is None else node.build.apply("add", y, _per_channel(node, 2, y))


def _rounded_up(window: Window, length: Length) -> Window:
    """With padding for one more window over what is left, unless it would start beyond the input."""
    last = ceildiv(length + window.before + window.after - window.span, window.stride)
    last = maximum(minimum(last, (length + window.before - 1) // window.stride), last - 1)
    return replace(window, after=maximum(last * window.stride + window.span - length - window.before, 0))


@translates("MaxPool", "AveragePool")
def pool(node: Node) -> SSAValue:
    build, x = node.build, node.build.channels_first(node[0])
    windows = declared = _windows(node, x, node.integers("kernel_shape"))
    if node.flag("ceil_mode"):
        windows = list(map(_rounded_up, declared, shape_of(x)[2:]))
    if node.proto.op_type == "MaxPool":
        return build.pool("max", x, windows)
    # The divisor is the same pool over ones. Padding that rounding up added never counts.
    counted = build.call(build.full(shape_of(x)[2:], 1, dtype_of(x)), names_of(x)[2:])
    over_ones = windows
    if node.flag("count_include_pad"):
        for window, given in zip(windows, declared, strict=True):
            counted = build.named.pad(
                counted, window.along, window.before, minimum(window.after, given.after), 1
            )
        over_ones = [
            replace(w, before=0, after=maximum(w.after - d.after, 0))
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
    every = [] if node.flag("noop_with_empty_axes") else range(len(shape_of(x)))
    positions, keep = node.listed(1, "axes", []) or every, node.flag("keepdims", True)
    dtype = dtype_of(x)
    # The sum inside a norm or a mean of integers may overflow where the result does not.
    if kind == "l2":
        x = x if kind_of(dtype) == "f" else build.named.cast(x, F64)
        y = build.apply("sqrt", build.reduce("sum", build.apply("mul", x, x), positions, keep))
    else:
        is_narrow = kind == "mean" and kind_of(dtype) != "f" and dtype.itemsize < 8
        y = build.reduce(kind, build.named.cast(x, I64) if is_narrow else x, positions, keep)
    return build.named.cast(y, dtype)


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
    y = node.build.apply("mul", _normalized(node, _from_axis(node[0], 2)), _per_channel(node, 1, node[0]))
    return node.build.apply("add", y, _per_channel(node, 2, y))


@translates("BatchNormalization")
def batch_normalization(node: Node) -> SSAValue:
    if node.flag("training_mode") or any(node.proto.output[1:]) or not node.flag("spatial", True):
        raise Invalid(
            "only inference with one mean for each channel is supported; export the model for inference"
        )
    apply = node.build.apply
    scale, bias, mean, variance = (
        node.build.named.cast(_per_channel(node, i, node[0]), dtype_of(node[0])) for i in range(1, 5)
    )
    mean, variance = apply("stop_gradient", mean), apply("stop_gradient", variance)  # Measured, not trained.
    gain = apply("div", scale, apply("sqrt", apply("add", variance, node.number("epsilon", 1e-5))))
    return apply("add", apply("mul", apply("sub", node[0], mean), gain), bias)

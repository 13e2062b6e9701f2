"""ONNX's convolutions and pools."""

from collections.abc import Sequence
from dataclasses import replace

from xdsl.ir import SSAValue

from ngraph.dialects.tensor_axes import Window
from ngraph.frontends.onnx.node import Node, translates
from ngraph.frontends.onnx.operators.normalization import per_channel
from ngraph.frontends.positional import Invalid, dtype_of, fixed, names_of, shape_of
from ngraph.support.lengths import Length, ceildiv, maximum, minimum


def windows_of(node: Node, x: SSAValue, sizes: Sequence[Length]) -> list[Window]:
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


def convolved(node: Node, x: SSAValue, filter: SSAValue) -> SSAValue:
    """By the node's attributes."""
    x, sizes = node.build.channels_first(x), shape_of(filter)[2:]
    if (declared := node.integers("kernel_shape", [])) and declared != [*map(fixed, sizes)]:
        raise Invalid(f"kernel_shape is {declared}, but the filter's is {list(sizes)}")
    return node.build.conv(x, filter, windows_of(node, x, sizes), node.integer("group", 1))


@translates("Conv")
def conv(node: Node) -> SSAValue:
    y = convolved(node, node[0], node[1])
    return y if node.optional(2) is None else node.build.apply("add", y, per_channel(node, 2, y))


def _rounded_up(window: Window, length: Length) -> Window:
    """With padding for one more window over what is left, unless it would start beyond the input."""
    last = ceildiv(length + window.before + window.after - window.span, window.stride)
    last = maximum(minimum(last, (length + window.before - 1) // window.stride), last - 1)
    return replace(window, after=maximum(last * window.stride + window.span - length - window.before, 0))


@translates("MaxPool", "AveragePool")
def pool(node: Node) -> SSAValue:
    build, x = node.build, node.build.channels_first(node[0])
    windows = declared = windows_of(node, x, node.integers("kernel_shape"))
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

"""ONNX's pools."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

from xdsl.ir import SSAValue

from ngraph.dialects.symbolic.lengths import Length, ceildiv, is_nonnegative, maximum, minimum, product
from ngraph.dialects.tensor_axes import Window, type_of
from ngraph.frontends.onnx.node import Node, computes, translates
from ngraph.frontends.onnx.windows import auto_pad, declared_windows, windows_of
from ngraph.frontends.positional import Invalid, convolution, dtype_of, format_shape, names_of, shape_of
from ngraph.frontends.positional.checking import expect_axes
from ngraph.frontends.positional.windows import covered_length
from ngraph.support.dtypes import I64


def _rounded_up(window: Window, length: Length) -> Window:
    """With padding for one more window over what is left, unless it would start beyond the input."""
    last = ceildiv(length + window.before + window.after - window.span, window.stride)
    last = maximum(minimum(last, (length + window.before - 1) // window.stride), last - 1)
    return replace(window, after=maximum(last * window.stride + window.span - length - window.before, 0))


def _refuse_negative_padding(node: Node, window: Window, length: Length) -> None:
    """ONNX's formula for SAME can fall to -2 or below, and engines then start at different elements."""
    if not is_nonnegative(window.span + 1 - window.stride):
        node.build.evaluator.require(
            window.span - (length - 1) % window.stride,
            f"its stride of {window.stride} makes the SAME padding negative, which ONNX leaves undefined; "
            "give it explicit pads",
        )


def _pooling_windows(node: Node, x: SSAValue) -> list[Window]:
    windows = windows_of(node, x, node.integers("kernel_shape"))
    if auto_pad(node).startswith("SAME"):
        for window, length in zip(windows, shape_of(x)[2:], strict=True):
            _refuse_negative_padding(node, window, length)
    return list(map(_rounded_up, windows, shape_of(x)[2:])) if node.flag("ceil_mode") else windows


@translates("MaxPool")
def max_pool(node: Node) -> list[SSAValue]:
    x = convolution.name_image_axes(node.build, node[0])
    windows = _pooling_windows(node, x)
    y = convolution.reduce_windows(node.build, "max", x, windows)
    return [y, _origins(node, x, y, windows)] if node.wants(1) else [y]


def _origins(node: Node, x: SSAValue, y: SSAValue, windows: Sequence[Window]) -> SSAValue:
    """The flat position in x of the first element of each window that is its max, or NaN."""
    named, f, lengths = node.build.named, node.build.named.apply, type_of(x).lengths
    first, area = convolution.max_pool_indices(node.build, x, y, windows), product(shape_of(x)[2:])
    if node.flag("storage_order"):  # Only the spatial axes are reversed.
        rest, first = first, named.scalar(0, I64)
        for size in (named.length(length, I64) for length in reversed(shape_of(x)[2:])):
            first, rest = f("add", f("mul", first, size), f("mod", rest, size)), f("floor_div", rest, size)
    plane = named.position({"N": lengths["N"], "C": lengths["C"]}, I64)
    return f("add", f("mul", plane, named.length(area, I64)), first, order=names_of(y))


@translates("MaxUnpool")
def max_unpool(node: Node) -> SSAValue:
    """The indices count through the result, as those of the MaxPool that had an input of its shape do."""
    build, x = node.build, convolution.name_image_axes(node.build, node[0])
    batch, channels, *counts = shape_of(x)
    windows = declared_windows(node, len(counts), node.integers("kernel_shape"))
    usual = [covered_length(w, count) - w.before - w.after for w, count in zip(windows, counts, strict=True)]
    shape = [*map(build.evaluator.length, node.integer_inputs(2, default=[batch, channels, *usual]))]
    if len(shape) != len(shape_of(x)):
        raise Invalid(f"output_shape must have {len(shape_of(x))} lengths, but is {format_shape(shape)}")
    for length in shape:
        build.evaluator.require(length, f"its result cannot have the shape {format_shape(shape)}")
    indices = expect_axes(build, node[1], "the indices", type_of(x).data.axes)
    zeros = build.rename(build.full([product(shape)], 0, dtype_of(x)), ["flat"])
    return build.reshape(build.named.scatter("last", zeros, x, {"flat": indices}), shape)


@computes("AveragePool")
def average_pool(node: Node) -> SSAValue:
    build, x = node.build, convolution.name_image_axes(node.build, node[0])
    windows, declared = _pooling_windows(node, x), windows_of(node, x, node.integers("kernel_shape"))
    if not node.flag("count_include_pad"):
        return convolution.average_pool(build, x, windows)
    # The divisor is the same pool over ones. Padding that rounding up added never counts.
    counted = build.rename(build.full(shape_of(x)[2:], 1, dtype_of(x)), names_of(x)[2:])
    over_ones = []
    for w, given in zip(windows, declared, strict=True):
        counted = build.named.pad(counted, w.along, w.before, minimum(w.after, given.after), 1)
        over_ones.append(replace(w, before=0, after=maximum(w.after - given.after, 0)))
    return build.apply(
        "div",
        convolution.reduce_windows(build, "sum", x, windows),
        convolution.reduce_windows(build, "sum", counted, over_ones),
    )


@computes("GlobalAveragePool", "GlobalMaxPool")
def global_pool(node: Node) -> SSAValue:
    kind = "max" if node.proto.op_type == "GlobalMaxPool" else "mean"
    return node.build.reduce(kind, node[0], range(2, len(shape_of(node[0]))), keep=True)


@computes("LpPool", "GlobalLpPool")
def lp_pool(node: Node) -> SSAValue:
    build, f, p = node.build, node.build.apply, node.integer("p", 2)
    if p < 1:
        raise Invalid(f"p must be at least 1, but is {p}")
    x = convolution.name_image_axes(build, node[0])
    powers = reduce(partial(f, "mul"), [f("abs", x)] * p) if p <= 4 else f("pow", f("abs", x), p)
    if node.proto.op_type == "LpPool":
        total = convolution.reduce_windows(build, "sum", powers, _pooling_windows(node, x))
    else:
        total = build.reduce("sum", powers, range(2, len(shape_of(x))), keep=True)
    return total if p == 1 else f("sqrt", total) if p == 2 else f("pow", total, 1 / p)

"""ONNX's pooling operators, and MaxUnpool.

A window's `span` is the length that it covers, dilation included. `before` and `after` are its padding.

`evaluator.require(n, message)` requires that n is at least 0, while importing or else in each call.
"""

import operator
from collections.abc import Sequence
from functools import reduce

from xdsl.ir import SSAValue

from ngraph.dialects.operators import sqrt
from ngraph.dialects.symbolic.lengths import Length, is_nonnegative, product
from ngraph.dialects.tensor_axes import Expr, Window, type_of
from ngraph.frontends.onnx.node import Node, translates, translates_in_f32
from ngraph.frontends.onnx.windows import auto_pad_mode, declared_windows, windows_of
from ngraph.frontends.positional import Invalid, convolution, dtype_of, format_shape, names_of, shape_of
from ngraph.frontends.positional.checking import expect_axes
from ngraph.frontends.positional.windows import covered_length, pad_for_ceil_mode
from ngraph.support.dtypes import I64

_MAX_MULTIPLIED_POWER = 4
"""The largest p for which an Lp pool multiplies, instead of calling `pow`."""


def _refuse_negative_padding(node: Node, window: Window, length: Length) -> None:
    """Require that ONNX's formula for SAME padding gives at least -1. Below that, runtimes disagree."""
    if is_nonnegative(window.span + 1 - window.stride):  # No length can then fail.
        return
    padding = window.span - 1 - (length - 1) % window.stride
    node.build.evaluator.require(
        padding + 1,
        f"its stride of {window.stride} makes the SAME padding negative, which ONNX leaves undefined; "
        "give it explicit pads",
    )


def _pooling_windows(node: Node, x: SSAValue) -> list[Window]:
    """Return the windows of a pool over x, with any padding that `ceil_mode` adds."""
    windows = windows_of(node, x, node.integers("kernel_shape"))
    lengths = shape_of(x)[2:]
    if auto_pad_mode(node).startswith("SAME"):
        for window, length in zip(windows, lengths, strict=True):
            _refuse_negative_padding(node, window, length)
    if not node.flag("ceil_mode"):
        return windows
    return [pad_for_ceil_mode(window, length) for window, length in zip(windows, lengths, strict=True)]


@translates("MaxPool")
def max_pool(node: Node) -> list[SSAValue]:
    x = convolution.name_image_axes(node.build, node[0])
    windows = _pooling_windows(node, x)
    y = convolution.reduce_windows(node.build, "max", x, windows)
    if not node.is_output_used(1):
        return [y]
    return [y, _indices_of_maxima(node, x, y, windows)]


def _indices_of_maxima(node: Node, x: SSAValue, y: SSAValue, windows: Sequence[Window]) -> SSAValue:
    """Return the flat index in x of each window's first element that equals its maximum y, or is NaN."""
    named = node.build.named
    batch, channels, *lengths = shape_of(x)
    within_plane = named.expr(convolution.max_pool_indices(node.build, x, y, windows))
    if node.flag("storage_order"):  # It reverses only the spatial axes.
        within_plane = _to_column_major(within_plane, lengths)
    plane = named.expr(named.position({"N": batch, "C": channels}, I64))
    plane_start = plane * named.length(product(lengths), I64)
    return named.apply("add", plane_start.value, within_plane.value, order=names_of(y))


def _to_column_major(index: Expr, shape: Sequence[Length]) -> Expr:
    """Convert a row-major flat index into a shape to the column-major index of the same element."""
    named = index.build
    result = index.wrap(named.scalar(0, I64))
    for length in reversed(shape):
        size = named.length(length, I64)
        result = result * size + index % size
        index = index // size
    return result


@translates("MaxUnpool")
def max_unpool(node: Node) -> SSAValue:
    """Scatter the input into zeros. The indices are flat positions in the result, whatever its shape."""
    build = node.build
    x = convolution.name_image_axes(build, node[0])
    batch, channels, *pooled_lengths = shape_of(x)
    windows = declared_windows(node, len(pooled_lengths), node.integers("kernel_shape"))
    default_lengths = [
        covered_length(window, count) - window.before - window.after
        for window, count in zip(windows, pooled_lengths, strict=True)
    ]
    output_shape = node.integer_inputs(2, default=[batch, channels, *default_lengths])
    shape = [build.evaluator.length(number) for number in output_shape]
    if len(shape) != len(shape_of(x)):
        raise Invalid(f"output_shape must have {len(shape_of(x))} lengths, but is {format_shape(shape)}")
    for length in shape:
        build.evaluator.require(length, f"its result cannot have the shape {format_shape(shape)}")

    indices = expect_axes(build, node[1], "the indices", type_of(x).data.axes)
    zeros = build.rename(build.full([product(shape)], 0, dtype_of(x)), ["flat"])
    return build.reshape(build.named.scatter("last", zeros, x, {"flat": indices}), shape)


@translates_in_f32("AveragePool")
def average_pool(node: Node) -> SSAValue:
    build = node.build
    x = convolution.name_image_axes(build, node[0])
    windows = _pooling_windows(node, x)
    declared = windows_of(node, x, node.integers("kernel_shape")) if node.flag("count_include_pad") else None
    return convolution.average_pool(build, x, windows, declared)


def _reduce_spatial_axes(node: Node, kind: str, x: SSAValue) -> SSAValue:
    return node.build.reduce(kind, x, range(2, len(shape_of(x))), keep=True)


@translates_in_f32("GlobalAveragePool", "GlobalMaxPool")
def global_pool(node: Node) -> SSAValue:
    kind = "max" if node.proto.op_type == "GlobalMaxPool" else "mean"
    return _reduce_spatial_axes(node, kind, node[0])


@translates_in_f32("LpPool", "GlobalLpPool")
def lp_pool(node: Node) -> Expr:
    """Return the p-norm of each window, or of each whole channel."""
    build = node.build
    p = node.integer("p", 2)
    if p < 1:
        raise Invalid(f"p must be at least 1, but is {p}")
    x = convolution.name_image_axes(build, node[0])
    magnitude = abs(build.expr(x))
    powers = reduce(operator.mul, [magnitude] * p) if p <= _MAX_MULTIPLIED_POWER else magnitude**p
    if node.proto.op_type == "LpPool":
        total = build.expr(convolution.reduce_windows(build, "sum", powers.value, _pooling_windows(node, x)))
    else:
        total = build.expr(_reduce_spatial_axes(node, "sum", powers.value))
    if p == 1:
        return total
    return sqrt(total) if p == 2 else total ** (1 / p)

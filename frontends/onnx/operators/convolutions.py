"""ONNX's convolutions."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from ngraph.dialects.symbolic.lengths import Length, maximum, product
from ngraph.dialects.tensor_axes import Window
from ngraph.frontends.onnx.node import Node, computes
from ngraph.frontends.onnx.operators.normalization import per_channel
from ngraph.frontends.onnx.windows import (
    auto_pad,
    auto_padded,
    declared_windows,
    windows_of,
)
from ngraph.frontends.positional import Invalid, dtype_of, format_shape, names_of, shape_of
from ngraph.frontends.positional.checking import expect_axes
from ngraph.frontends.positional.convolution import conv, conv_transpose, name_image_axes
from ngraph.frontends.positional.interpolation import Filter, interpolate
from ngraph.frontends.positional.rearranging import divide_exactly
from ngraph.frontends.positional.windows import covered_length, output_length, tap_indices


def _filter_sizes(node: Node, filter: SSAValue) -> Sequence[Length]:
    sizes = shape_of(filter)[2:]
    if declared := node.integers("kernel_shape", []):
        message = f"kernel_shape is {declared}, but the filter's is {list(sizes)}"
        if len(declared) != len(sizes):
            raise Invalid(message)
        for size, wanted in zip(sizes, declared, strict=True):
            node.build.evaluator.require_equal(size, wanted, message)
    return sizes


def _biased(node: Node, position: int, y: SSAValue) -> SSAValue:
    return (
        y if node.optional(position) is None else node.build.apply("add", y, per_channel(node, position, y))
    )


def convolved(node: Node, x: SSAValue, filter: SSAValue) -> SSAValue:
    """By the node's attributes."""
    x = name_image_axes(node.build, x)
    windows = windows_of(node, x, _filter_sizes(node, filter))
    return conv(node.build, x, filter, windows, node.integer("group", 1))


@computes("Conv")
def convolution(node: Node) -> SSAValue:
    return _biased(node, 2, convolved(node, node[0], node[1]))


def _transposed_windows(node: Node, counts: Sequence[Length]) -> tuple[list[Window], list[Length]]:
    """Those of the convolution that a ConvTranspose undoes, and the lengths of its input."""
    rank = len(counts)
    windows, lengths = declared_windows(node, rank, _filter_sizes(node, node[1])), []
    extras, asked = node.integers("output_padding", []) or [0] * rank, node.integers("output_shape", [])
    asked = asked[2:] if len(asked) == rank + 2 else asked  # Some exporters list the batch and channels.
    if len(extras) != rank or min(extras) < 0 or len(asked) not in (0, rank):
        raise Invalid(f"its output_padding and output_shape do not fit {rank} spatial axes")
    for i, (window, count) in enumerate(zip(windows, counts, strict=True)):
        full = covered_length(window, count) + extras[i]
        length = full - window.before - window.after
        if asked or auto_pad(node).startswith("SAME"):
            length = asked[i] if asked else count * window.stride
            windows[i] = auto_padded(node, window, maximum(full - length, 0))
        node.build.evaluator.require(length - 1, f"its result would have a length of {length}")
        lengths.append(length)
    return windows, lengths


@computes("ConvTranspose")
def transposed_convolution(node: Node) -> SSAValue:
    x = name_image_axes(node.build, node[0])
    windows, lengths = _transposed_windows(node, shape_of(x)[2:])
    return _biased(
        node, 2, conv_transpose(node.build, x, node[1], windows, lengths, node.integer("group", 1))
    )


@computes("DeformConv")
def deform_conv(node: Node) -> SSAValue:
    """A dot of the filter with the windows, each tap of which is interpolated at its own offset."""
    build, named, dtype = node.build, node.build.named, dtype_of(node[0])
    x = name_image_axes(node.build, node[0])
    batch, channels, *lengths = shape_of(x)
    windows = windows_of(node, x, _filter_sizes(node, node[1]))
    counts = {w.along: output_length(build, w, length) for w, length in zip(windows, lengths, strict=True)}
    taps, groups = dict(w.taps for w in windows), node.integer("group", 1)
    sets = node.integer("offset_group", 1)
    in_set = divide_exactly(
        node.build, channels, sets, f"cannot divide {channels} channels into {sets} offset groups"
    )
    message = (
        f"filter {format_shape(shape_of(node[1]))} in {groups} groups "
        f"does not fit {format_shape(shape_of(x))}"
    )
    outputs, inputs = divide_exactly(node.build, shape_of(node[1])[0], groups, message), shape_of(node[1])[1]
    build.evaluator.require_equal(inputs * groups, channels, message)

    def for_each_tap(position: int, what: str, **inner: int) -> SSAValue:
        parts = {"O": sets, **taps, **inner}
        given = expect_axes(
            build, node[position], what, [("N", batch), ("C", product(parts.values())), *counts.items()]
        )
        return named.split(given, "C", parts)

    offsets, around = for_each_tap(2, "the offsets", A=len(windows)), {}
    for i, (w, length) in enumerate(zip(windows, lengths, strict=True)):
        offset = named.item(offsets, "A", i)
        at = named.expr(offset) + tap_indices(named, w, counts[w.along]).cast(dtype)
        around[w.along] = Filter().taps(at, f"{w.along}_tap").zero_padded(length)
    columns = interpolate(named, named.split(x, "C", {"O": sets, "C": in_set}), around)
    if node.optional(4) is not None:
        columns = named.apply("mul", columns, for_each_tap(4, "the mask"))
    columns = named.split(named.merge(columns, ["O", "C"], "C"), "C", {"G": groups, "C": inputs})
    filter = named.split(build.rename(node[1], ["K", "C", *taps]), "K", {"G": groups, "K": outputs})
    y = named.merge(named.dot(columns, filter, ["C", *taps]), ["G", "K"], "C")
    return _biased(node, 3, named.reorder(y, names_of(x)))

"""The sliding windows that a node's attributes describe."""

from collections.abc import Sequence
from dataclasses import replace

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.tensor_axes import AxesBuilder, Window
from ngraph.frontends.onnx.node import Node
from ngraph.frontends.positional import Invalid, shape_of, shown
from ngraph.frontends.positional.builder import spatial_names
from ngraph.support.dtypes import I64
from ngraph.support.lengths import Length, maximum


def auto_pad(node: Node) -> str:
    return node.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def declared_windows(node: Node, rank: int, sizes: Sequence[Length]) -> list[Window]:
    """The windows with the padding that `pads` gives."""
    strides, dilations = (node.integers(name, []) or [1] * rank for name in ("strides", "dilations"))
    pads = node.integers("pads", []) or [0] * 2 * rank
    if (
        not len(sizes) == len(strides) == len(dilations) == len(pads) / 2 == rank > 0
        or min(strides + dilations) < 1
        or min(pads) < 0
    ):
        raise Invalid(f"its window, strides, dilations and pads do not fit {rank} spatial axes")
    for size in sizes:
        node.build.known.require(size - 1, f"the window {shown(sizes)} is empty")
    pads = pads if auto_pad(node) == "NOTSET" else [0] * 2 * rank
    return [
        Window(Axis(taps, sizes[i]), along, strides[i], dilations[i], pads[i], pads[rank + i])
        for i, (along, taps) in enumerate(spatial_names(rank))
    ]


def padded_by(node: Node, window: Window, total: Length) -> Window:
    before = total // 2 if auto_pad(node) == "SAME_UPPER" else total - total // 2
    return replace(window, before=before, after=total - before)


def windows_of(node: Node, x: SSAValue, sizes: Sequence[Length]) -> list[Window]:
    lengths = shape_of(x)[2:]
    windows = declared_windows(node, len(lengths), sizes)
    if not auto_pad(node).startswith("SAME"):
        return windows
    return [
        padded_by(node, window, maximum(window.span - 1 - (length - 1) % window.stride, 0))
        for window, length in zip(windows, lengths, strict=True)
    ]


def tap_places(named: AxesBuilder, window: Window, count: Length) -> SSAValue:
    """What each tap reads at each of the window's positions. Padding is outside the axis."""
    f = named.apply
    starts = f("mul", named.iota(Axis(window.along, count), I64), window.stride)
    offsets = f(
        "sub", f("mul", named.iota(window.taps, I64), window.dilation), named.length(window.before, I64)
    )
    return f("add", starts, offsets)


def positions(node: Node, window: Window, length: Length) -> Length:
    room = length + window.before + window.after - window.span
    node.build.known.require(room, f"the window '{window}' does not fit in a length of {length}")
    return window.positions(length)


def reach(window: Window, count: Length) -> Length:
    """The length, with its padding, that so many positions of a window cover."""
    return (count - 1) * window.stride + window.span


def share(node: Node, length: Length, parts: Length, complaint: str) -> Length:
    node.build.known.require(parts - 1, complaint)
    node.build.known.same(length % parts, 0, complaint)
    return length // parts

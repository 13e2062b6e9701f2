"""Reading the sliding windows of a convolution or a pool from its node's attributes."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from ngraph.dialects.symbolic.lengths import Length
from ngraph.dialects.tensor_axes import Window
from ngraph.frontends.onnx.node import Node
from ngraph.frontends.positional import Invalid, shape_of
from ngraph.frontends.positional.windows import padded_windows, same_padding, with_total_padding


def auto_pad_mode(node: Node) -> str:
    """Return a node's mode of automatic padding. NOTSET means that its `pads` attribute applies."""
    return node.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def declared_windows(node: Node, rank: int, sizes: Sequence[Length]) -> list[Window]:
    """Return a window for each of `rank` spatial axes, with the node's explicit padding only.

    Under any `auto_pad` mode the `pads` attribute is checked but ignored, and the windows have no padding.
    """
    no_pads = [0] * (2 * rank)
    strides = node.integers("strides", []) or [1] * rank
    dilations = node.integers("dilations", []) or [1] * rank
    pads = node.integers("pads", []) or no_pads
    if len(pads) != 2 * rank or any(amount < 0 for amount in pads):
        raise Invalid(f"its window, strides, dilations and pads do not fit {rank} spatial axes")
    if auto_pad_mode(node) != "NOTSET":
        pads = no_pads
    # ONNX lists the padding before every axis, and then the padding after every axis.
    pairs = list(zip(pads[:rank], pads[rank:], strict=True))
    return padded_windows(node.build, rank, sizes, strides, dilations, pairs)


def with_auto_padding(node: Node, window: Window, total: Length) -> Window:
    """Share some padding between a window's two ends. An odd element goes last only under SAME_UPPER."""
    return with_total_padding(window, total, odd_first=auto_pad_mode(node) != "SAME_UPPER")


def windows_of(node: Node, x: SSAValue, sizes: Sequence[Length]) -> list[Window]:
    """Return the windows over the spatial axes of an image x, with explicit or automatic padding."""
    lengths = shape_of(x)[2:]
    windows = declared_windows(node, len(lengths), sizes)
    if not auto_pad_mode(node).startswith("SAME"):
        return windows
    return [
        with_auto_padding(node, window, same_padding(window, length))
        for window, length in zip(windows, lengths, strict=True)
    ]

"""The sliding windows that a node's attributes describe."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from ngraph.dialects.symbolic.lengths import Length
from ngraph.dialects.tensor_axes import Window
from ngraph.frontends.onnx.node import Node
from ngraph.frontends.positional import Invalid, shape_of
from ngraph.frontends.positional.windows import padded_windows, same_padding, with_total_padding


def auto_pad(node: Node) -> str:
    return node.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def declared_windows(node: Node, rank: int, sizes: Sequence[Length]) -> list[Window]:
    """The windows with the padding that `pads` gives."""
    strides, dilations = (node.integers(name, []) or [1] * rank for name in ("strides", "dilations"))
    pads = node.integers("pads", []) or [0] * 2 * rank
    if len(pads) != 2 * rank or min(pads, default=0) < 0:
        raise Invalid(f"its window, strides, dilations and pads do not fit {rank} spatial axes")
    pads = pads if auto_pad(node) == "NOTSET" else [0] * 2 * rank
    pairs = list(zip(pads[:rank], pads[rank:], strict=True))
    return padded_windows(node.build, rank, sizes, strides, dilations, pairs)


def auto_padded(node: Node, window: Window, total: Length) -> Window:
    return with_total_padding(window, total, odd_first=auto_pad(node) != "SAME_UPPER")


def windows_of(node: Node, x: SSAValue, sizes: Sequence[Length]) -> list[Window]:
    lengths = shape_of(x)[2:]
    windows = declared_windows(node, len(lengths), sizes)
    if not auto_pad(node).startswith("SAME"):
        return windows
    return [
        auto_padded(node, window, same_padding(window, length))
        for window, length in zip(windows, lengths, strict=True)
    ]

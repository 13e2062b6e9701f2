"""The data formats of images, such as NHWC and NCHW, and the attributes that list a number for each axis."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from xdsl.ir import SSAValue

from ngraph.dialects.symbolic.lengths import Length
from ngraph.frontends.positional import Invalid, format_shape, shape_of
from ngraph.frontends.positional.convolution import from_channels_last, name_image_axes, to_channels_last
from ngraph.frontends.positional.windows import Padding
from ngraph.frontends.tensorflow.node import Node

_Item = TypeVar("_Item")

_CHANNELS_LAST = ("NHWC", "NDHWC", "CHANNELS_LAST")
_CHANNELS_FIRST = ("NCHW", "NCDHW", "CHANNELS_FIRST")


def channel_axis(node: Node) -> int:
    """Return the position of the channels in a node's `data_format`: -1, which is the default, or 1."""
    data_format = node.choice("data_format", *_CHANNELS_LAST, *_CHANNELS_FIRST)
    return -1 if data_format in _CHANNELS_LAST else 1


def shape_input(node: Node, position: int) -> list[Length]:
    """Return an input that holds a shape, and require that no length is negative."""
    evaluator = node.build.evaluator
    shape = [evaluator.length(number) for number in node.integer_inputs(position)]
    # `require` demands that its first argument is not negative.
    for length in shape:
        evaluator.require(length, f"the lengths {format_shape(shape)} cannot be negative")
    return shape


@dataclass(frozen=True)
class Layout:
    """The converter between a node's data format and the channels-first order that the shared ops use."""

    node: Node
    rank: int
    """The number of spatial axes."""

    @staticmethod
    def of(node: Node) -> Layout:
        """Return a node's layout, with the number of spatial axes that its op's name implies."""
        return Layout(node, 3 if "3D" in node.op or "Volume" in node.op else 2)

    @property
    def _has_channels_last(self) -> bool:
        return channel_axis(self.node) == -1

    def _check_rank(self, count: int, what: str) -> None:
        if count != self.rank + 2:
            raise Invalid(f"{what} must have {self.rank + 2} axes, not {count}")

    def in_channels_first_order(self, items: Sequence[_Item], what: str) -> list[_Item]:
        """Reorder one item for each axis to batch, channels, spatial axes. An error calls them `what`."""
        self._check_rank(len(items), what)
        if not self._has_channels_last:
            return list(items)
        batch, *spatial, channels = items
        return [batch, channels, *spatial]

    def to_channels_first(self, x: SSAValue) -> SSAValue:
        """Convert an image from the node's data format to channels first, with the usual axis names."""
        self._check_rank(len(shape_of(x)), "an image")
        if self._has_channels_last:
            return from_channels_last(self.node.build, x)
        return name_image_axes(self.node.build, x)

    def to_data_format(self, y: SSAValue) -> SSAValue:
        """Convert an image from channels first to the node's data format."""
        return to_channels_last(self.node.build, y) if self._has_channels_last else y

    def spatial_attribute(self, name: str, default: Sequence[int] | None = None) -> list[int]:
        """Return the spatial axes' entries in an attribute such as `strides`. The other two must be 1."""
        entries = self.node.integers(name, default)
        batch, channels, *spatial = self.in_channels_first_order(entries, name)
        if (batch, channels) != (1, 1):
            raise Invalid(f"{name} must be 1 for the batch and the channels, but is {entries}")
        return spatial

    def dilations(self, name: str = "dilations") -> list[int]:
        """Return each spatial axis's dilation, which is 1 if the attribute is absent or empty."""
        return self.spatial_attribute(name) if self.node.integers(name, []) else [1] * self.rank

    def padding(self) -> Padding:
        """Return the name of the padding, such as "SAME", or the amounts around each spatial axis."""
        kind = self.node.text("padding")
        if kind != "EXPLICIT":
            return kind
        amounts = self.node.integers("explicit_paddings")
        message = f"explicit_paddings must be pairs, of 0 for the batch and channels, but is {amounts}"
        if len(amounts) % 2 != 0:
            raise Invalid(message)
        pairs = list(zip(amounts[::2], amounts[1::2], strict=True))
        batch, channels, *spatial = self.in_channels_first_order(pairs, "explicit_paddings")
        if batch != (0, 0) or channels != (0, 0):
            raise Invalid(message)
        return spatial

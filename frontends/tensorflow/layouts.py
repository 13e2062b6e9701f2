"""Where a node's images have their channels, and the attributes that list a number for each axis."""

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


def channel_axis(node: Node) -> int:
    last, first = ("NHWC", "NDHWC", "CHANNELS_LAST"), ("NCHW", "NCDHW", "CHANNELS_FIRST")
    return -1 if node.choice("data_format", *last, *first) in last else 1


def shape_input(node: Node, position: int) -> list[Length]:
    shape = [*map(node.build.evaluator.length, node.integer_inputs(position))]
    for length in shape:
        node.build.evaluator.require(length, f"the lengths {format_shape(shape)} cannot be negative")
    return shape


@dataclass(frozen=True)
class Layout:
    node: Node
    rank: int
    """The number of spatial axes."""

    @staticmethod
    def of(node: Node) -> Layout:
        return Layout(node, 3 if "3D" in node.op or "Volume" in node.op else 2)

    def ordered(self, items: Sequence[_Item], what: str) -> list[_Item]:
        """One for each axis, as the batch, the channels and then the spatial axes."""
        if len(items) != self.rank + 2:
            raise Invalid(f"{what} must have {self.rank + 2} axes, not {len(items)}")
        return [items[0], items[-1], *items[1:-1]] if channel_axis(self.node) == -1 else list(items)

    def taken(self, x: SSAValue) -> SSAValue:
        """With its channels first."""
        self.ordered(shape_of(x), "an image")
        build = self.node.build
        return from_channels_last(build, x) if channel_axis(self.node) == -1 else name_image_axes(build, x)

    def given(self, y: SSAValue) -> SSAValue:
        """Back in the node's order."""
        return to_channels_last(self.node.build, y) if channel_axis(self.node) == -1 else y

    def spatial(self, name: str, default: Sequence[int] | None = None) -> list[int]:
        listed = self.node.integers(name, default)
        batch, channels, *rest = self.ordered(listed, name)
        if (batch, channels) != (1, 1):
            raise Invalid(f"{name} must be 1 for the batch and the channels, but is {listed}")
        return rest

    def dilations(self, name: str = "dilations") -> list[int]:
        return self.spatial(name) if self.node.integers(name, []) else [1] * self.rank

    def padding(self) -> Padding:
        if (kind := self.node.text("padding")) != "EXPLICIT":
            return kind
        listed = self.node.integers("explicit_paddings")
        if len(listed) % 2 == 0:
            pairs = list(zip(listed[::2], listed[1::2], strict=True))
            batch, channels, *rest = self.ordered(pairs, "explicit_paddings")
            if batch == channels == (0, 0):
                return rest
        raise Invalid(f"explicit_paddings must be pairs, of 0 for the batch and channels, but is {listed}")

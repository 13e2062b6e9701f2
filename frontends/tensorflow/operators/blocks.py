"""TensorFlow's padding, and its ops that move blocks of an image into its channels or its batch."""

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from ngraph.dialects.symbolic.lengths import Length
from ngraph.dialects.tensor_axes import type_of
from ngraph.frontends.positional import (
    Invalid,
    dtype_of,
    format_shape,
    names_of,
    padding,
    rearranging,
    shape_of,
)
from ngraph.frontends.tensorflow.node import Node, translates, translates_in_f32
from ngraph.frontends.tensorflow.operands import input_of_rank, length_inputs


class _Margins(NamedTuple):
    """The number of elements to add or to crop at each end of an axis."""

    axis: str
    before: Length
    after: Length


def _read_margins(node: Node, position: int, axes: Sequence[str]) -> list[_Margins]:
    """Return the margins in an input that has a pair for each of some axes. Pairs of zeros are left out."""
    amounts = length_inputs(node, position)
    shape = shape_of(node[position])
    if len(amounts) != 2 * len(axes) or shape[1:] != (2,):
        raise Invalid(f"input {position} must have the shape [{len(axes)}, 2], not {format_shape(shape)}")
    return [
        _Margins(axis, before, after)
        for axis, before, after in zip(axes, amounts[::2], amounts[1::2], strict=True)
        if (before, after) != (0, 0)
    ]


# Padding.


@translates("Pad", "PadV2")
def pad(node: Node) -> SSAValue:
    x = node[0]
    fill = node.scalar(2) if node.op == "PadV2" else node.build.full([], 0, dtype_of(x))
    for axis, before, after in _read_margins(node, 1, names_of(x)):
        x = padding.pad_constant(node.build, x, axis, before, after, fill)
    return x


def _mirror_offset(node: Node, length: Length, before: Length, after: Length) -> int:
    """Return the number of edge elements that a mirror skips, and require that the axis is long enough.

    REFLECT pads `a b c` to `b a b c b`, and SYMMETRIC pads it to `a a b c c`.
    """
    offset = 1 if node.choice("mode", "REFLECT", "SYMMETRIC") == "REFLECT" else 0
    # `require` demands that its first argument is not negative.
    for amount in {before, after} - {0}:
        node.build.evaluator.require(length - offset - amount, f"cannot mirror {amount} of {length} elements")
    return offset


@translates("MirrorPad")
def mirror_pad(node: Node) -> SSAValue:
    named = node.build.named
    x = node[0]
    for axis, before, after in _read_margins(node, 1, names_of(x)):
        length = type_of(x).lengths[axis]
        offset = _mirror_offset(node, length, before, after)
        head = named.slice(x, axis, before - 1 + offset, before, step=-1)
        tail = named.slice(x, axis, length - 1 - offset, after, step=-1)
        x = named.concat([head, x, tail], axis)
    return x


@translates_in_f32("MirrorPadGrad")
def mirror_pad_gradient(node: Node) -> SSAValue:
    """Crop a cotangent's margins, and add each onto the elements that it mirrored."""
    build = node.build
    named = build.named
    x = node[0]
    for axis, before, after in _read_margins(node, 1, names_of(x)):
        length = type_of(x).lengths[axis] - before - after
        offset = _mirror_offset(node, length, before, after)
        head, x, tail = build.split(x, names_of(x).index(axis), [before, length, after])
        for margin, start in ((head, offset), (tail, length - offset - after)):
            # `embed` places the margin at `start` in an axis of zeros.
            folded = named.embed(named.flip(margin, axis), axis, start, length)
            x = (build.expr(x) + build.fit(folded, shape_of(x))).value
    return x


# Moving blocks.


@translates("SpaceToDepth", "DepthToSpace")
def move_blocks(node: Node) -> SSAValue:
    """Move square blocks of pixels into the channels, or back. There they lie by row, column and channel."""
    move = rearranging.space_to_depth if node.op == "SpaceToDepth" else rearranging.depth_to_space
    layout = node.choice("data_format", "NHWC", "NCHW")
    # "RSC" is that order: the row in the block, the column in the block, and then the channel.
    return move(node.build, node[0], node.integer("block_size"), layout, "RSC")


def _read_block_and_margins(node: Node) -> tuple[list[Length], list[_Margins]]:
    """Return a block's shape, and the margins of the axes that it spans, which follow the batch axis.

    The ND ops take the shape as an input. The others have square blocks, whose side is an attribute.
    """
    block_shape: list[Length]
    if node.op.endswith("ND"):
        block_shape = length_inputs(node, 1)
        margins_position = 2
    else:
        side = node.integer("block_size")
        block_shape = [side, side]
        margins_position = 1
    x = input_of_rank(node, 0, 1 + len(block_shape))
    spatial_axes = names_of(x)[1 : 1 + len(block_shape)]
    return block_shape, _read_margins(node, margins_position, spatial_axes)


@translates("SpaceToBatch", "SpaceToBatchND")
def space_to_batch(node: Node) -> SSAValue:
    """Pad the spatial axes with zeros, and then move each position within a block into the batch."""
    x = node[0]
    block_shape, margins = _read_block_and_margins(node)
    for axis, before, after in margins:
        x = node.build.named.pad(x, axis, before, after, 0)
    return rearranging.space_to_batch(node.build, x, block_shape)


@translates("BatchToSpace", "BatchToSpaceND")
def batch_to_space(node: Node) -> SSAValue:
    """Interleave parts of the batch as blocks of the spatial axes, and then crop those axes."""
    block_shape, margins = _read_block_and_margins(node)
    x = rearranging.batch_to_space(node.build, node[0], block_shape)
    for axis, before, after in margins:
        length = type_of(x).lengths[axis]
        cropped_length = length - before - after
        node.build.evaluator.require(cropped_length, f"cannot crop {before + after} of {length} elements")
        x = node.build.named.slice(x, axis, before, cropped_length)
    return x

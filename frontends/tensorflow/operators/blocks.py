"""TensorFlow's padding, and its ops that move blocks of an image into its channels or its batch."""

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
from ngraph.frontends.tensorflow.node import Node, computes, translates
from ngraph.frontends.tensorflow.operands import length_inputs, of_rank


def _margins(node: Node, position: int, names: tuple[str, ...]) -> list[tuple[str, Length, Length]]:
    """What comes before and after, for each of some axes that has any."""
    amounts = length_inputs(node, position)
    if len(amounts) != 2 * len(names) or shape_of(node[position])[1:] != (2,):
        raise Invalid(
            f"input {position} must have the shape [{len(names)}, 2], "
            f"not {format_shape(shape_of(node[position]))}"
        )
    return [each for each in zip(names, amounts[::2], amounts[1::2], strict=True) if each[1:] != (0, 0)]


@translates("Pad", "PadV2")
def pad(node: Node) -> SSAValue:
    x = node[0]
    fill = node.scalar(2) if node.op == "PadV2" else node.build.full([], 0, dtype_of(x))
    for name, before, after in _margins(node, 1, names_of(x)):
        x = padding.pad_constant(node.build, x, name, before, after, fill)
    return x


def _edge(node: Node, length: Length, before: Length, after: Length) -> int:
    """How many elements at each end of an axis are not mirrored."""
    skipped = int(node.choice("mode", "REFLECT", "SYMMETRIC") == "REFLECT")
    for amount in {before, after} - {0}:
        node.build.evaluator.require(
            length - skipped - amount, f"cannot mirror {amount} of {length} elements"
        )
    return skipped


@translates("MirrorPad")
def mirror_pad(node: Node) -> SSAValue:
    named, x = node.build.named, node[0]
    for name, before, after in _margins(node, 1, names_of(x)):
        skipped = _edge(node, length := type_of(x).lengths[name], before, after)
        first = named.slice(x, name, before - 1 + skipped, before, -1)
        x = named.concat([first, x, named.slice(x, name, length - 1 - skipped, after, -1)], name)
    return x


@computes("MirrorPadGrad")
def mirror_pad_gradient(node: Node) -> SSAValue:
    build, named, x = node.build, node.build.named, node[0]
    for name, before, after in _margins(node, 1, names_of(x)):
        skipped = _edge(node, length := type_of(x).lengths[name] - before - after, before, after)
        first, x, last = build.split(x, names_of(x).index(name), [before, length, after])
        for margin, start in ((first, skipped), (last, length - skipped - after)):
            folded = named.embed(named.flip(margin, name), name, start, length)
            x = build.apply("add", x, build.fit(folded, shape_of(x)))
    return x


@translates("SpaceToDepth", "DepthToSpace")
def move_blocks(node: Node) -> SSAValue:
    move = rearranging.space_to_depth if node.op == "SpaceToDepth" else rearranging.depth_to_space
    layout = node.choice("data_format", "NHWC", "NCHW")
    return move(node.build, node[0], node.integer("block_size"), layout, "RSC")


def _blocks(node: Node) -> tuple[list[Length], list[tuple[str, Length, Length]]]:
    """A block's lengths, and the margins of the axes that it spans."""
    is_general = node.op.endswith("ND")
    sizes: list[Length] = length_inputs(node, 1) if is_general else [node.integer("block_size")] * 2
    names = names_of(of_rank(node, 0, 1 + len(sizes)))[1 : 1 + len(sizes)]
    return sizes, _margins(node, 1 + is_general, names)


@translates("SpaceToBatch", "SpaceToBatchND")
def space_to_batch(node: Node) -> SSAValue:
    x, (sizes, margins) = node[0], _blocks(node)
    for name, before, after in margins:
        x = node.build.named.pad(x, name, before, after, 0)
    return rearranging.space_to_batch(node.build, x, sizes)


@translates("BatchToSpace", "BatchToSpaceND")
def batch_to_space(node: Node) -> SSAValue:
    sizes, margins = _blocks(node)
    x = rearranging.batch_to_space(node.build, node[0], sizes)
    for name, before, after in margins:
        length = type_of(x).lengths[name]
        node.build.evaluator.require(
            length - before - after, f"cannot crop {before + after} of {length} elements"
        )
        x = node.build.named.slice(x, name, before, length - before - after)
    return x

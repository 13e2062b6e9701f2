"""ONNX's operators that move blocks between an image and its channels."""

from dataclasses import replace

from xdsl.ir import SSAValue

from ngraph.dialects.symbolic.lengths import product
from ngraph.dialects.tensor_axes import TensorType
from ngraph.frontends.onnx.node import Node, computes, translates
from ngraph.frontends.onnx.windows import (
    declared_windows,
)
from ngraph.frontends.positional import Invalid, dtype_of, format_shape, rearranging, shape_of
from ngraph.frontends.positional.rearranging import divide_exactly
from ngraph.frontends.positional.windows import output_length, tap_indices
from ngraph.support.dtypes import BOOL


@computes("Col2Im")
def col2im(node: Node) -> SSAValue:
    build, named, dtype = node.build, node.build.named, dtype_of(node[0])
    lengths, sizes = ([*map(build.evaluator.length, node.integer_inputs(i))] for i in (1, 2))
    if len(shape_of(node[0])) != 3:
        raise Invalid(
            f"takes a batch, columns and blocks, but got the shape {format_shape(shape_of(node[0]))}"
        )
    windows, (batch, depth, blocks) = declared_windows(node, len(lengths), sizes), shape_of(node[0])
    counts = {w.along: output_length(build, w, length) for w, length in zip(windows, lengths, strict=True)}
    channels = divide_exactly(
        node.build, depth, product(sizes), f"columns of {depth} do not hold blocks of {format_shape(sizes)}"
    )
    message = (
        f"it has {blocks} blocks, but {format_shape([*counts.values()])} "
        f"fit an image of {format_shape(lengths)}"
    )
    build.evaluator.require_equal(blocks, product(counts.values()), message)
    x = named.split(
        build.rename(node[0], ["N", "C", "L"]), "C", {"C": channels, **dict(w.taps for w in windows)}
    )
    padded = {w.along: w.before + length + w.after for w, length in zip(windows, lengths, strict=True)}
    image = named.full(0, TensorType.of({"N": batch, "C": channels, **padded}, dtype))
    places = {w.along: tap_indices(named, replace(w, before=0), counts[w.along]).value for w in windows}
    image = named.scatter("max" if dtype == BOOL else "sum", image, named.split(x, "L", counts), places)
    for w, length in zip(windows, lengths, strict=True):
        build.evaluator.require(length, f"an image cannot have the shape {format_shape(lengths)}")
        image = named.slice(image, w.along, w.before, length)
    return image


@translates("DepthToSpace", "SpaceToDepth")
def move_blocks(node: Node) -> SSAValue:
    move = rearranging.depth_to_space if node.proto.op_type == "DepthToSpace" else rearranging.space_to_depth
    depth = "RSC" if node.choice("mode", "DCR", "CRD") == "DCR" else "CRS"
    return move(node.build, node[0], node.integer("blocksize"), "NCHW", depth)

"""ONNX's operators that move blocks between an image and its channels."""

from dataclasses import replace

from xdsl.ir import SSAValue

from ngraph.dialects.symbolic.lengths import product
from ngraph.dialects.tensor_axes import TensorType
from ngraph.frontends.onnx.node import Node, computes, translates
from ngraph.frontends.onnx.windows import (
    declared_windows,
)
from ngraph.frontends.positional import Invalid, dtype_of, rearranging, shape_of, shown
from ngraph.frontends.positional.rearranging import divided
from ngraph.frontends.positional.windows import positions, tap_places
from ngraph.support.dtypes import BOOL


@computes("Col2Im")
def col2im(node: Node) -> SSAValue:
    build, named, dtype = node.build, node.build.named, dtype_of(node[0])
    lengths, sizes = ([*map(build.evaluator.length, node.integer_inputs(i))] for i in (1, 2))
    if len(shape_of(node[0])) != 3:
        raise Invalid(f"takes a batch, columns and blocks, but got the shape {shown(shape_of(node[0]))}")
    windows, (batch, depth, blocks) = declared_windows(node, len(lengths), sizes), shape_of(node[0])
    counts = {w.along: positions(build, w, length) for w, length in zip(windows, lengths, strict=True)}
    channels = divided(
        node.build, depth, product(sizes), f"columns of {depth} do not hold blocks of {shown(sizes)}"
    )
    message = f"it has {blocks} blocks, but {shown([*counts.values()])} fit an image of {shown(lengths)}"
    build.evaluator.same(blocks, product(counts.values()), message)
    x = named.split(
        build.rename(node[0], ["N", "C", "L"]), "C", {"C": channels, **dict(w.taps for w in windows)}
    )
    padded = {w.along: w.before + length + w.after for w, length in zip(windows, lengths, strict=True)}
    image = named.full(0, TensorType.of({"N": batch, "C": channels, **padded}, dtype))
    places = {w.along: tap_places(named, replace(w, before=0), counts[w.along]) for w in windows}
    image = named.scatter("max" if dtype == BOOL else "sum", image, named.split(x, "L", counts), places)
    for w, length in zip(windows, lengths, strict=True):
        build.evaluator.require(length, f"an image cannot have the shape {shown(lengths)}")
        image = named.slice(image, w.along, w.before, length)
    return image


@translates("DepthToSpace", "SpaceToDepth")
def move_blocks(node: Node) -> SSAValue:
    move = rearranging.depth_to_space if node.proto.op_type == "DepthToSpace" else rearranging.space_to_depth
    depth = "RSC" if node.choice("mode", "DCR", "CRD") == "DCR" else "CRS"
    return move(node.build, node[0], node.integer("blocksize"), "NCHW", depth)
